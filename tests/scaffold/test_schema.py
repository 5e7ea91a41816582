import jsonschema_rs
import pytest

from gate.config.project_loader import SPEC_SUFFIXES
from gate.formats.documents import parse_document
from tests.support.project import MODE, ROOT, build_mode, build_spec, get_day, run_gate

EXAMPLES = [
    *(("policy", path) for path in sorted(ROOT.glob("examples/*/routes.*"))),
    *(("spec", path) for path in sorted(ROOT.glob("examples/*/eval/regression/*")) if path.suffix in SPEC_SUFFIXES),
]


@pytest.fixture(scope="module")
def validators():
    return {name: jsonschema_rs.validator_for(schema) for name, schema in run_gate("schema").json.items()}


def test_each_schema_is_valid_and_printable_by_name():
    for name, schema in run_gate("schema").json.items():
        assert run_gate("schema", name).json == schema
        assert jsonschema_rs.meta.is_valid(schema)


@pytest.mark.parametrize(("name", "path"), EXAMPLES, ids=[str(path.relative_to(ROOT)) for _, path in EXAMPLES])
def test_example_files_match_schema(validators, name, path):
    validators[name].validate(parse_document(path.read_bytes(), path.name))


@pytest.mark.parametrize(
    ("settings", "is_valid"),
    [
        ({"_note": {"any": "thing"}, "provider": None, "prompt_version": 2, "verified_date": "4 Jan 2026"}, True),
        ({"alternates": "a/b", "challengers": ["c/d", {"model": "e/f", "priceIn": "0.1"}], "watch": "eval"}, True),
        ({"provider": {"only": "deepinfra", "allowFallbacks": "no"}, "constraints": {"max_stakes": "Low"}}, True),
        ({"prefer": "COST", "minimum_quality": "0.9", "max_age_days": 30.0, "status": "cleared"}, True),
        ({"minimum_qualty": 0.9}, False),
        ({"minimum_quality": 85}, False),
        ({"minimum_quality": "high"}, False),
        ({"prefer": "speed"}, False),
        ({"provider": {"only": []}}, False),
    ],
)
def test_policy_schema_agrees_with_loader(project, validators, settings, is_valid):
    waiver = {"mode": MODE, "code": "No_Evidence", "reason": "Soon", "expires": get_day(3)}
    policy = {"$schema": "x", "modes": {MODE: build_mode(**settings)}, "waivers": [waiver]}
    project.write_spec().write("routes.json", policy)
    assert (project.run_check().exit_code != 2) == is_valid
    assert validators["policy"].is_valid(policy) == is_valid


@pytest.mark.parametrize(
    ("settings", "is_valid"),
    [
        ({"tasks": [{"id": 1, "input": "Hello", "required": {"queue": "a"}, "_why": ""}, "../cases.csv"]}, True),
        ({"tasks": "../cases.csv", "output_format": "Text", "k": "2", "baseline": {"meanScore": 1}}, True),
        ({"graders": [{"kind": "toolCalled", "tools": "a"}, {"kind": "mentions", "substrings": "b"}]}, True),
        ({"graders": [{"kind": "toolNotCalled", "tools": ["a", {"name": "b", "args": {"x": 1}}]}]}, True),
        ({"graders": [{"kind": "toolSequence", "sequence": ["a", "b"]}, {"kind": "costAtMost", "maxUsd": 1}]}, True),
        (
            {"graders": [{"kind": "jsonSchema", "schema": {"type": "object"}}, {"kind": "regexMatch", "pattern": "a"}]},
            True,
        ),
        ({"graders": [{"kind": "fieldAgrement", "fields": ["queue"]}]}, False),
        ({"graders": [{"kind": "enumMatch", "field": "queue"}]}, False),
        ({"tasks": [{"id": "a", "inptu": "Hello"}]}, False),
        ({"k": 0}, False),
    ],
)
def test_spec_schema_agrees_with_loader(project, validators, settings, is_valid):
    project.write_policy().write_spec(**settings).write("eval/cases.csv", "id,prompt,gold.queue\nc1,Hi,a\n")
    assert (project.run_check().exit_code != 2) == is_valid
    assert validators["spec"].is_valid(build_spec(**settings)) == is_valid


def test_report_matches_schema(project, validators):
    project.write_policy().write_spec().store_trials().commit()
    report = (
        project.write_policy(minimum_quality=0.5, challengers=["a/b"])
        .store_trials(wrong=["t1"])
        .run_check("--base", "HEAD")
        .json
    )
    validators["report"].validate(report)
    assert not validators["report"].is_valid(report | {"verdict": "fine"})
