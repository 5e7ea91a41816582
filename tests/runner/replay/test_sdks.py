"""The official SDKs work unmodified behind the proxy, and an edit that changes no request costs no call."""

import asyncio
import shlex
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gate.providers.streams import Event, encode_events, parse_events
from gate.runner.replay.runner import measure_union
from gate.runner.replay.stored_calls import decode_calls
from tests.providers.wire_formats import ANTHROPIC, CHAT, RESPONSES, TOKENS_IN, TOKENS_OUT
from tests.runner.replay import support
from tests.runner.replay.support import ask, build_answer, build_arguments, build_stream, create_client
from tests.support.docs import extract_code_blocks, run_shell
from tests.support.project import CORRECT, MODEL
from tests.support.provider import KEY, build_completion, build_tool_calls

PROGRAMS = [
    (support.ask, CHAT, None),
    (support.ask_chat_stream, CHAT, support.list_chat_events),
    (support.ask_responses, RESPONSES, None),
    (support.ask_responses_stream, RESPONSES, support.list_response_events),
    (support.ask_messages, ANTHROPIC, None),
    (support.ask_messages_stream, ANTHROPIC, support.list_message_events),
]
STREAMING_PROGRAMS = [program for program in PROGRAMS if program[2]]


def parametrize_programs(programs):
    ids = [program[0].__name__ for program in programs]
    return pytest.mark.parametrize(("target", "wire_format", "list_events"), programs, ids=ids)


def build_response(request, text, wire_format, list_events):
    body = wire_format.build_response(text)
    return build_stream(list_events(body, request.body)) if list_events else body


@parametrize_programs(PROGRAMS)
def test_an_edit_replays_every_answer(agent, provider, target, wire_format, list_events):
    provider.script = lambda r: build_response(r, build_answer(r.number, r.number != 2), wire_format, list_events)
    expected_outputs = sorted(build_answer(number, number != 2) for number in (1, 2, 3))
    agent.run(target)
    assert agent.read_outputs() == expected_outputs
    assert {request.path for request in provider.requests} == {wire_format.path}
    assert {request.headers["authorization"] for request in provider.requests} == {f"Bearer {KEY}"}
    assert agent.edit().check().get_codes() == ["stale_evidence"]
    assert agent.run(target).verdict == "pass"
    assert agent.call_count == 0
    assert agent.read_outputs() == expected_outputs
    assert agent.find_log_lines("replayed 3 of 3 model calls")
    for trial in agent.read_trials():
        assert trial.tokens_in == TOKENS_IN
        assert trial.tokens_out == TOKENS_OUT
        assert trial.served_model == "served-model"


@parametrize_programs(PROGRAMS)
def test_an_echoed_credential_is_masked(agent, provider, target, wire_format, list_events):
    provider.script = lambda request: build_response(request, f"The key is {KEY}.", wire_format, list_events)
    answers = []
    for _ in range(2):
        agent.edit().run(lambda request: answers.append(target(request)) or CORRECT)
        assert {trial.fault for trial in agent.read_current_trials()} == {"masked"}
    assert answers == ["The key is [redacted]."] * 6
    stored_text = repr([decode_calls(trial) for trial in agent.read_trials()])
    assert KEY[6:11] not in stored_text
    assert KEY[8:13] not in stored_text


@parametrize_programs(STREAMING_PROGRAMS)
def test_an_unfinished_or_failed_stream_is_retried(agent, provider, target, wire_format, list_events):
    def respond(request):
        events = list_events(wire_format.build_response(CORRECT), request.body)
        error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
        return build_stream({1: events[:3], 2: [*events[:3], error]}.get(request.number, events))

    provider.script = respond
    assert agent.configure(k=1).run(target).verdict == "pass"
    assert agent.call_count == 3


def test_an_async_target_replays_parallel_calls_in_any_order(agent, provider):
    provider.script = lambda request: f"{request.prompt}{request.number}"

    def build_target(prompts):
        async def answer(request):
            async with create_client(request, is_async=True) as client:
                calls = (client.chat.completions.create(**build_arguments(request, prompt)) for prompt in prompts)
                texts = sorted(reply.choices[0].message.content for reply in await asyncio.gather(*calls))
            return {"queue": "billing", "texts": texts}

        return answer

    agent.run(build_target("abb"))
    assert agent.call_count == 9
    expected_outputs = agent.read_outputs()
    agent.edit().run(build_target("bba"))
    assert agent.call_count == 0
    assert agent.read_outputs() == expected_outputs


def test_cost_and_latency_include_the_stored_calls_and_an_overlap_counts_once(agent, provider):
    barrier = threading.Barrier(2, action=lambda: time.sleep(0.05))
    provider.script = lambda request: barrier.wait() * 0 or CORRECT

    def answer(request):
        with ThreadPoolExecutor() as executor:
            return {"output": max(executor.map(lambda prompt: ask(request, prompt), "ab")), "latency_ms": 1000}

    agent.configure(k=1).run(answer)
    [original] = agent.read_current_trials()
    durations = [call.duration_ms for call in decode_calls(original)]
    agent.edit().run(answer)
    [trial] = agent.read_current_trials()
    assert trial.cost_usd == pytest.approx(0.002)
    assert max(durations) - 0.2 <= trial.latency_ms - 1000 < sum(durations)
    assert agent.find_log_lines("0 calls, $0.00")


def test_a_tool_loop_receives_the_whole_message_again(agent, provider):
    def respond(request):
        if len(request.messages) > 1:
            return build_answer(request.number)
        body = build_tool_calls(("search", {"query": request.number}))
        body["choices"][0]["message"]["reasoning_details"] = [{"signature": f"s{request.number}"}]
        return body

    def answer(request):
        arguments = build_arguments(request)
        with create_client(request) as client:
            while (message := client.chat.completions.create(**arguments).choices[0].message).tool_calls:
                result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "found"}
                arguments["messages"] += [message.to_dict(), result]
        return {"messages": [*arguments["messages"], message.to_dict()]}

    provider.script = respond
    agent.run(answer, concurrency=1)
    assert provider.requests[1].messages[1]["reasoning_details"] == [{"signature": "s1"}]
    expected_calls = [trial.trajectory for trial in agent.read_current_trials()]
    agent.edit().run(answer)
    assert agent.call_count == 0
    assert [trial.trajectory for trial in agent.read_current_trials()] == expected_calls


def test_embeddings_replay_and_their_model_is_named(agent, provider):
    embedding = {"data": [{"index": 0, "embedding": [0.25]}], "usage": {"prompt_tokens": 3, "cost": 0.5}}
    provider.script = lambda request: embedding if request.path == "/v1/embeddings" else CORRECT

    def answer(request):
        with create_client(request) as client:
            return ask(request, str(client.embeddings.create(model="acme/embed", input="a").data[0].embedding))

    agent.run(answer)
    assert agent.find_log_lines('also requests "acme/embed"')
    agent.edit().run(answer)
    assert agent.call_count == 0
    assert [trial.cost_usd for trial in agent.read_current_trials()] == pytest.approx([0.501] * 3)


def test_a_command_finds_the_proxy_in_its_environment(agent, provider, project):
    provider.script = lambda request: ANTHROPIC.build_response(CORRECT)
    agent.configure(k=1)
    call = f"messages.create(model={MODEL!r}, max_tokens=9, messages=[{{'role': 'user', 'content': 'a'}}])"
    command = shlex.join(
        [sys.executable, "-c", f"import anthropic; print(anthropic.Anthropic().{call}.content[-1].text)"]
    )
    for _ in range(2):
        assert agent.edit().project.run_gate("run", "--replay", "--exec", command, env=provider.env).exit_code == 0
    [request] = provider.requests
    assert request.headers["anthropic-version"]
    assert "x-api-key" not in request.headers


def test_documented_examples_replay(agent, provider, project):
    program, function = extract_code_blocks("docs/replay.md", "python")
    provider.script = lambda request: build_completion(CORRECT)
    agent.configure(k=1)
    project.write("agent.py", program)
    run_shell(extract_code_blocks("docs/replay.md", "sh")[0], project.path, **provider.env)
    assert len(agent.read_trials()) == 2
    agent.edit().project.write("measure.py", function)
    run_shell("python measure.py", project.path, **provider.env)
    assert len(agent.read_trials()) == 3
    assert len(provider.requests) == 1


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 10))))
def test_the_union_of_intervals_counts_each_instant_once(pairs):
    instants = {instant for start, length in pairs for instant in range(start, start + length)}
    assert measure_union((start, start + length) for start, length in pairs) == len(instants)


@given(
    st.lists(
        st.builds(Event, st.sampled_from(["", "delta"]), st.dictionaries(st.text(), st.text()) | st.just("[DONE]"))
    )
)
def test_events_survive_encoding(events):
    assert parse_events(encode_events(events)) == events


def test_a_stream_that_ends_inside_its_second_choice_is_retried(agent, provider):
    def respond(request):
        events = support.list_chat_events(build_completion(build_answer(request.number)), request.body)
        unfinished_choice = {"choices": [{"index": 1, "delta": {"content": "{"}}]}
        return build_stream([*events[:-1], unfinished_choice] if request.number == 1 else events)

    provider.script = respond
    agent.configure(k=1).run(support.ask_chat_stream)
    assert agent.read_outputs() == [build_answer(2)]
