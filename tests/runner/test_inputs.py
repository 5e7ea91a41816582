"""Conversations and attachments: what is sent, what identifies a case, and what is rejected."""

import json
import struct
import tracemalloc
import zlib
from base64 import b64encode
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gate
from gate.config.case_input import InputRenderer
from gate.config.project import GradedTask
from gate.config.spec import Spec
from gate.core.text import compute_hash
from tests.providers.wire_formats import ALL_FORMATS
from tests.support.docs import extract_code_blocks
from tests.support.project import CORRECT, MODE, WRONG
from tests.support.provider import RawResponse
from tests.support.runs import SERIAL, read_all_output, read_trials, write_one_case

HISTORY = [{"role": "user", "content": "My order is 88."}, {"role": "assistant", "content": "Noted."}]
QUESTION = {"role": "user", "content": "Where is it?"}
PDF = b"%PDF-1.4\n1 0 obj <</Type /Page>> endobj\n2 0 obj <</Type/Page>> endobj\n%%EOF\n"
JUDGE = {"kind": "llmJudge", "model": "acme/judge", "rubric": "It is right."}


def build_png(seed=0, padding_size=0):
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0),
        b"tEXt": b"a\0" + b"x" * padding_size,
        b"IDAT": zlib.compress(bytes([0, seed])),
        b"IEND": b"",
    }
    encoded = (struct.pack(">I", len(d)) + n + d + struct.pack(">I", zlib.crc32(n + d)) for n, d in chunks.items())
    return b"\x89PNG\r\n\x1a\n" + b"".join(encoded)


def encode_base64(content):
    return b64encode(content).decode()


def build_image_part(content):
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encode_base64(content)}"}}


def build_lfs_pointer(content):
    return (
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256(content).hexdigest()}\nsize {len(content)}\n"
    )


def write_task(project, task, **settings):
    return write_one_case(project, tasks=[{"id": "t", "gold": {"queue": "billing"}, **task}], **settings)


def write_scans(project, count=3, prefix="scan", padding_size=0, **settings):
    """Write a spec whose tasks differ only in their attachment."""
    tasks = [{"id": f"t{i}", "attachments": f"{prefix}{i}.png", "gold": {"queue": "billing"}} for i in range(count)]
    for index in range(count):
        project.write(f"eval/regression/{prefix}{index}.png", build_png(index, padding_size))
    return write_one_case(project, tasks=tasks, input_template="Route this.", **settings)


def answer_and_judge(request):
    return '{"reason": "Right.", "score": 1}' if request.model == JUDGE["model"] else CORRECT


@pytest.mark.parametrize("task", [{"history": HISTORY, "input": "Where is it?"}, {"input": [*HISTORY, QUESTION]}])
def test_turns_are_sent_as_messages(project, provider, run, task):
    write_task(project, task)
    assert run().exit_code == 0
    assert provider.requests[0].messages == [*HISTORY, QUESTION]


def test_system_turns_precede_few_shot_turns_and_task_turns_are_not_templates(project, provider, run):
    system, question = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "{{name}}"}
    write_task(project, {"input": [system, question]}, system="Route.", messages=HISTORY)
    run()
    assert provider.requests[0].messages == [{"role": "system", "content": "Route."}, system, *HISTORY, question]


def test_parts_and_attachments_are_sent_in_order(project, provider, run):
    parts = [{"type": "text", "text": "Compare."}, build_image_part(build_png(1))]
    project.write("eval/regression/named-wrong.jpg", build_png(2))
    project.write("eval/regression/invoice.pdf", PDF)
    write_task(project, {"input": parts, "attachments": ["named-wrong.jpg", "invoice.pdf"]})
    result = run()
    file = {"filename": "document.pdf", "file_data": f"data:application/pdf;base64,{encode_base64(PDF)}"}
    assert provider.requests[0].prompt == [*parts, build_image_part(build_png(2)), {"type": "file", "file": file}]
    assert "base64" not in read_all_output(project, result)


@pytest.mark.parametrize("wire", ALL_FORMATS, ids=lambda wire: wire.name)
def test_every_api_format_sends_history_and_attachments(project, provider, run, wire):
    provider.script = lambda request: RawResponse(200, wire.build_response())
    project.write("eval/regression/a.png", build_png())
    project.write("eval/regression/a.pdf", PDF)
    write_task(project, {"history": HISTORY, "attachments": ["a.png", "a.pdf"]})
    assert run(GATE_API_FORMAT=wire.name).exit_code == 0
    wire.validate_request(body := provider.requests[0].body)
    for text in "Noted.", encode_base64(build_png()), encode_base64(PDF):
        assert text in json.dumps(body)


def test_turn_that_the_api_format_cannot_send_is_an_error_before_any_call(project, provider, run):
    history = [*HISTORY, {"role": "system", "content": "Be brief."}]
    tasks = [{"id": "a", "input": "a"}, {"id": "b", "input": "b", "history": history}]
    write_one_case(project, tasks=[task | {"gold": {"queue": "billing"}} for task in tasks])
    result = run(*SERIAL, GATE_API_FORMAT="anthropic")
    assert result.exit_code == 2
    assert "task 'b'" in result.stderr
    assert provider.requests == []


@pytest.mark.parametrize(
    ("value", "template"),
    [
        (HISTORY, "Summarize: {{prompt}}"),
        ([{"name": "Ann", "role": "engineer"}], "{{prompt}}"),
        ([{"type": "text", "text": "a"}, {"type": "table", "rows": 2}], "{{prompt}}"),
        (["a", "b"], "{{prompt}}"),
    ],
)
def test_other_lists_stay_json_text_with_their_hash(project, provider, run, value, template):
    write_task(project, {"input": value}, input_template=template)
    run()
    assert provider.requests[0].prompt == (prompt := template.replace("{{prompt}}", json.dumps(value)))
    assert read_trials(project)[0].input == compute_hash([prompt, [], None])


def test_trials_of_messages_that_were_sent_as_json_text_do_not_count(project):
    messages = [*HISTORY, QUESTION]
    write_task(project, {"vars": {"text": json.dumps(messages)}}, input_template="{{text}}")
    assert project.store_trials().run_check().exit_code == 0
    assert write_task(project, {"input": messages}).run_check().exit_code == 1


@given(*[st.lists(st.sampled_from([*HISTORY, QUESTION]), max_size=3)] * 2)
def test_hashes_are_equal_exactly_if_the_turns_are(history, earlier_turns):
    def compute_input_hash(prompt, history=()):
        task = GradedTask("", {"prompt": prompt}, {}, id="t1", graders=(), history=history)
        return InputRenderer(Spec(mode=MODE, tasks=["tasks.jsonl"]), ()).render_input(task)[1]

    is_equal = compute_input_hash("Where is it?", history) == compute_input_hash([*earlier_turns, QUESTION])
    assert is_equal == (history == earlier_turns)


@pytest.mark.parametrize(
    ("task", "expected_message"),
    [
        ({"input": HISTORY}, "its last message has the role assistant"),
        ({"input": [{"role": "human", "content": "Hi"}]}, 'has the role "human"'),
        ({"input": [{"role": "user", "parts": [{"text": "Hi"}]}]}, "`content` of the message at index 0"),
        ({"input": [{"type": "input_image", "image_url": "https://example.com/a.png"}]}, "unsupported type"),
        ({"input": [{"type": "image_url", "image_url": {"url": "a.png"}}]}, "belongs in `attachments`"),
        ({"input": [{"type": "file", "file": {"file_id": "1"}}]}, "file.file_data"),
        ({"input": [{"role": "user", "content": " "}]}, "empty prompt"),
        ({"input": "Hi", "history": [{"content": "Hi"}]}, "has no `role`"),
        ({"input": "Hi", "history": "Hi"}, "a list"),
    ],
)
def test_invalid_turns_are_a_spec_error(project, task, expected_message):
    result = write_task(project, task).run_check()
    assert result.exit_code == 2
    assert "triage.json:" in result.stderr
    assert expected_message in result.stderr


def test_image_in_a_text_template_is_a_spec_error(project):
    write_task(project, {"input": [build_image_part(build_png())]}, input_template="Describe: {{prompt}}")
    assert "as JSON text" in project.run_check().stderr


@pytest.mark.parametrize(
    ("path", "content", "expected_message"),
    [
        ("a.png", None, "there is no file eval/a.png"),
        (".", None, "there is no file"),
        ("a.png", b"", "empty"),
        ("a.png", b"<html>Not found</html>", "not PNG, JPEG, GIF, WebP or PDF"),
        pytest.param("a.png", build_png(padding_size=20 * 2**20), "limit of 20 MB", id="oversized"),
        ("../../outside.png", build_png(), "out of the repository"),
        ("/a.png", None, "absolute"),
        ("https://example.com/a.png", None, "it is a URL"),
    ],
)
def test_invalid_attachment_is_an_error_with_its_line(project, provider, run, path, content, expected_message):
    if content is not None:
        project.write(f"eval/{path}", content)
    task = {"id": "a", "input": "Hi", "gold": {"queue": "billing"}}
    project.write("eval/tasks.jsonl", f"{json.dumps(task)}\n{json.dumps(task | {'id': 'b', 'attachments': [path]})}")
    write_one_case(project, tasks="../tasks.jsonl")
    result = run()
    assert result.exit_code == 2
    assert "eval/tasks.jsonl:2: task 'b' cannot attach" in result.stderr
    assert expected_message in result.stderr
    assert provider.requests == []


def test_editing_an_attachment_reruns_one_case_and_renaming_reruns_none(project, provider, run):
    write_scans(project, graders=[JUDGE])
    provider.script = answer_and_judge
    assert run().exit_code == 0
    assert len(provider.requests) == 6  # equal answers to different images are judged separately
    write_scans(project, prefix="renamed", graders=[JUDGE])
    assert run().exit_code == 0
    assert len(provider.requests) == 6
    project.write("eval/regression/renamed1.png", build_png(9))
    assert run().exit_code == 0
    assert [request.prompt[-1] for request in provider.requests[6:]] == [build_image_part(build_png(9))] * 2


def test_attachment_that_changes_during_a_run_is_not_sent(project, provider, run):
    def edit_attachments(request):
        for index in range(3):
            project.write(f"eval/regression/scan{index}.png", build_png(9))
        return CORRECT

    provider.script = edit_attachments
    write_scans(project)
    result = run(*SERIAL)
    assert result.exit_code == 2
    assert "changed during the run" in result.stderr
    assert len(provider.requests) == 1
    assert len(read_trials(write_scans(project))) == 1


def test_check_does_not_hold_the_attachments_in_memory(project):
    write_scans(project, 40, padding_size=2**20).store_trials().run_check()
    tracemalloc.start()
    try:
        assert project.run_check().exit_code == 0
        assert tracemalloc.get_traced_memory()[1] < 10 * 2**20
    finally:
        tracemalloc.stop()


def test_lfs_pointer_identifies_the_case_and_is_never_sent(project, provider, run):
    write_scans(project).store_trials()
    project.write("eval/regression/scan2.png", build_lfs_pointer(build_png(2)))
    assert project.run_check().exit_code == 0
    result = run("--fresh", *SERIAL)
    assert result.exit_code == 2
    assert "git lfs pull" in result.stderr
    assert provider.requests == []


@pytest.mark.parametrize("is_lfs", [False, True])
def test_base_comparison_matches_cases_by_the_content_of_attachments(project, is_lfs):
    write_scans(project, 10).store_trials(wrong={"t1"})
    if is_lfs:
        project.write("eval/regression/scan1.png", build_lfs_pointer(build_png(1)))
    base = project.commit()
    write_scans(project, 10, prefix="renamed").commit()
    assert project.run_check("--base", base).get_codes() == []
    project.write("eval/regression/renamed1.png", build_png(99))
    project.store_trials(only={"t1"}).commit()
    [finding] = project.run_check("--base", base).get_findings()
    assert "its input was rewritten" in finding["message"]


def test_judge_sees_history_and_attachments(project, provider, run):
    provider.script = answer_and_judge
    project.write("eval/regression/a.png", build_png(2))
    history = [{"role": "user", "content": [build_image_part(build_png(1))]}, HISTORY[1]]
    task = {"history": history, "input": "And this?", "attachments": "a.png"}
    write_task(project, task, graders=[JUDGE])
    assert run().exit_code == 0
    text_part, *images = provider.requests[1].prompt
    assert images == [build_image_part(build_png(1)), build_image_part(build_png(2))]
    assert json.loads(text_part["text"]) == {
        "history": [{"role": "user", "content": [{"attachment": 1}]}, HISTORY[1]],
        "task": "And this?",
        "attachments": [{"attachment": 2}],
        "answer": CORRECT,
    }
    write_task(project, task | {"history": HISTORY}, graders=[JUDGE])
    run()
    assert len(provider.requests) == 4


@pytest.mark.parametrize(
    ("task", "expected_tokens"),
    [
        ({"attachments": "a.png"}, 1600),
        ({"input": [build_image_part(build_png(padding_size=100_000))]}, 1600),
        ({"attachments": "a.pdf"}, 6000),
    ],
)
@pytest.mark.parametrize("is_judged", [False, True])
def test_estimate_counts_media_by_its_kind(project, task, expected_tokens, is_judged):
    project.write("eval/regression/a.png", build_png(padding_size=100_000))
    project.write("eval/regression/a.pdf", PDF)
    write_task(project, task, **({"graders": [JUDGE | {"model": "acme/small"}]} if is_judged else {}))
    project.write_policy(minimum_quality=0.2, priceIn=1_000_000, priceOut=0)
    token_count = project.run_gate("run", "--dry-run", "--format", "json").json["cost_usd"]
    assert 0 < token_count - expected_tokens * (1 + is_judged) < 500


def test_reports_show_turns_and_paths_without_base64(project):
    project.write("eval/regression/a.png", build_png())
    last_turn = {"role": "user", "content": [{"type": "text", "text": "This?"}, build_image_part(build_png(1))]}
    write_task(project, {"input": [*HISTORY, last_turn], "attachments": "a.png"}).store_trials(answer=lambda *_: WRONG)
    for command in ("explain", MODE, "--case", "t"), ("explain", MODE), ("check", "--format", "html"):
        output = project.run_gate(*command).stdout
        assert "Noted." in output
        assert "[image: image/png, " in output
        assert "[attachment: eval/regression/a.png]" in output
        assert encode_base64(build_png(1)) not in output


def write_external_task(project, task, policy=frozendict(), **settings):
    project.write("app.py", "")
    write_task(project, task, runner="external", **settings)
    return project.write_policy(minimum_quality=0.2, watch=["app.py"], **policy)


def test_program_receives_history_and_attachment_paths(project):
    requests, path = [], project.write("eval/regression/a.png", build_png())
    write_external_task(project, {"history": HISTORY, "input": "Hi", "attachments": "a.png"})
    for content in build_png(), build_png(), build_png(1):
        path.write_bytes(content)
        report = gate.run(MODE, directory=project.path, target=lambda request: requests.append(request) or CORRECT)
        assert report.verdict == "pass"
    assert len(requests) == 2
    assert requests[0]["history"] == HISTORY
    assert requests[0]["attachments"] == [str(path.resolve())]


def test_trial_of_a_program_that_edits_its_attachment_is_not_stored(project):
    project.write("eval/regression/a.png", build_png())
    write_external_task(project, {"attachments": "a.png"})
    result = project.run_gate("run", "--exec", "echo x >> eval/regression/a.png; echo done")
    assert "changed during the run" in result.stderr
    assert read_trials(project) == []


def test_calls_in_history_that_a_program_repeats_are_not_its_own(project):
    call = {"id": "c", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    history = [
        HISTORY[0],
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "a"},
    ]
    write_external_task(project, {"history": history, "input": "Hi"})
    new_turns = [QUESTION, {"role": "assistant", "content": CORRECT}]
    gate.run(MODE, directory=project.path, target=lambda request: {"messages": request["history"] + new_turns})
    assert read_trials(project)[0].trajectory == ()


@pytest.mark.parametrize(
    ("prices", "reported", "expected_cost"),
    [({"priceIn": 1, "priceOut": 2}, {}, 0.002), ({}, {}, 0.02), ({}, {"cost_usd": 0.5}, 0.5)],
)
def test_tokens_of_a_program_are_priced(project, provider, run, prices, reported, expected_cost):
    provider.pages["models"] = {"data": [{"id": "acme/small", "pricing": {"prompt": "1e-5", "completion": "2e-5"}}]}
    write_external_task(project, {"input": "Hi"}, prices)
    recording = {"output": CORRECT, "tokens_in": 1000, "tokens_out": 500, **reported}
    result = run("--max-usd", "1", "--exec", f"cat {project.write('reply.json', recording)}")
    assert result.get_row()["mean_cost_usd"] == pytest.approx(expected_cost)
    assert read_trials(project)[0].tokens_out == 500


@pytest.mark.parametrize(
    ("fields", "expected_detail"),
    [
        ({"cost_used": 1}, "unknown key \"cost_used\". Did you mean 'cost_usd'?"),
        ({"tokens_in": -1}, "invalid `tokens_in`"),
        ({"_trace": 1, "task": "t"}, ""),
    ],
)
def test_unknown_key_of_a_program_is_an_error(project, fields, expected_detail):
    write_external_task(project, {"input": "Hi"})
    report = gate.run(MODE, directory=project.path, target=lambda request: {"output": CORRECT, **fields})
    assert (report.verdict == "pass") == (not expected_detail)
    assert expected_detail in (read_trials(project)[0].detail or "")


@pytest.mark.parametrize("example", extract_code_blocks("docs/inputs.md", "yaml"))
def test_documented_spec_runs(project, provider, run, example):
    provider.script = lambda request: '{"total": 88}'
    project.write_policy(minimum_quality=0.2).write("eval/regression/triage.yaml", example)
    project.write("eval/regression/invoices/scan.png", build_png())
    project.write("eval/regression/invoices/export.pdf", PDF)
    assert run().exit_code == 0
    assert len(provider.requests) == 6
