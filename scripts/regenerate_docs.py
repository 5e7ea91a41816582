"""Regenerate docs/findings.md and, with --pictures, docs/images/.

The screenshots need Chromium, the test extra, and the fonts Noto Sans, Noto Color Emoji and Liberation Mono.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from textwrap import fill

lazy from cmarkgfm import Options, github_flavored_markdown_to_html
lazy from playwright.sync_api import sync_playwright

from gate.core.codes import CODES
from gate.report.formatting import describe_code_kind

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"

INTRODUCTION = """\
<!-- Generated from gate/core/codes.py by scripts/regenerate_docs.py. -->

# Findings

A finding is one problem that a check reports. This page says what each finding's code means and how to fix it, as
`gate explain CODE` does. [Concepts](concepts.md) defines the terms. A finding's level determines whether it fails the
check:

| level | fails the check | when |
|---|---|---|
| `blocker` | yes | a rule is not met |
| `waived` | no | a [waiver](policy.md#waivers) in the policy covers it; an ineligible model is still not routable |
| `inherited` | no | the change does not touch the mode, whose evidence expired (any blocker, with `--scope changed`) |
| `warning` | no | something needs attention soon |
"""

# Approximates GitHub's style for a comment.
COMMENT_STYLE = """
body { margin: 0; padding: 1px; font: 14px/1.5 "Noto Sans", "Liberation Sans", sans-serif; color: #1f2328; }
main { border: 1px solid #d1d9e0; border-radius: 6px; overflow: hidden; }
header { padding: 8px 16px; background: #f6f8fa; border-bottom: 1px solid #d1d9e0; color: #59636e; }
header b { color: #1f2328; }
article { padding: 16px 16px 0; }
h2 { margin: 0 0 16px; padding-bottom: .3em; border-bottom: 1px solid #d1d9e0; font-size: 1.5em; line-height: 1.25; }
h3 { margin: 24px 0 16px; font-size: 1.25em; line-height: 1.25; }
p, ul, table, pre, details { margin: 0 0 16px; }
ul { padding-left: 2em; }
a { color: #0969da; text-decoration: none; }
strong code { font-weight: 600; }
sub { font-size: 75%; line-height: 0; }
code { padding: .2em .4em; border-radius: 6px; background: #818b981f; font: 85% "Liberation Mono", monospace; }
pre { padding: 16px; border-radius: 6px; background: #f6f8fa; overflow: auto; }
pre code { padding: 0; background: none; }
table { display: block; width: max-content; max-width: 100%; border-collapse: collapse; overflow: auto; }
th, td { padding: 6px 13px; border: 1px solid #d1d9e0; }
tr:nth-child(2n) { background: #f6f8fa; }
"""


def render_findings_page() -> str:
    entries = (
        f"## {name}\n\n{fill(entry.meaning, 120)}\n\n{fill(f'**Fix:** {entry.advice}', 120)}\n\n"
        f"_{describe_code_kind(entry).capitalize()}._\n"
        for name, entry in CODES.items()
    )
    return "\n".join([INTRODUCTION, *entries])


def run_check(project: Path, *arguments: str) -> str:
    gate = Path(sys.executable).with_name("gate")
    result = subprocess.run([gate, "check", "-C", project, *arguments], stdout=subprocess.PIPE, encoding="utf-8")
    if result.returncode > 1:
        sys.exit(result.returncode)
    return result.stdout


def render_example_reports() -> tuple[str, str]:
    """Return the example's HTML page, and the comment on a pull request that swaps in the smaller challenger."""
    with tempfile.TemporaryDirectory() as directory:
        project = Path(shutil.copytree(ROOT / "examples" / "ticket-routing", Path(directory, "project")))
        git = ["git", "-C", str(project), "-c", "user.name=Example", "-c", "user.email=example@example.com"]
        for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Base"]):
            subprocess.run([*git, *arguments], check=True)
        page = run_check(project, "--base", "HEAD", "--format", "html")
        policy = project / "routes.yaml"
        policy.write_text("360M".join(part.replace("360M", "1.7B") for part in policy.read_text().split("1.7B")))
        return page, run_check(project, "--base", "HEAD", "--format", "markdown")


def capture_screenshots() -> None:
    html, markdown = render_example_reports()
    comment = github_flavored_markdown_to_html(markdown, Options.CMARK_OPT_UNSAFE)
    body = f"<main><header><b>github-actions</b> commented</header><article>{comment}</article></main>"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 920, "height": 100}, device_scale_factor=1.5)
        page.set_content(f"<!DOCTYPE html><style>{COMMENT_STYLE}</style>{body}")
        page.screenshot(path=DOCS / "images" / "comment.png", full_page=True)
        page = browser.new_page(viewport={"width": 1160, "height": 1300})
        page.set_content(html)
        page.screenshot(path=DOCS / "images" / "report.png")


if __name__ == "__main__":
    (DOCS / "findings.md").write_text(render_findings_page(), encoding="utf-8")
    if "--pictures" in sys.argv[1:]:
        capture_screenshots()
