import json
from pathlib import Path

import pytest

from tests.samples.truth import AS_OF, SAMPLES
from tests.support.project import MODE, MODEL


def load_sample(name):
    return json.loads((SAMPLES / name).read_text())


def to_jsonl(items):
    return "".join(json.dumps(item) + "\n" for item in items)


def build_rows(count, model=MODEL, *, failure_count=0, **fields):
    return [{"case_id": f"c{i}", "model": model, "passed": i >= failure_count, **fields} for i in range(count)]


def get_counts(row):
    return row["passed"], row["failed"], row["undecided"], row["cases"]


@pytest.fixture
def run_import(project):
    """Return a function that runs `gate import` on a path, or on content written to a file with a generic name.

    `as_of=""` omits the date, as `--record` requires for undated results.
    """

    def run_command(source, *arguments, as_of=AS_OF):
        path = source if isinstance(source, Path) else project.write("results.out", source)
        return project.run_gate("import", path, "--mode", MODE, "--format", "json", "--as-of", as_of, *arguments)

    return run_command
