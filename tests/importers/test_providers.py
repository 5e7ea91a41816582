"""A result that names a provider outside the pin is not evidence."""

import pytest

from tests.importers.conftest import build_rows, to_jsonl
from tests.importers.test_peers import build_inspect_log
from tests.support.project import MODEL

PIN = {"only": ["deepinfra/turbo", "fireworks"], "quantizations": ["fp8"]}


@pytest.mark.parametrize(
    ("fields", "is_inside"),
    [
        ({}, True),
        ({"provider": "DeepInfra"}, True),
        ({"provider": "deepinfra/turbo", "quantization": "FP8"}, True),
        ({"served_by": "fireworks_ai"}, True),
        ({"provider": "openrouter"}, True),
        ({"provider": "https://gateway.example.com/v1"}, True),
        ({"provider": "together"}, False),
        ({"provider": "https://api.together.xyz/v1"}, False),
        ({"provider": "deepinfra/base"}, False),
        ({"quantization": "fp4"}, False),
        ({"provider": "deepinfra", "quantization": "fp4"}, False),
    ],
)
def test_recorded_rows_count_only_inside_pin(project, run_import, fields, is_inside):
    project.write_policy(provider=PIN)
    run_import(to_jsonl(build_rows(30, **fields)), "--record", as_of="")
    assert project.run_check().get_codes() == ([] if is_inside else ["stale_evidence"])


def test_equal_rows_from_pinned_provider_clear_blocker(project, run_import):
    project.write_policy(provider=PIN)
    for provider, new_count in (("together", 30), ("deepinfra", 30), ("deepinfra", 0), ("together", 0)):
        result = run_import(to_jsonl(build_rows(30, provider=provider)), "--record", as_of="")
        assert f"Recorded {new_count} new trials" in result.stderr
    assert project.run_check().exit_code == 0


def build_log(model, served_by=None, **header):
    log = build_inspect_log(events=[{"event": "model", "call": {"response": {"provider": served_by}}}])
    log["eval"] |= {"model": model, **header}
    return log


def build_promptfoo_results(provider_id, **config):
    results = {"results": [{"provider": {"id": provider_id}, "success": True}]}
    return {"evalId": "e", "results": results, "config": {"providers": [{provider_id: {"config": config}}]}}


def build_junit_report(provider):
    properties = f'<property name="provider" value="{provider}"/><property name="model" value="{MODEL}"/>'
    return f'<testsuite><properties>{properties}</properties><testcase name="t"/></testsuite>'


def build_pydantic_report(provider):
    cases = [{"name": "c", "assertions": {"a": {"value": True}}}]
    return {"cases": cases, "experiment_metadata": {"model": MODEL, "provider": provider}}


@pytest.mark.parametrize(
    ("content", "is_inside"),
    [
        (build_log(f"together/{MODEL}"), False),
        (build_log(f"fireworks/{MODEL}"), True),
        (build_log(f"openai/{MODEL}"), True),
        (build_log(f"openai-api/groq/{MODEL}"), False),
        (build_log(f"openai-api/proxy/{MODEL}"), True),
        (build_log(f"openrouter/{MODEL}", "Together"), False),
        (build_log(f"openrouter/{MODEL}", "DeepInfra"), True),
        (build_log(f"openrouter/{MODEL}", "DeepInfra", model_args={"provider": {"quantizations": ["fp4"]}}), False),
        (build_log(f"openrouter/{MODEL}", "DeepInfra", model_args={"provider": {"only": ["deepinfra/base"]}}), False),
        (build_promptfoo_results(f"togetherai:{MODEL}"), False),
        (build_promptfoo_results(f"openai:chat:{MODEL}", apiBaseUrl="https://api.together.xyz/v1"), False),
        (build_promptfoo_results(f"openai:chat:{MODEL}", apiBaseUrl="https://api.deepinfra.com/v1/openai"), True),
        (build_promptfoo_results(f"openrouter:{MODEL}", passthrough={"provider": PIN}), True),
        (build_promptfoo_results(f"openrouter:{MODEL}", passthrough={"provider": {"only": ["together"]}}), False),
        (build_junit_report("together"), False),
        (build_junit_report("deepinfra"), True),
        (build_pydantic_report("together"), False),
        (build_pydantic_report("deepinfra"), True),
    ],
    ids=range(18),
)
def test_each_format_counts_only_inside_pin(project, run_import, content, is_inside):
    project.write_policy(provider=PIN, verified_date="2027-01-01")
    assert bool(run_import(content).get_row()["passed"]) == is_inside
