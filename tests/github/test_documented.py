"""The examples in docs/action.md and docs/recipes.md."""

from ruamel.yaml import YAML

from tests.support.docs import extract_code_blocks, run_shell
from tests.support.project import ROOT


def test_documented_workflow_is_a_subset_of_the_init_template():
    load = YAML(typ="safe").load
    documented_job = load(extract_code_blocks("docs/action.md", "yaml")[0])
    template_job = load(ROOT / "gate/scaffold/workflow.yml")["jobs"]["model-eval-gate"]
    assert documented_job["permissions"] == template_job["permissions"]
    for step, template_step in zip(documented_job["steps"], template_job["steps"][:2], strict=True):
        assert step["uses"] == template_step["uses"]
        assert step["with"].items() <= template_step["with"].items()


def test_documented_command_for_other_ci_compares_with_the_base(project):
    base = project.write_policy().write_spec().store_trials().commit()
    project.run_git("update-ref", "refs/remotes/origin/main", base)
    assert f"against {base[:7]}" in run_shell(extract_code_blocks("docs/recipes.md", "sh")[0], project.path)
