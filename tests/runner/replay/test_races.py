"""Equal parallel requests receive their stored responses in any order, which must not clear or cause a failure."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.runner.replay.support import ask
from tests.support.project import CORRECT, WRONG


def build_target(combine, *, is_reversed):
    """Sorting the samples stands for the race: a later run sees them in the other order."""

    def answer(request):
        with ThreadPoolExecutor() as executor:
            samples = sorted(executor.map(lambda _: ask(request, "sample"), range(2)), reverse=is_reversed)
        return combine(request, samples)

    return answer


def script_samples(provider, answer_request):
    barrier = threading.Barrier(2, timeout=30)

    def respond(request):
        if request.prompt != "sample":
            return answer_request(request.prompt)
        return ['A "first"\nsample', "B second sample"][barrier.wait()]

    provider.script = respond


def quote_all(request, samples):
    return ask(request, f"choose {samples}")


def quote_first(request, samples):
    return ask(request, f"check {samples[0]}")


@pytest.mark.parametrize("stored_output", [CORRECT, WRONG])
@pytest.mark.parametrize("format_samples", [str, "\n".join])
def test_a_request_that_quotes_them_in_another_order_replays(agent, provider, stored_output, format_samples):
    combine = lambda request, samples: ask(request, f"choose {format_samples(samples)}")  # noqa: E731
    script_samples(provider, lambda prompt: stored_output)
    agent.configure(k=1).run(build_target(combine, is_reversed=False))
    assert agent.find_log_lines("equal requests in parallel")
    agent.edit().run(build_target(combine, is_reversed=True))
    assert agent.call_count == 0
    assert agent.read_outputs() == [stored_output]


def test_a_reworded_request_is_live(agent, provider):
    script_samples(provider, lambda prompt: CORRECT if prompt.startswith("choose") else WRONG)
    agent.configure(k=1).run(build_target(quote_all, is_reversed=False))
    agent.edit().run(build_target(lambda request, samples: ask(request, f"select {samples}"), is_reversed=True))
    assert agent.read_outputs() == [WRONG]


@pytest.mark.parametrize("combine", [quote_first, lambda _, samples: WRONG if samples[0] < "B" else CORRECT])
def test_another_order_does_not_clear_a_failure(agent, project, provider, combine):
    project.commit()
    script_samples(provider, lambda prompt: WRONG if "first" in prompt else CORRECT)
    agent.configure(k=1).run(build_target(combine, is_reversed=False))
    for _ in range(2):
        assert agent.edit().run(build_target(combine, is_reversed=True)).verdict == "blocked"
        project.run_gate("db", "prune", "--superseded")
        assert agent.read_outputs() == [WRONG]


@pytest.mark.parametrize("is_checked", [False, True])
def test_a_response_that_names_a_position_causes_no_failure(agent, provider, is_checked):
    def select_sample(request, samples):
        sample = samples[int(quote_all(request, samples))]
        return ask(request, sample) if is_checked else CORRECT if "first" in sample else WRONG

    def answer_request(prompt):
        if prompt.startswith("choose"):
            return str(int(prompt.index("second") < prompt.index("first")))
        return CORRECT if "first" in prompt else WRONG

    script_samples(provider, answer_request)
    agent.configure(k=1).run(build_target(select_sample, is_reversed=False))
    assert agent.edit().run(build_target(select_sample, is_reversed=True)).verdict == "pass"
    assert agent.call_count == 1


def test_equal_requests_in_sequence_are_no_race(agent, provider):
    agent.configure(k=1).run(lambda request: ask(request) and ask(request) and WRONG)
    assert agent.edit().run(lambda request: ask(request) and ask(request)).verdict == "pass"
