"""Follow a guide as its reader would.

| code block | action |
|---|---|
| `sh` | Runs each line, which must succeed. |
| `console` | Runs each `$ ` line. Its output must contain the lines below it, in which `...` matches any text. |
| `diff` | Edits the file whose path ends the preceding paragraph, as in "Add it to `routes.yaml`:". |
| any other | Writes that file. |
"""

import os
import re
import shlex
from pathlib import Path

from tests.support.docs import run_shell
from tests.support.project import run_gate

CODE_BLOCK = re.compile(r"(?:`(?P<path>[^`\n]+)`:\n\n)?^```(?P<language>\w+)\n(?P<code>.*?)^```", re.DOTALL | re.M)
BLOCKED_OUTPUT = re.compile(r"^Blocked: |: refused \(", re.MULTILINE)


def run_command(command, expected_output=""):
    """Run `command` in the current directory. A `gate` command runs in this process, which is faster."""
    if command.startswith("gate "):
        _, *arguments = shlex.split(os.path.expandvars(command))
        result = run_gate(*arguments)
        output = result.stdout
        is_blocked = arguments[0] != "export" and BLOCKED_OUTPUT.search(expected_output)
        assert result.exit_code == (1 if is_blocked else 0), f"$ {command}\n{output}{result.stderr}"
    else:
        output, _, working_directory = run_shell(f"{command} || exit\nprintf '\\0%s' \"$PWD\"", ".").rpartition("\0")
        os.chdir(working_directory)
    pattern = ".*?".join(re.escape(" ".join(part.split())) for part in expected_output.split("..."))
    assert re.search(pattern, " ".join(output.split())), f"$ {command}\n{output}\nThe guide shows:\n{expected_output}"


def apply_diff(path, diff):
    old, new = (
        "\n".join(line[1:] for line in diff.splitlines() if not line.startswith(marker)) for marker in ("+", "-")
    )
    text = path.read_text(encoding="utf-8")
    assert text.count(old) == 1, f"{path} must contain this exactly once:\n{old}"
    path.write_text(text.replace(old, new), encoding="utf-8")


def follow_steps(markdown):
    """Execute each code block of `markdown`, starting in the current directory."""
    blocks = list(CODE_BLOCK.finditer(markdown))
    assert len(blocks) == markdown.count("```") / 2
    for block in blocks:
        match block["language"]:
            case "sh":
                for command in block["code"].splitlines():
                    run_command(command)
            case "console":
                for entry in re.split(r"^\$ ", block["code"], flags=re.MULTILINE)[1:]:
                    run_command(*entry.split("\n", 1))
            case "diff":
                apply_diff(Path(block["path"]), block["code"])
            case _:
                Path(block["path"]).write_text(block["code"], encoding="utf-8")
