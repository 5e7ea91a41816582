import json
import re

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.formats.documents import parse_document
from gate.workspace import Workspace
from tests.support.project import MODEL, UserProject
from tests.support.provider import MockProvider

QUEUES = ("Billing", "Shipping", "Technical")
WORKFLOW = ".github/workflows/model-eval-gate.yml"


def read_document(project, path):
    return parse_document((project.path / path).read_bytes(), path)


def read_all_files(project):
    return {path: path.read_bytes() for path in project.path.rglob("*") if path.is_file()}


def build_csv(header, row_template, row_count=30):
    return "\n".join([header, *(row_template.format(i=i, queue=QUEUES[i % 3], level=i % 2) for i in range(row_count))])


def run_init(project, cases, *flags, prompt=None, name="tickets.csv"):
    project.write(name, cases)
    if prompt:
        project.write("app.py", f"import nothing_installed\nPROMPT = {prompt!r}\n")
    return project.run_gate(
        "init", "--cases", name, "--model", MODEL, *flags, *(["--prompt", "app.py#PROMPT"] * bool(prompt))
    )


def get_first_request(project, mode_name="tickets"):
    with Workspace(project.path) as workspace:
        spec = workspace.project.modes[mode_name].spec
    return [turn["content"] for turn in spec.build_messages(next(iter(spec.cases.values())))]


def test_default_project_loads_and_is_blocked_without_evidence(project):
    result = project.run_gate("init")
    assert result.exit_code == 0
    assert re.search(r"Next:.*your-provider/your-model.*gate run -C", result.stdout, re.DOTALL)
    check_result = project.run_check()
    assert check_result.exit_code == 1
    assert check_result.get_codes() == ["mode_incomplete", "no_evidence"]
    assert {"pull_request", "merge_group", "schedule"} <= read_document(project, WORKFLOW)["on"].keys()


def test_generated_files_match_their_referenced_schemas(project):
    run_init(project, build_csv("text,label", "Problem {i},{queue}"))
    for path in ("routes.json", "eval/regression/tickets.json"):
        data = read_document(project, path)
        jsonschema_rs.validate(json.loads(((project.path / path).parent / data["$schema"]).read_text()), data)


def test_project_from_spreadsheet_and_python_prompt_passes_after_run(project):
    rows = build_csv(
        "Ticket ID;Customer message;Correct Queue;Labelled by;Notes", '{i:03};"Café {i}; help";{queue};me;', 80
    )
    csv_bytes = f"March tickets;;;;\n;;;;\n{rows}\n;;;;\n".replace("\n", "\r\n").encode("utf-8-sig")
    prompt = 'Route it. Answer as {"team": "..."}'
    result = run_init(project, csv_bytes, prompt=prompt, name="data/Support Tickets.csv")
    assert "80 distinct cases: a model must pass about 75 to reach" in result.stdout
    assert (
        "Label: Correct Queue (Billing, Shipping, Technical), compared with the response's JSON key 'team'"
        in result.stdout
    )
    assert read_document(project, "eval/regression/support-tickets.json")["tasks"] == "../../data/Support Tickets.csv"
    assert get_first_request(project, "support-tickets") == [prompt, "Café 0; help"]
    project.write("routes.json", (project.path / "routes.json").read_text().replace("TODO: ", ""))
    assert project.run_check().get_codes() == ["no_evidence"]
    answers = {f"Café {i}; help": json.dumps({"team": QUEUES[i % 3].lower()}) for i in range(80)}
    with MockProvider(lambda request: answers[request.prompt]) as provider:
        assert project.run_gate("run", env=provider.env).exit_code == 0
    assert project.run_check().exit_code == 0


@pytest.mark.parametrize(
    ("header", "row", "request_text", "kind", "answer"),
    [
        ("id,text,label", "c{i},Problem {i},{queue}", "Problem 0", "enumMatch", "billing"),
        ("Anliegen,Team", "Problem {i},{queue}", "Problem 0", "enumMatch", "Billing"),
        ("id,prompt,gold.queue", "c{i},Problem {i},{queue}", "Problem 0", "enumMatch", "Billing"),
        ("input,required", "Problem {i},{queue}", "Problem 0", "enumMatch", "Billing"),
        ("Subject,Body,Category", "S{i},B{i},{queue}", "Subject: S0\nBody: B0", "enumMatch", "Billing"),
        ("text,Predicted label,Team", "P{i},Other,{queue}", "P0", "enumMatch", "Billing"),
        ("Question,Answer", "Sum {i},{i}.5", "Sum 0", "numericWithinTolerance", "0.50"),
        ("Question,Answer", "Code {i},0{i}7", "Code 0", "normalizedFieldAgreement", "007"),
        ("text,labels", 'P{i},"[""a"", ""b{i}""]"', "P0", "arraySetMatch", '{"labels": ["b0", "a"]}'),
        ("text,gold", 'P{i},"{{""n"": {i}}}"', "P0", "jsonSubset", '{"n": 0, "more": 1}'),
        (
            "text,Expected queue,Expected level",
            "P{i},{queue},{level}",
            "P0",
            "enumMatch",
            '{"queue": "billing", "level": 0}',
        ),
    ],
)
def test_inferred_grader_passes_only_correct_answers(project, header, row, request_text, kind, answer):
    result = run_init(project, build_csv(header, row))
    assert "`system` is a placeholder" in result.stdout, result.stderr
    assert read_document(project, "eval/regression/tickets.json")["graders"][0]["kind"] == kind
    assert get_first_request(project)[1] == request_text
    with Workspace(project.path) as workspace:
        task_id = next(iter(workspace.project.modes["tickets"].spec.tasks_by_id))
    project.store_trials(name="tickets", only=[task_id], answer=lambda _, repeat: answer if repeat else '{"other": 1}')
    model_row = project.run_check().get_row()
    assert model_row["passed"] == 2
    assert model_row["failed"] == 1


def test_long_labels_select_llm_judge(project):
    result = run_init(
        project, build_csv("Question,Answer", "Why {i},Because the {i} th reason is a long one to spell out")
    )
    assert "choose a stronger one" in result.stdout
    assert read_document(project, "eval/regression/tickets.json")["graders"][0]["kind"] == "llmJudge"


@pytest.mark.parametrize("gold", ["billing", {"queue": "billing"}])
def test_task_list_is_accepted_as_cases_file(project, gold):
    lines = "\n".join(json.dumps({"id": f"t{i}", "input": f"P{i}", "required": gold}) for i in range(30))
    assert run_init(project, lines, name="tickets.jsonl", prompt="Name the queue.").exit_code == 0
    assert project.store_trials(name="tickets", answer=lambda *_: "Billing").run_check().get_row()["eligible"]


def test_scalar_gold_is_compared_with_json_key_from_prompt(project):
    lines = "\n".join(json.dumps({"id": f"t{i}", "input": f"P{i}", "required": "billing"}) for i in range(30))
    run_init(project, lines, name="tickets.jsonl", prompt='Reply {"queue": "..."}')
    assert project.store_trials(name="tickets").run_check().get_row()["eligible"]


def test_label_value_that_is_a_header_keyword_is_not_parsed_as_header(project):
    result = run_init(project, build_csv("Customer message;Kind", "Help, please, with {i};Question"))
    assert "30 distinct cases" in result.stdout
    assert "Label: Kind (Question)" in result.stdout


@pytest.mark.parametrize("header", ["Ticket No", "No.", "#", "Ticket #", "Case ref", "Issue key", "caseId", "Vorgang"])
def test_case_ids_are_read_from_id_column(project, header):
    flags = ["--id", "vorgang"] if header == "Vorgang" else []
    run_init(project, build_csv(f"Customer no,{header},Anliegen,Team", "{level},{i:03},P{i},{queue}"), *flags)
    assert "| P7" in project.run_gate("explain", "tickets", "--case", "007").stdout


def test_flags_resolve_ambiguous_columns(project):
    cases, prompt = build_csv("A,B,C,D", "P{i},Q{i},{queue},{level}"), 'Reply {"why": "", "team": ""} for {{a}}.'
    assert (
        run_init(project, cases, "--input", "b", "--label", "c=team", "--mode", "routing", prompt=prompt).exit_code == 0
    )
    assert get_first_request(project, "routing") == ['Reply {"why": "", "team": ""} for P0.', "Q0"]
    assert read_document(project, "eval/regression/routing.json")["columns"]["gold"] == {"team": "C"}


@pytest.mark.parametrize(
    ("cases", "flags", "prompt", "expected_error"),
    [
        (build_csv("text,Team,Level", "P{i},{queue},{level}"), [], None, "the label column is ambiguous: Team, Level"),
        (
            build_csv("text,Label,Old label", "P{i},{queue},{queue}"),
            [],
            None,
            "label column is ambiguous: Label, Old label",
        ),
        (build_csv("A,B,label", "P{i},Q{i},{queue}"), [], None, "the input column is ambiguous: A, B"),
        (build_csv("text", "P{i}"), [], None, "the label column cannot be inferred"),
        (build_csv("text,label", "P{i},{queue}"), ["--label", "lable"], None, "Did you mean 'label'?"),
        (
            build_csv("text,label", "P{i},{queue}"),
            ["--input", "label", "--label", "label"],
            None,
            "receive the expected answer",
        ),
        (build_csv("text,label", "P{i},{queue}"), [], 'Reply {"why": "", "team": ""}', "--label 'label=KEY'"),
        (build_csv("text,label", "P{i},{queue}"), [], "Route {{ticket}}", "no column 'ticket' for the prompt's"),
        (build_csv("text,gold.a,gold.b", "P{i},{queue},{level}"), [], "Name it.", "cannot contain several labels"),
        (
            build_csv("text,label", "P{i},{queue}") + "\nP99,",
            [],
            None,
            "tickets.csv:32: the label column 'label' is empty",
        ),
        (build_csv("id,text,label", "same,P{i},{queue}"), [], None, "has the id of an earlier task"),
        (build_csv("text,label", "P{i},{queue}"), ["--mode", "cheap"], None, "'cheap' is a generic name"),
        (build_csv("text,label", "P{i},{queue}"), ["--prompt", "../outside.txt"], None, "out of the repository"),
        ("text,label\n", [], None, "no rows"),
        (build_csv("Help me,Billing", "P{i},{queue}"), [], None, "Add a header row"),
        (b"PK\x03\x04", [], None, "a workbook that cannot be read"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_ambiguous_or_invalid_input_exits_2_without_writing(project, cases, flags, prompt, expected_error):
    result = run_init(project, cases, *flags, prompt=prompt)
    assert result.exit_code == 2
    assert expected_error in result.stderr
    assert {path.name for path in read_all_files(project)} <= {"tickets.csv", "app.py"}


def test_probable_input_errors_print_warnings(project):
    project.write(".gitignore", "*.csv")
    project.commit()
    stdout = run_init(
        project, build_csv("text,label", "P{i},{queue}", 12) + "\nP0,Billing\nQ,Biling", prompt="Route {text}"
    ).stdout
    for warning in (
        "13 distinct cases: too few to reach the default floor of 85%. Add at least 9",
        "the label 'biling' is used once",
        "with {text} unsubstituted",
        "git ignores tickets.csv",
        "rows with the same input are one case",
    ):
        assert warning in stdout


def test_existing_files_are_not_overwritten(project):
    project.write_policy().write_spec().write(WORKFLOW, "user content")
    before = read_all_files(project)
    assert "skipped routes.json" in project.run_gate("init").stdout
    assert project.run_check().get_codes() == ["no_evidence"]
    assert "skipped eval/regression/triage.json" in project.run_gate("init", "--mode", "triage").stdout
    after = read_all_files(project)
    assert {path.name for path in after.keys() - before.keys()} == {
        ".gitattributes",
        "policy.schema.json",
        "spec.schema.json",
    }
    assert before.items() <= after.items()


def test_new_mode_is_printed_and_existing_policy_is_unchanged(project):
    before = (project.write_policy().write_spec().path / "routes.json").read_text()
    stdout = run_init(project, build_csv("text,label", "P{i},{queue}")).stdout
    assert (project.path / "routes.json").read_text() == before
    policy = json.loads(before)
    policy["modes"] |= json.loads("{" + re.search(r'"tickets": \{.*?\}', stdout, re.DOTALL)[0] + "}")
    project.write("routes.json", policy)
    assert project.run_check("--mode", "tickets").get_codes() == ["mode_incomplete", "no_evidence"]


def test_monorepo_project_has_own_workflow_in_repository_root(project):
    project.write("shared/tickets.csv", build_csv("text,label", "P{i},{queue}"))
    project.commit()
    subproject = UserProject(project.path / "services/help desk")
    flags = ["--policy", "config/routes.yaml", "--specs", "specs"]
    stdout = subproject.run_gate("init", "--cases", "../../shared/tickets.csv", *flags).stdout
    job_id = "model-eval-gate-services-help-desk"
    assert f"make `{job_id}` a required status check" in stdout
    inputs = read_document(project, f".github/workflows/{job_id}.yml")["jobs"][job_id]["steps"][1]["with"]
    assert inputs.items() >= {"working-directory": "services/help desk", "policy": flags[1], "specs": "specs"}.items()
    assert (subproject.path / flags[1]).read_text().startswith("# yaml-language-server: $schema=../eval/schemas/policy")
    assert subproject.run_check(*flags).get_codes() == ["mode_incomplete", "no_evidence"]


def test_database_password_is_neither_written_nor_printed(project):
    result = project.run_gate("init", "--trials", "postgresql://gate:hunter2@127.0.0.1/trials")
    assert result.exit_code == 0
    assert "hunter2" not in result.stdout + repr(read_all_files(project))


def test_write_error_names_the_path(project):
    project.write("eval", "not a directory")
    result = project.run_gate("init")
    assert result.exit_code == 2
    assert "eval/regression/ticket-routing.json: the file cannot be written" in result.stderr


CELLS = st.sampled_from(
    ["id", "text", "label", "gold", "gold.a", "a b", "a.b", "ß", "²", "#", "", "1", "[]", "{}", "{{text}}", '"']
)


@settings(max_examples=60)
@given(
    st.integers(1, 4).flatmap(lambda width: st.lists(st.lists(CELLS, min_size=width, max_size=width), max_size=5)),
    st.sampled_from([None, "Say it.", 'JSON {"a": 1}', "For {{text}}"]),
)
def test_arbitrary_table_generates_loadable_project_or_no_files(tmp_path_factory, rows, prompt):
    project = UserProject(tmp_path_factory.mktemp("any"))
    result = run_init(project, "\n".join(map(",".join, rows)), prompt=prompt)
    if result.exit_code:
        assert result.exit_code == 2
        assert not (project.path / "eval").exists()
    else:
        assert project.run_check().get_codes() == ["mode_incomplete", "no_evidence"]
