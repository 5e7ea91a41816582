"""Open the endpoints and the program that a run needs, each once and on first use."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from functools import cached_property, partial
from threading import Lock

from gate.config.policy import Candidate
from gate.config.project import Case, LoadedMode
from gate.core.errors import InputError
from gate.core.redaction import Redactor
from gate.files.attachments import require_content
from gate.files.worktree import WorkTree
from gate.graders.base import JudgeSettings
from gate.providers.base import ChatRequest, Provider
from gate.providers.catalog import Catalog
from gate.providers.client import Client
from gate.providers.endpoints import Endpoint, find_endpoint, get_variable_prefix, require_endpoint
from gate.providers.registry import create_provider
from gate.runner.attachments import AttachmentReader, build_media_part, map_media_parts
from gate.runner.model_target import Conversation, Model
from gate.runner.options import RunOptions
from gate.runner.plan import ModelPlan
from gate.runner.queues import JudgeKey, JudgeQueue, TrialQueue
lazy from gate.runner.program_target import Command, Function, Program, ProgramRunner
lazy from gate.runner.replay.draw_pool import DrawPool
lazy from gate.runner.replay.notices import Notices
lazy from gate.runner.replay.runner import ReplayRunner, remove_credentials
lazy from gate.runner.replay.server import ProxyServer
lazy from gate.runner.replay.upstream import Upstream


def list_judges(case: Case) -> list[JudgeSettings]:
    return [judge for task in case.tasks for grader in task.graders if (judge := grader.judge_settings)]


def _require_attachments(cases: Iterable[Case]) -> None:
    for case in cases:
        for attachment in case.task.attachments:
            require_content(attachment)


def _validate_requests(provider: Provider, plan: ModelPlan) -> None:
    """Raise InputError if the API format of `provider` cannot send the pin, a parameter or the turns of a case."""
    request = ChatRequest(plan.candidate, (), plan.spec.settings.params)
    provider.build_request(request)
    placeholder = build_media_part("image/png", b"")  # in place of an attachment, which need not be read for this
    for case in (plan.spec.cases[key] for key in plan.trial_counts):
        messages = map_media_parts(
            plan.spec.build_messages(case), lambda part: placeholder if "sha256" in part else part
        )
        try:
            provider.build_request(request._replace(messages=messages))
        except InputError as error:
            cause, fix, *_ = error.problems[0]
            raise InputError(f"task '{case.id}': {cause}", fix, plan.spec.source.file) from None


class TargetFactory(ExitStack):
    def __init__(self, tree: WorkTree, options: RunOptions, env: Mapping[str, str]) -> None:
        super().__init__()
        self._tree, self._options, self._env = tree, options, env
        self._clients: dict[Endpoint, tuple[Client, Catalog]] = {}
        self._pricing_lock = Lock()
        self._notices: dict[tuple[str, str], Notices] = {}  # by ModelPlan.key

    def open_attachments(self, mode: LoadedMode) -> AttachmentReader:
        return AttachmentReader(self._tree, mode.spec)

    def open_model(self, mode: LoadedMode, candidate: Candidate, endpoint_name: str = "") -> Model:
        """`endpoint_name` is a judge's `endpoint`, which takes precedence over that of `mode`."""
        endpoint = require_endpoint(self._env, endpoint_name or mode.settings.endpoint)
        if endpoint not in self._clients:
            timeout = self._options.resolve_timeout(self._env)
            client = Client(endpoint, create_provider(endpoint), Redactor(self._env), timeout)
            self._clients[endpoint] = self.enter_context(closing(client)), Catalog(client)
        return Model(*self._clients[endpoint], candidate, self.open_attachments(mode))

    def _compute_program_cost(self, plan: ModelPlan, tokens_in: int, tokens_out: int) -> float | None:
        """Return the cost at the prices of the mode's endpoint, if it is set. The policy's prices apply at grading."""
        if plan.candidate.price_in is None or plan.candidate.price_out is None:
            with self._pricing_lock, suppress(InputError):
                return self.open_model(plan.mode, plan.candidate).catalog.estimate_cost(
                    plan.model, tokens_in, tokens_out
                )
        return None

    @cached_property
    def _program(self) -> Program:
        options, timeout = self._options, self._options.resolve_timeout(self._env)
        if options.target:
            return self.enter_context(closing(Function(options.target, timeout)))
        return self.enter_context(closing(Command(options.command or "", self._tree.directory, timeout)))

    @cached_property
    def _proxy_server(self) -> ProxyServer:
        return self.enter_context(closing(ProxyServer()))

    def _create_replay_queue(self, plan: ModelPlan, runner: ProgramRunner, redactor: Redactor) -> TrialQueue:
        model = self.open_model(plan.mode, plan.candidate)
        if plan.key not in self._notices:
            notices = Notices(plan.mode.name, plan.model, redactor, self._options.log_message)
            self._notices[plan.key] = self.enter_context(closing(notices))
        env, upstream = (
            remove_credentials(self._env, model.client.mask_credentials),
            Upstream(model, plan.mode.settings),
        )
        replay_runner = ReplayRunner(runner, env, self._proxy_server, upstream, DrawPool(plan), self._notices[plan.key])
        return TrialQueue(plan, replay_runner.run_trial, model)

    def validate_requests(self, plan: ModelPlan) -> None:
        """Raise InputError if the endpoint, where one is set, cannot send a request of `plan`. Sends nothing."""
        endpoint = None
        with suppress(InputError):  # `open_model` reports an invalid endpoint, and a dry run requires none
            endpoint = find_endpoint(self._env, plan.mode.settings.endpoint)
        if endpoint and plan.trial_counts and not plan.is_external:
            _validate_requests(create_provider(endpoint), plan)

    def create_trial_queue(self, plan: ModelPlan) -> TrialQueue:
        _require_attachments(plan.spec.cases[key] for key in plan.trial_counts)
        if plan.is_external:
            redactor, attachments = Redactor(self._env, self._tree.root), self.open_attachments(plan.mode)
            compute_cost = partial(self._compute_program_cost, plan)
            runner = ProgramRunner(self._program, self._env, plan.mode.name, redactor, attachments, compute_cost)
            if self._options.replay and plan.trial_counts:
                return self._create_replay_queue(plan, runner, redactor)
            return TrialQueue(plan, runner.run_trial, None)
        if not plan.trial_counts and find_endpoint(self._env, plan.mode.settings.endpoint) is None:
            # The queue stays empty, and only holds stored answers for judges that may have their own endpoints.
            return TrialQueue(plan, lambda *_: None, None)
        model = self.open_model(plan.mode, plan.candidate)
        return TrialQueue(plan, Conversation(model, plan.spec).run_trial, model)

    def create_judge_queues(self, plans: list[ModelPlan]) -> dict[JudgeKey, JudgeQueue]:
        """Return the judge queues that `plans` need. Raise InputError if the endpoint of one is not set."""
        queues = {}
        for plan in plans:
            cases = [*(plan.spec.cases[key] for key in plan.trial_counts), *(case for case, _ in plan.unjudged_trials)]
            _require_attachments(filter(list_judges, cases))
            for name, endpoint in {(judge.model, judge.endpoint) for case in cases for judge in list_judges(case)}:
                # If the policy lists the judge, its prices apply. Its pin applies only to the mode's own trials.
                candidate = plan.mode.settings.get_candidate(name).model_copy(update={"provider": None})
                if endpoint and find_endpoint(self._env, endpoint) is None:
                    prefix = get_variable_prefix(endpoint)
                    cause = f"the judge {name} has `endpoint: {endpoint}`, and {prefix}_BASE_URL is not set"
                    raise InputError(cause, f"Set it, with {prefix}_API_KEY if it needs a key.", plan.spec.source.file)
                model = self.open_model(plan.mode, candidate, endpoint)
                queues[JudgeKey(plan.mode.name, name, endpoint)] = JudgeQueue(plan.mode.name, candidate, model)
        return queues
