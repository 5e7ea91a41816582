from gate.workspace import Workspace
from tests.support.project import MODE

SERIAL = ("--concurrency", "1")


def read_trials(project, mode=MODE):
    """Return the stored trials of `mode` in timestamp order."""
    with Workspace(project.path) as workspace:
        return sorted(workspace.store.read(mode).trials, key=lambda trial: trial.at)


def read_all_output(project, result):
    """Return the stdout and stderr of `result`, joined with the contents of the project's trials directory."""
    contents = (path.read_text() for path in (project.path / "eval/trials").rglob("*") if path.is_file())
    return "\n".join([result.stdout, result.stderr, *contents])


def write_one_case(project, **settings):
    """Write a policy and a one-case spec with `settings`, so that one correct trial passes the check."""
    return project.write_policy(minimum_quality=0.2).write_spec(1, **{"k": 1, **settings})


def build_script(*responses):
    """Return a provider script that returns `responses` in order, and then repeats the last one."""
    return lambda request: responses[min(request.number, len(responses)) - 1]


def parse_case_number(request):
    return int(request.prompt.split()[-1])
