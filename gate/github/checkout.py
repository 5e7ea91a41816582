"""Find the base commit of a change, and fetch it into a checkout that may be shallow."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from itertools import batched
from pathlib import Path

from gate.core.errors import InputError
from gate.files.git import GitError, Repository
from gate.files.worktree import WorkTree
from gate.github.context import Event, PullRequest
from gate.github.credentials import build_git_auth_env

_COMMIT_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_FETCH_DEPTHS = (50, 1_000, 2_147_483_647)  # the last is git's value for the full history
_FETCH_ARGUMENTS = (
    "-c",
    "core.hooksPath=/dev/null",
    "fetch",
    "-q",
    "--no-tags",
    "--no-recurse-submodules",
    "--no-auto-gc",
)


def _build_base_error(revision: str, cause: object) -> InputError:
    fix = "Give the job `permissions: contents: read`, or check out with `fetch-depth: 0`."
    return InputError(f"the base ({revision}) cannot be read, so the change cannot be checked: {cause}", fix)


class _Remote:
    """Runs the git commands that may contact `origin`: with the token, or else with the checkout's credentials."""

    def __init__(self, repository: Repository, env: Mapping[str, str], token: str) -> None:
        # One for each set of credentials. The one that succeeded last is first.
        self.repositories = [repository.with_env(build_git_auth_env(env, token)), repository] if token else [repository]

    @cached_property
    def is_promisor(self) -> bool:
        with suppress(GitError):
            return self.repositories[-1].run_git("config", "--bool", "remote.origin.promisor").strip() == "true"
        return False

    def run_git(self, *arguments: str, stdin: str = "") -> str:
        errors = []
        for index, repository in enumerate(self.repositories):
            try:
                output = repository.run_git(*arguments, stdin=stdin)
            except GitError as error:
                errors.append(error)
            else:
                self.repositories.insert(0, self.repositories.pop(index))
                return output
        raise errors[0]


class _Checkout:
    def __init__(self, repository: Repository | None, env: Mapping[str, str], token: str) -> None:
        if repository is None:
            fix = "Run actions/checkout first, on a runner that has git. If it has a `path`, set `working-directory`."
            raise InputError("the base cannot be read, because the project is not in a git checkout", fix)
        # A partial clone would fetch the whole history of a missing commit that is only being looked up.
        self._repository, self._remote = repository.disable_lazy_fetch(), _Remote(repository, env, token)
        self._run_git = self._repository.run_git
        try:
            self.head = self._run_git("rev-parse", "--verify", "HEAD").strip()
            # Under pull_request_target, GITHUB_SHA is the default branch, which is unrelated to the change.
            sha = "" if env.get("GITHUB_EVENT_NAME") == "pull_request_target" else env.get("GITHUB_SHA", "")
            # An earlier step may have committed on top of GITHUB_SHA, and the server lacks that commit.
            self.has_event_commit = bool(_COMMIT_HASH.fullmatch(sha)) and self._find_merge_base(sha) == sha
            self.head = sha if self.has_event_commit else self.head
            # `git log` omits the parents of a shallow commit; the commit object still lists them.
            header = self._run_git("cat-file", "commit", self.head).partition("\n\n")[0]
        except GitError as error:
            raise _build_base_error("of HEAD", error) from None
        self.parents = re.findall(r"^parent (\w+)$", header, re.MULTILINE)

    def ensure_commit(self, commit: str) -> str:
        """Fetch `commit` if it is missing, and return it."""
        if not _COMMIT_HASH.fullmatch(commit):
            raise _build_base_error(commit or "unnamed", "the event's value is not a commit hash")
        try:
            if not self._repository.resolve_commit(commit):
                self._fetch_refs(commit)
        except GitError as error:
            raise _build_base_error(commit[:7], error) from None
        return commit

    def resolve_branch(self, branch: str) -> str:
        tracking_ref = f"refs/remotes/origin/{branch}"
        try:
            if not self._repository.resolve_commit(tracking_ref):
                self._fetch_refs(f"+refs/heads/{branch}:{tracking_ref}")
            return self._run_git("rev-parse", "--verify", tracking_ref).strip()
        except GitError as error:
            raise _build_base_error(branch, error) from None

    def find_fork_point(self, commit: str) -> str | None:
        """Return the merge base of `commit` and HEAD, deepening a shallow history until it has one."""
        with suppress(GitError):
            for depth in _FETCH_DEPTHS:
                if (merge_base := self._find_merge_base(commit)) or not self._is_shallow():
                    return merge_base
                self._fetch_refs(commit, self.head, depth=depth)
        return self._find_merge_base(commit)

    def has_ancestor(self, commit: str) -> bool:
        if commit in (self.head, *self.parents):
            return True
        return bool(_COMMIT_HASH.fullmatch(commit)) and self.find_fork_point(commit) == commit

    def _find_merge_base(self, commit: str) -> str | None:
        return self._repository.find_merge_base(commit, self.head)

    def _is_shallow(self) -> bool:
        return self._run_git("rev-parse", "--is-shallow-repository").strip() == "true"

    def _fetch_refs(self, *refs: str, depth: int = 1) -> None:
        """Keep a full clone unshallow. A partial clone gets no file contents, since the check reads few of them."""
        options = ["--filter=blob:none"] if self._remote.is_promisor else []
        options += [f"--depth={depth}"] if self._is_shallow() else []
        self._remote.run_git(*_FETCH_ARGUMENTS, *options, "origin", *refs)


def prepare_partial_clone(tree: WorkTree, base: str | None, env: Mapping[str, str], token: str) -> None:
    """If `tree` is a partial clone, as a sparse checkout is, give it access to the objects that it lacks.

    Git would fetch each one by itself, and without credentials. The files that the change modifies or deletes are
    fetched from `base` in one request instead, and `tree.repository` gets the credentials for any other object.
    """
    if tree.repository is None or not (remote := _Remote(tree.repository, env, token)).is_promisor:
        return
    try:
        if base and (blob_ids := _list_missing_blobs(remote, base, tree.root)):
            # As in git's own lazy fetch: negotiation would claim objects that the clone lacks.
            options = "--filter=blob:none", "--no-write-fetch-head", "--stdin"
            stdin = "".join(f"{blob_id}\n" for blob_id in blob_ids)
            remote.run_git("-c", "fetch.negotiationAlgorithm=noop", *_FETCH_ARGUMENTS, *options, "origin", stdin=stdin)
    except GitError as error:
        raise _build_base_error((base or "")[:7], error) from None
    tree.repository = remote.repositories[0]


def _list_missing_blobs(remote: _Remote, base: str, root: Path) -> list[str]:
    """Return the blobs of `base` that differ in HEAD and that the clone lacks, without those outside the checkout."""
    fields = remote.run_git("diff-tree", "-r", "-z", "--no-renames", "--diff-filter=a", base, "HEAD").split("\0")[:-1]
    changes = [(metadata.split(), path) for metadata, path in batched(fields, 2, strict=True)]
    blob_ids = {old_id for (_, _, old_id, _, status), path in changes if status == "D" or (root / path).exists()}
    missing = remote.run_git("rev-list", "--objects", "--missing=print", "--no-walk", "--quiet", base)
    return sorted(blob_ids.intersection(missing.replace("?", "").split()))


def find_base_commit(event: Event, repository: Repository | None, env: Mapping[str, str], token: str) -> str | None:
    """Fetch and return the base commit of `event`. Return None only if it has no base, as a schedule does not."""
    if event.pull_request:
        return _find_pull_request_base(event.pull_request, _Checkout(repository, env, token))
    if event.merge_group:
        return _Checkout(repository, env, token).ensure_commit(event.merge_group.base_sha)
    if env.get("GITHUB_EVENT_NAME") != "push":
        return None
    if event.before and event.before.strip("0"):
        return _Checkout(repository, env, token).ensure_commit(event.before)
    default_branch, ref = event.repository and event.repository.default_branch, event.ref or ""
    if not default_branch or not ref.startswith("refs/heads/") or ref == f"refs/heads/{default_branch}":
        return None
    checkout = _Checkout(repository, env, token)
    tip = checkout.resolve_branch(default_branch)
    return checkout.find_fork_point(tip) or tip


def _find_pull_request_base(pull: PullRequest, checkout: _Checkout) -> str:
    is_merge = len(checkout.parents) == 2 and pull.head.sha not in (checkout.head, checkout.parents[0])
    if is_merge and (checkout.has_event_commit or checkout.parents[1] == pull.head.sha):
        # HEAD is GitHub's test merge. The event's `base.sha` can be older than its first parent.
        return checkout.ensure_commit(checkout.parents[0])
    if not checkout.has_event_commit and not checkout.has_ancestor(pull.head.sha):
        cause = f"the checkout ({checkout.head[:7]}) does not contain the pull request's commit ({pull.head.sha[:7]})"
        fix = "Trigger the workflow on `pull_request`, and give actions/checkout no `ref`."
        raise InputError(f"{cause}, so the gate would check the wrong files", fix)
    # HEAD is the branch itself. Changes merged into the base since the fork point must not appear as removals.
    base = checkout.ensure_commit(pull.base.sha)
    return checkout.find_fork_point(base) or base
