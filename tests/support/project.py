"""A user's repository in a temporary folder, driven through the command line."""

import json
import subprocess
import sys
import uuid
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from click.testing import CliRunner

from gate.cli import gate
from gate.core.trial import Trial, get_timestamp, get_today
from gate.workspace import Workspace

ROOT = Path(__file__).parents[2]
GATE = str(Path(sys.executable).with_name("gate"))  # for tests that need a process of its own
MODE = "triage"
MODEL = "acme/small"
CORRECT, WRONG = '{"queue": "billing"}', '{"queue": "other"}'


def get_day(offset=0):
    return (get_today() + timedelta(offset)).isoformat()


def build_mode(**overrides):
    prose = {"purpose": "Route tickets", "use_when": "A ticket arrives", "do_not_use_when": "It is a legal notice"}
    return {"model": MODEL, **prose, "verified_date": get_day(), **overrides}


def build_tasks(count, start=0):
    return [
        {"id": f"t{i}", "vars": {"prompt": f"ticket {i}"}, "gold": {"queue": "billing"}} for i in range(start, count)
    ]


def build_spec(cases=30, **overrides):
    return {
        "mode": MODE,
        "graders": [{"kind": "fieldAgreement", "fields": ["queue"]}],
        "tasks": build_tasks(cases),
        **overrides,
    }


@dataclass
class CliResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    def get_findings(self, level="blocker", code=None):
        return [each for each in self.json["findings"] if each["level"] == level and code in (None, each["code"])]

    def get_codes(self, level="blocker"):
        return sorted({each["code"] for each in self.get_findings(level)})

    def get_row(self, model=MODEL, source=None):
        rows = [row for each in self.json["modes"] for row in each["models"] if row["model"] == model]
        return next(row for row in rows if source is None or row["source"].startswith(source))

    @property
    def proposal(self):
        return self.json["modes"][0]["proposal"]


def run_gate(*arguments, env=None, input=None):
    done = CliRunner().invoke(gate, [str(argument) for argument in arguments], input, env, catch_exceptions=False)
    assert done.exit_code != 3, done.stderr
    return CliResult(done.exit_code, done.stdout, done.stderr)


class UserProject:
    def __init__(self, path):
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)

    def write(self, name, content):
        """Bytes and text as they are; anything else as JSON."""
        target = self.path / name
        target.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
        target.write_bytes(text if isinstance(text, bytes) else text.encode())
        return target

    def write_policy(self, top=None, **settings):
        """One mode with these settings, and `top` beside `modes`."""
        self.write("routes.json", {"modes": {MODE: build_mode(**settings)}, **(top or {})})
        return self

    def write_spec(self, cases=30, **settings):
        self.write(f"eval/regression/{settings.get('mode', MODE)}.json", build_spec(cases, **settings))
        return self

    def store_trials(
        self, model=MODEL, *, wrong=(), k=3, age=0, answer=None, only=None, name=MODE, trials=None, **fields
    ):
        """Store k trials a case, as a run would. `answer(task_id, repeat)` gives an output or a dict of fields."""
        with Workspace(self.path, trials=trials) as workspace:
            mode, new_trials = workspace.project.modes[name], []
            for case in mode.spec.cases.values():
                for repeat in range(k if only is None or case.id in only else 0):
                    response = answer(case.id, repeat) if answer else WRONG if case.id in wrong else CORRECT
                    observed = {
                        "latency_ms": 100.0,
                        **fields,
                        **(response if isinstance(response, dict) else {"output": response}),
                    }
                    identity = {
                        "id": uuid.uuid4().hex,
                        "at": get_timestamp(get_today() - timedelta(age)),
                        "case": case.id,
                    }
                    new_trials.append(Trial(model=model, setup=mode.setup, input=case.input, **identity, **observed))
            workspace.store.append(name, new_trials)
        return self

    def run_gate(self, *arguments, env=None, input=None):
        return run_gate(*arguments, "-C", self.path, env=env, input=input)

    def run_check(self, *arguments, env=None):
        return self.run_gate("check", "--format", "json", *arguments, env=env)

    def run_git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        done = subprocess.run(["git", *identity, *arguments], cwd=self.path, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    def commit(self, message="change"):
        if not (self.path / ".git").exists():
            self.run_git("init", "-q", "-b", "main")
        self.run_git("add", "-A")
        self.run_git("commit", "-q", "--allow-empty", "-m", message)
        return self.run_git("rev-parse", "HEAD")

    def list_trial_files(self, name=MODE):
        return sorted((self.path / "eval/trials" / name).glob("*.jsonl"))
