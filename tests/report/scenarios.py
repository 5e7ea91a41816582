"""Projects with slices, a judge or an audit, which the tests of several formats share."""

import json

from gate.core.trial import JUDGE_SOURCE, ToolCall, Trial, get_timestamp
from gate.workspace import Workspace
from tests.support.evidence import append_trials, build_ids
from tests.support.project import CORRECT, MODE, MODEL, WRONG

JUDGE = {"kind": "llmJudge", "model": "judge", "rubric": "Is it right?"}
LONG_MODELS = [
    f"acme-research-laboratories/large-instruct-70b-2026-11-20-{suffix}" for suffix in ("bf16", "fp8", "int4")
]


def run_explain(project, *arguments):
    """Return the output of `gate explain`, with each run of whitespace as one space."""
    result = project.run_gate("explain", *arguments)
    assert result.exit_code == 0, result.stderr
    return " ".join(result.stdout.split())


def build_labelled_tasks(labels):
    return [{"id": f"t{i}", "input": f"ticket {i}", "gold": {"queue": label}} for i, label in enumerate(labels)]


def create_classifier(project, wrong=(), fraud_count=20, **settings):
    """Write 300 tasks, of which the first are fraud and the last 20 German. The indexes in `wrong` fail every trial."""
    labels = ["fraud" if i < fraud_count else "legit" for i in range(300)]
    tasks = [
        {"id": f"t{i}", "input": f"text {i}", "gold": {"label": label}, "tags": {"language": "en" if i < 280 else "de"}}
        for i, label in enumerate(labels)
    ]

    def get_answer(task_id, repeat):
        index = int(task_id[1:])
        return json.dumps({"label": "fraud" if (labels[index] == "fraud") != (index in wrong) else "legit"})

    settings = {"graders": [{"kind": "fieldAgreement", "fields": ["label"]}]} | settings
    return project.write_policy().write_spec(tasks=tasks, **settings).store_trials(answer=get_answer)


def store_judge_scores(project, passing_score=1.0):
    """Store every pending score, from a judge that fails only WRONG."""
    with Workspace(project.path) as workspace:
        assessment = workspace.assess(workspace.project.modes[MODE])
        graded = [*case.trials for case in assessment.approved_series[0].cases.values()]
        graded += [answer.graded for answer in assessment.spec_source.labelled_answers]
    scores = {
        request.key: passing_score * (item.trial.output != WRONG)
        for item in graded
        for request in item.result.pending_requests
    }
    fields = {"model": "judge", "at": get_timestamp(), "source": JUDGE_SOURCE}
    trials = [
        Trial(id=key, input=key, score=score, output="Looks right" if score else "Wrong queue", **fields)
        for key, score in scores.items()
    ]
    return append_trials(project, trials)


def create_judged_mode(project, wrong_count, missed_count=0, detected_count=0):
    """Write 300 judged cases. If any label fails, 10 more pass, of which the judge fails one."""
    labels = [(WRONG, "fail")] * detected_count + [('{"plausible": true}', "fail")] * missed_count
    labels += [(WRONG, "pass"), *[('{"correct": true}', "pass")] * 9] if labels else []
    rows = [
        {"task": f"t{i}", "output": output, "verdict": verdict, "model": MODEL}
        for i, (output, verdict) in enumerate(labels)
    ]
    project.write("eval/labels.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    project.write_policy().write_spec(300, k=1, graders=[JUDGE], labels="../labels.jsonl")
    return store_judge_scores(project.store_trials(k=1, wrong=[f"t{299 - i}" for i in range(wrong_count)]))


def store_failed_audit(project):
    project.write_policy().write_spec(100).store_trials(age=10)
    return project.store_trials(k=1, only=build_ids(50), wrong=build_ids(5), audit_id="a", age=1)


def create_agent_change(project):
    """Commit a base with three models, a long template and an import, then change the prompt.

    After the change, t4 and t5 newly fail, t9 has a forbidden call, and the last model has no trial of t0.
    """
    current, second, third = LONG_MODELS
    template = (
        "You are the support agent of a large shop. Follow the policy. " * 30 + "{{ticket}}\n" + "Be brief. " * 20
    )
    tasks = [
        {"id": f"t{i}", "vars": {"ticket": f"Order {i} was charged twice"}, "gold": {"queue": "billing"}}
        for i in range(60)
    ]
    settings = {
        "tasks": tasks,
        "input_template": template,
        "tools": [{"name": "find", "result": {"status": "late"}}, {"name": "wipe"}],
        "graders": [{"kind": "fieldAgreement", "fields": ["queue"]}, {"kind": "toolNotCalled", "tools": ["wipe"]}],
    }

    def store_answers(model, wrong_ids, forbidden_id=None, **fields):
        def get_answer(task_id, repeat):
            calls = [ToolCall("find", {"order": task_id}, 0, reply="I will look it up.")]
            calls += [ToolCall("wipe", {}, 1)] if (task_id, repeat) == (forbidden_id, 0) else []
            output = json.dumps({"queue": "other", "why": "word " * 400}) if task_id in wrong_ids else CORRECT
            return {"output": output, "trajectory": tuple(calls)}

        project.store_trials(model, answer=get_answer, cost_usd=0.001 * (1 + LONG_MODELS.index(model)), **fields)

    project.write_policy(model=current, challengers=[second, third]).write_spec(**settings)
    store_answers(current, ["t3"], age=20)
    rows = [{"model": model, "case": f"c{i}", "pass": i != 2} for model in (current, "acme/old") for i in range(5)]
    path = project.write("results.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    project.run_gate("import", path, "--mode", MODE, "--record")
    project.commit()
    project.write_spec(**settings, system="Route it.")
    store_answers(current, ["t3", "t4", "t5"], "t9", age=9)
    store_answers(second, ["t3", "t4", "t6"], age=5)
    store_answers(third, ["t3", "t7"], only=build_ids(60)[1:])
    project.commit()
    return project
