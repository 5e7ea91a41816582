"""Extract code examples from the documentation and run them."""

import os
import re
import subprocess
from pathlib import Path

from tests.support.project import GATE, ROOT


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def run_shell(script, working_directory, **env):
    """Run `script` in `working_directory`, assert that every command succeeds, and return its stdout."""
    env = os.environ | {"PATH": f"{Path(GATE).parent}{os.pathsep}{os.environ['PATH']}", "no_proxy": "*", **env}
    process = subprocess.run(["sh", "-ec", script], cwd=working_directory, env=env, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout
