"""Report builders, and a parser for the HTML that GitHub renders from Markdown."""

from html.parser import HTMLParser

from cmarkgfm import Options, github_flavored_markdown_to_html
from hypothesis import strategies as st
from msgspec.structs import replace

from gate.core.report import FailingCase, Finding, ModelRow, ModeReport, Proposal, SliceRow
from gate.scoring.remedies import build_run_remedy

SPECIAL_TOKENS = [
    *"`|\\*_~[]()<>&!#@$:-+=.\"' \n\r\t\x00\x1b\x85\u2028\u202e\xa0é1a",
    *("```", "@octocat", "@org/team", "#12", "GH-12", "a/b#3", "&#64;octocat", "&lt;", "deadbeef1", "$x$", ":smile:"),
    *("https://example.com", "www.example.com", "me@example.com", "[a](b)", "![a](b)", "[^1]", "1. ", "    ", "---"),
    *("<b>", "<!--", "</details>", "</script>", "<img src=x>", "\n::error::x", " ::stop-commands::x", "##[error]x"),
]
adversarial_text = st.lists(st.sampled_from(SPECIAL_TOKENS), min_size=1, max_size=8).map("".join)


def build_row(model="acme/small", **overrides):
    counts = dict(cases=100, cases_attempted=100, trials=300, passed=285, failed=15, undecided=0, cases_needed=0)  # noqa: C408
    rates = dict.fromkeys(("pass_rate", "pass_at_k", "pass_hat_k", "mean_score"), 0.95)
    bounds = {"lower_bound": 0.888, "upper_bound": 0.978, "selection_bound": 0.888}
    usage = {"mean_cost_usd": 0.0004, "mean_latency_ms": 420.0, "monthly_cost_usd": None}
    reason = 'fieldAgreement: expected {"queue": "billing"}, got {"queue": "shipping"}'
    failing = [FailingCase(id=f"t{i}", passed=0, decided=3, label="wrong", reason=reason) for i in range(25)]
    defaults = ModelRow(
        model=model,
        source="spec",
        role="model",
        deciding=True,
        eligible=True,
        reasons=[],
        successes=95.0,
        successes_max=95.0,
        failing=failing,
        failing_cases=30,
        **counts | rates | bounds | usage,
    )
    return replace(defaults, **overrides)


def build_slice_row(value, successes=5.0):
    return SliceRow(
        group_by="tags.language", value=value, cases=20, successes=successes, lower_bound=0.11, minimum_quality=None
    )


def build_mode_report(name="triage", **overrides):
    defaults = ModeReport(
        mode=name,
        model="acme/small",
        minimum_quality=0.85,
        consistency_floor=0.8,
        k=3,
        billing="api",
        monthly_calls=None,
        proposal=Proposal("keep", "acme/small", "Keep acme/small."),
        models=[build_row(), build_row("acme/tiny", role="challenger"), build_row("acme/large", role="challenger")],
    )
    return replace(defaults, **overrides)


def build_finding(code="stale_evidence", mode="triage", **overrides):
    remedy = overrides.pop("remedy", build_run_remedy(("gate", "run", "--mode", mode)))
    return replace(Finding.create(code, "acme/small has no current evidence.", remedy, mode=mode), **overrides)


def get_case_ids(root):
    """Return the ids of the displayed cases in `root`, a page or a locator."""
    return root.locator("table[aria-label^=Cases] tbody th").evaluate_all(
        "cells => cells.map(cell => cell.firstChild.data)"
    )


class RenderedMarkdown(HTMLParser):
    """`visible_text` omits the contents of collapsed <details> elements."""

    def __init__(self, markdown):
        super().__init__()
        self.tags, self.links, self.code_blocks, self.tables = [], [], [], []
        self.text = self.text_outside_code = self.visible_text = ""
        self.open_tags = []
        self.feed(github_flavored_markdown_to_html(markdown, Options.CMARK_OPT_UNSAFE | Options.CMARK_OPT_FOOTNOTES))
        self.close()

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        if tag == "br":
            self.handle_data(" ")
            return
        self.open_tags.append(tag)
        if tag == "a":
            self.links.append(dict(attrs)["href"])
        elif tag == "pre":
            self.code_blocks.append("")
        elif tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("td", "th"):
            self.tables[-1][-1].append("")

    def handle_startendtag(self, tag, attrs):
        self.tags.append(tag)

    def handle_comment(self, data):
        self.tags.append("comment")

    def handle_endtag(self, tag):
        assert self.open_tags.pop() == tag

    def handle_data(self, data):
        if "pre" in self.open_tags:
            self.code_blocks[-1] += data
        data = data.replace("\xa0", " ")
        self.text += data
        self.text_outside_code += " " if "code" in self.open_tags else data
        if self.open_tags.count("details") <= self.open_tags.count("summary"):
            self.visible_text += data
        if {"td", "th"} & set(self.open_tags):
            self.tables[-1][-1][-1] += data
