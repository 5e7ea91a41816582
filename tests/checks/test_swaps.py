"""Test the requirements for a newly approved model: evidence, a `replaced` entry, a pin and the selection bound."""

from tests.support.evidence import SWAP, build_ids, check_against_base, list_weakened_subjects, parse_remedy_snippet
from tests.support.project import CORRECT, MODEL, build_tasks


def test_swap_may_retain_recordings_that_name_their_model(project):
    recorded_spec = {"tasks": [{**task, "output": CORRECT, "model": MODEL} for task in build_tasks(30)], "k": 1}
    project.write_policy().write_spec(**recorded_spec).commit()
    project.write_policy(**SWAP).write_spec(**recorded_spec, baseline={"model": "new"}).store_trials("new")
    assert check_against_base(project).exit_code == 0


def test_unrecorded_swap_attributes_recordings_to_the_base_model(project):
    project.write_policy().write_spec(tasks=[{**task, "output": CORRECT} for task in build_tasks(30)], k=1).commit()
    assert check_against_base(project.write_policy(model="new").store_trials("new")).get_codes() == ["swap_unrecorded"]


def test_swap_requires_evidence_and_a_replaced_entry(project):
    project.write_policy().write_spec().store_trials().commit()
    assert check_against_base(project.write_policy(model="new")).get_codes() == ["no_evidence", "swap_unrecorded"]
    (finding,) = check_against_base(project.store_trials("new")).get_findings()
    project.write_policy(model="new", replaced=[parse_remedy_snippet(finding)])
    assert check_against_base(project).exit_code == 0


def test_swap_does_not_inherit_recordings(project):
    recorded_spec = {"tasks": [{**task, "output": CORRECT} for task in build_tasks(30)], "k": 1}
    project.write_policy().write_spec(**recorded_spec).commit()
    assert "no_evidence" in check_against_base(project.write_policy(model="new")).get_codes()
    project.write_policy(**SWAP).write_spec(**recorded_spec, baseline={"model": "new"})
    assert list_weakened_subjects(check_against_base(project)) == ["key:recordings.model"]


def test_new_routed_model_requires_a_pin(project):
    project.write_policy().write_spec().store_trials(routed=True).commit()
    assert check_against_base(project).exit_code == 0
    project.write_policy(**SWAP, provider={"order": ["deepinfra"]})
    project.store_trials("new", routed=True, provider="deepinfra")
    (finding,) = check_against_base(project).get_findings()
    assert finding["code"] == "unpinned_provider"
    assert parse_remedy_snippet(finding) == {"only": ["deepinfra"], "allowFallbacks": False}
    assert check_against_base(project.write_policy(**SWAP, provider=parse_remedy_snippet(finding))).exit_code == 0


def test_new_routed_alternate_requires_its_own_pin(project):
    pin = {"provider": {"only": ["a"]}}
    project.write_policy(**pin).write_spec().store_trials(provider="a").commit()
    project.write_policy(**pin, alternates=["alternate"]).store_trials("alternate", routed=True)
    (finding,) = check_against_base(project).get_findings()
    assert finding["code"] == "unpinned_provider"
    assert finding["model"] == "alternate"


def test_new_mode_counts_every_model_as_a_candidate(project):
    project.commit()
    assert check_against_base(project.write_policy().write_spec(25).store_trials()).exit_code == 0
    project.store_trials("failing", wrong=build_ids(25))
    assert check_against_base(project).get_codes() == ["insufficient_evidence"]


def test_swap_counts_every_candidate_if_the_replaced_model_has_no_trials(project):
    project.write_policy().write_spec(25).commit()
    project.write_policy(**SWAP).store_trials("new").store_trials("failing", wrong=build_ids(25))
    result = check_against_base(project)
    assert result.get_codes() == ["insufficient_evidence"]
    assert result.get_row("new")["selection_bound"] < 0.85


def test_newly_approved_model_must_meet_the_selection_bound(project):
    project.write_policy().write_spec(25).store_trials().commit()
    assert check_against_base(project.write_policy(**SWAP).store_trials("new")).exit_code == 0
    result = check_against_base(project.store_trials("failing", wrong=build_ids(25)))
    assert result.get_codes() == ["insufficient_evidence"]
    assert result.get_row("new")["eligible"] is False
    project.commit()
    assert check_against_base(project).exit_code == 0
