"""Loading of policies, specs and task files, and the errors for invalid ones."""

import csv
import io
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gate.stores.trials_file import TrialsFile
from gate.workspace import Workspace
from tests.support.project import MODE, build_mode, build_spec, get_day

CASES_CSV = 'id,prompt,gold.queue\n007,"Late, again",N/A\n2,Caf\u00e9,billing\n'
EXPECTED_CASES = [("007", "Late, again", {"queue": "N/A"}), ("2", "Caf\u00e9", {"queue": "billing"})]


def load_spec(project):
    return Workspace(project.path).project.modes[MODE].spec


def load_cases(project, name, content, **settings):
    project.write_policy().write_spec(tasks=f"../{name}", **settings).write(f"eval/{name}", content)
    return [(case.id, case.prompt, case.task.gold) for case in load_spec(project).cases.values()]


def read_check_error(project):
    result = project.run_check()
    assert result.exit_code == 2
    assert result.stdout == ""
    return result.stderr


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CASES_CSV),
        ("a.csv", "\ufeff" + CASES_CSV.replace("\n", "\r\n")),
        ("a.CSV", CASES_CSV.replace("\n", "\r")),
        ("a.csv", CASES_CSV.encode("utf-16")),
        ("a.csv", "sep=;\nID;Prompt;Gold.Queue\n007;Late, again;N/A\n2;Caf\u00e9;billing"),
        ("a.csv", "Tickets, labelled, March, 2027\n,,\n\n" + CASES_CSV + ",,\n\n"),
        (
            "a.csv",
            ' ID , PROMPT ,GOLD.QUEUE,,\n007, "Late, again", N/A,,\n\nID,PROMPT,GOLD.QUEUE,,\n2,Caf\u00e9 ,billing',
        ),
        ("a.csv", ',gold.queue,notes,id,input\n,N/A,x,007,"Late, again"\n,billing,,2,Caf\u00e9'),
        ("a.tsv", "id\tprompt\tgold.queue\n007\tLate, again\tN/A\n2\tCaf\u00e9\tbilling\n"),
        (
            "a.jsonl",
            "\ufeff" + "\r\n\r\n".join(json.dumps({"id": i, "input": p, "required": g}) for i, p, g in EXPECTED_CASES),
        ),
        ("a.json", json.dumps([{"id": i, "vars": {"prompt": p}, "gold": g} for i, p, g in EXPECTED_CASES])),
        (
            "a.yaml",
            "- id: 007\n  input: Late, again\n  gold: {queue: N/A}\n"
            "- {id: 2, input: Caf\u00e9, gold: {queue: billing}}",
        ),
        (
            "a.yml",
            "---\ntasks:\r\n- &a {id: 007, input: 'Late, again', gold: {queue: N/A}}\r\n"
            "- {<<: *a, id: 2, input: Caf\u00e9, gold: {queue: billing}}\n---\n",
        ),
    ],
)
def test_task_file_formats_load_the_same_cases(project, name, content):
    assert load_cases(project, name, content) == EXPECTED_CASES


def test_columns_map_custom_headers(project):
    content = "Export\nTicket No;Customer Text;Team;Prompt\n007;Late, again;N/A;x\n2;Caf\u00e9;billing;y"
    columns = {"id": "ticket no", "vars": {"prompt": "Customer text"}, "gold": {"queue": "TEAM"}}
    assert load_cases(project, "a.csv", content, columns=columns) == EXPECTED_CASES
    project.write_spec(tasks="../a.csv", columns=columns | {"gold": {"queue": "Teams"}})
    assert "eval/a.csv:2: there is no column 'Teams'. Did you mean 'Team'?" in read_check_error(project)


def test_generated_ids_do_not_depend_on_row_order(project):
    cases = load_cases(project, "a.csv", "prompt,required\na,x\nb,y\n")
    assert load_cases(project, "a.csv", "prompt,required\nb,y\na,x\n") == cases[::-1]


CELL = (
    st.text(st.characters(codec="utf-8", exclude_characters="\r\0"), min_size=1, max_size=12)
    .map(str.strip)
    .filter(bool)
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(st.lists(CELL, min_size=1, max_size=4, unique=True), st.sampled_from(",;\t"))
def test_any_cell_text_round_trips(project, prompts, separator):
    text = io.StringIO()
    rows = [[f"t{i}", prompt, "x"] for i, prompt in enumerate(prompts)]
    csv.writer(text, delimiter=separator).writerows([["id", "prompt", "gold.queue"], *rows])
    assert [prompt for _, prompt, _ in load_cases(project, "a.csv", text.getvalue())] == prompts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "a.csv: the table is empty"),
        ("a.csv", "id,prompt,gold.queue\n", "the spec has no tasks"),
        ("a.csv", "id,prompt,gold.queue\n1,a,x\n2,b,\n", "a.csv:3: task '2' cannot be checked"),
        ("a.csv", "id,prompt,gold.queue\n1,a,x\n1,b,x\n", "a.csv:3: task '1' has the id of an earlier task"),
        ("a.csv", "id,prompt,gold.queue\n1,a, b,x\n", "a.csv:2: the row has 4 cells"),
        ("a.csv", 'id,prompt,gold.queue\n1,"a,x\n2,b,x\n', "a.csv:2: the row's quotes"),
        ("a.csv", "id,Prompt,prompt,gold.queue\n1,a,b,x", "two columns are named"),
        (
            "a.csv",
            "id,promt,gold.queue\n1,a,x",
            "no variable 'prompt' for the prompt in eval/regression/triage.json. Did you mean 'promt'?",
        ),
        ("a.csv", b"id,prompt\n1,\x81", "a.csv: the file is not UTF-8, UTF-16 or Windows-1252 text"),
        ("a.xlsx", b"PK\x03\x04\xff", "this is a workbook"),
        ("a.jsonl", '{"id": 1, "input": "a", "gold": "x"}\n\n{"id": 2,', "a.jsonl:3: this is not valid JSON"),
        ("a.jsonl", '{"id": 1, "input": "a", "vars": {}}', "a.jsonl:1: [0]: it has both `input` and `vars`"),
        ("a.jsonl", '{"id": 1, "inptu": "a"}', "a.jsonl:1: [0].inptu is not a known key"),
        ("a.jsonl", '{"id": 1, "input": "\\ud800", "gold": "x"}', "escape is an unpaired surrogate"),
        ("a.json", '[{"id": 1,\n"id": 2}]', "a.json:2: the key 'id' appears twice"),
        ("a.json", '[{"id": NaN}]', "NaN is not a JSON value"),
        ("a.json", "[" * 100_000, "nested more than 100 levels"),
        ("a.json", "[" * 101 + "]" * 101, "nested more than 100 levels"),
        ("a.json", "[\n// note\n]", "(a comment,"),
        ("a.json", '[{"id": 1,}]', "a comma before a closing bracket"),
        ("a.json", "{'id': 1}", "the wrong kind of quote"),
        ("a.json", "```json\n[]\n```", "a Markdown fence"),
        ("a.jsonl", '[\n  {\n    "id": 1\n  }\n]', "indented JSON, not JSON Lines"),
        ("a.csv", "id,prompt,gold.queue\n1,,x\n", "has an empty prompt"),
        ("a.jsonl", '{"id": 1, "input": null, "gold": "x"}', "has an empty prompt"),
        ("a.json", "3", "does not contain a list"),
        ("a.yaml", "[" * 100_000, "nested more than 100 levels"),
        ("a.yaml", "- id: 1\n  id: 2", "a.yaml:2: the key 'id' appears twice"),
        ("a.yaml", "- id: 1\n  input: {{x}}", "a.yaml:2: a key is not text"),
        ("a.yaml", "- id: 1\n\tinput: a", "a.yaml:2: this is not valid YAML"),
        ("a.yaml", "- id: 1.10", "is 1.1, not text. Put it in quotes"),
        ("a.yaml", "- &a [*a]", "refers to no earlier anchor"),
        ("a.yaml", "- 1\n---\n- 2", "second YAML document"),
        ("a.yaml", "- &a0 [x, x]\n" + "".join(f"- &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60)), "aliases expand"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_invalid_task_file_error_has_location_and_cause(project, name, content, message):
    project.write_policy().write_spec(tasks=f"../{name}").write(f"eval/{name}", content)
    assert message in read_check_error(project)


def test_empty_recordings_file_is_rejected(project):
    project.write_policy().write_spec(recordings="../runs.jsonl").write("eval/runs.jsonl", "\n")
    assert "contains no recordings" in read_check_error(project)


def test_task_file_in_the_specs_directory_is_not_loaded_as_a_spec(project):
    project.write_policy().write_spec(tasks="cases.json").write("eval/regression/cases.json", build_spec()["tasks"])
    assert len(load_spec(project).cases) == 30


def test_all_problems_are_reported_with_line_numbers(project):
    project.write(
        "routes.yaml",
        "modes:\n  triage:\n    model: a\n    verified_date: 01/02/2027\n    minimum_qualty: 0.9\n"
        "    alternates:\n      - {model: llama3:8b, provider: {allow_fallbacks: false}}\n    max_age_days: soon\n",
    )
    project.write("eval/regression/a.yaml", "mode: triage\nk: 0\ntasks: a.csv\n")
    lines = read_check_error(project).splitlines()
    expected = [
        ("routes.yaml:4:", "could be day/month or month/day"),
        ("routes.yaml:5:", "Did you mean 'minimum_quality'?"),
        ("routes.yaml:7:", "Did you mean 'allowFallbacks'?"),
        ("routes.yaml:8:", "should be a valid integer"),
        ("eval/regression/a.yaml:2:", "greater than or equal to 1"),
    ]
    assert len(lines) == len(expected)
    assert all(any(location in line and message in line for line in lines) for location, message in expected)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"modes": {}}, "modes is empty"),
        ({"modes": {"Cheap": build_mode()}}, "'Cheap' is a generic name"),
        ({"modes": {"../up": build_mode()}}, "cannot name a mode"),
        (
            {"modes": {MODE: build_mode()}, "retired": {MODE: {"retired_date": get_day(), "reason": "x"}}},
            "both active and retired",
        ),
        ({"modes": {MODE: build_mode(minimum_quality=85)}}, "less than 1"),
        ({"modes": {MODE: build_mode(challengers=["acme/small"])}}, "listed twice"),
        ({"modes": {MODE: build_mode(watch=["nothing/**"])}}, "matches no file"),
        ({"modes": {MODE: build_mode(base_url="http://elsewhere")}}, "base_url is not a known key"),
        (
            {
                "modes": {MODE: build_mode()},
                "waivers": [{"mode": MODE, "code": "no_evidense", "reason": "x", "expires": get_day()}],
            },
            "'no_evidence'?",
        ),
        ([], "should be an object with keys"),
    ],
)
def test_invalid_policy_is_rejected(project, policy, message):
    project.write("routes.json", policy)
    assert message in read_check_error(project)


def test_note_keys_and_value_variants_are_accepted(project):
    mode_settings = build_mode(
        _note="x", verified_date="2 Jan 2027", prefer="Cost", constraints={"_why": 1, "max_stakes": "LOW"}
    )
    project.write(
        "routes.yml", {"_comment": "x", "provider_pin_note": "x", "$schema": "s", "modes": {MODE: mode_settings}}
    )
    mode = Workspace(project.path).project.modes[MODE].settings
    assert str(mode.verified_date) == "2027-01-02"
    assert mode.prefer == "cost"
    assert mode.constraints.max_stakes == "low"


@pytest.mark.parametrize(
    "date_text", ["2027/1/14", "14.01.2027", "01/14/2027", "January 14, 2027", "2027-01-14T10:00:00Z"]
)
def test_unambiguous_date_formats_are_accepted(project, date_text):
    assert project.write_policy().run_check("--as-of", date_text).json["as_of"] == "2027-01-14"


def test_missing_or_duplicate_policy_is_rejected(project):
    assert "gate init" in read_check_error(project)
    project.write_policy().write("routes.yaml", "modes: {}")
    assert "two policies" in read_check_error(project)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"params": {"model": "other"}}, "params.model cannot be set here"),
        ({"runner": "external"}, "watches no files"),
        ({"recordings": "none/*.jsonl"}, "no file matches"),
        ({"tasks": []}, "tasks is empty"),
        ({"system": "Hello {{name}}"}, "no variable 'name'"),
    ],
)
def test_invalid_spec_is_rejected(project, settings, message):
    assert message in read_check_error(project.write_policy().write_spec(**settings))


def test_two_specs_for_one_mode_are_rejected(project):
    project.write_policy().write_spec().write("eval/regression/again.json", build_spec())
    assert "already has the spec" in read_check_error(project)


def test_a_prompt_is_read_from_python_without_running_it(project):
    project.write(
        "app.py", 'raise SystemExit\nPROMPT: str = ("Sort {{prompt}} as "\r\n  \'{{"a": 1}}\')\ndef f():\n  PROMPT = 2'
    )
    spec = load_spec(project.write_policy().write_spec(1, prompt_file="..\\..\\app.py#PROMPT"))
    (case,) = spec.cases.values()
    assert spec.build_messages(case)[0] == {"role": "system", "content": 'Sort ticket 0 as {{"a": 1}}'}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("PROMPTS = 'a'", "Did you mean 'PROMPTS'?"),
        ("x = 1\nPROMPT = f'{x}'", "app.py:2: PROMPT is computed"),
        ("PROMPT = 'a'\nif x:\n    PROMPT += 'b'", "app.py:3: PROMPT is assigned more than once"),
        ("PROMPT = (", "app.py:1: this Python cannot be parsed"),
    ],
)
def test_invalid_python_prompt_is_rejected(project, source, message):
    project.write("app.py", source)
    assert message in read_check_error(project.write_policy().write_spec(prompt_file="../../app.py#PROMPT"))


@pytest.mark.parametrize("path", ["../../../secret.txt", "../../link.txt", "../../.git/config", "ABSOLUTE"])
def test_path_outside_the_repository_is_rejected(project, path):
    secret = project.path.parent / "secret.txt"
    secret.write_text("secret")
    (project.path / "link.txt").symlink_to(secret)
    project.write_policy().write_spec(prompt_file=path.replace("ABSOLUTE", str(secret))).commit()
    assert "leads out of the repository" in read_check_error(project)


def test_external_trials_directory_is_allowed_by_flag_but_not_by_symlink(project):
    outside = project.path.parent / "outside"
    project.write_policy().write_spec().store_trials(trials=str(outside))
    assert project.run_check("--trials", outside).exit_code == 0
    (project.path / "eval/trials").symlink_to(outside)
    assert "leads out of the repository" in read_check_error(project)


def test_file_over_the_size_limit_is_rejected(project):
    with project.write_policy().write_spec(tasks="../a.csv").write("eval/a.csv", "").open("wb") as file:
        file.truncate(257 * 1024 * 1024)
    assert "over the limit of 256 MB" in read_check_error(project)


def test_newer_trials_format_requires_an_upgrade(project):
    content = b'{"format":"model-eval-gate/trials","version":2}\n'
    project.write_policy().write_spec().write(f"eval/trials/{MODE}/x-{TrialsFile(content, '').hash}.jsonl", content)
    assert "Upgrade model-eval-gate" in read_check_error(project)
