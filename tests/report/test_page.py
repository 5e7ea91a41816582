import random
import re

import pytest
from playwright.sync_api import expect

from gate.core.codes import CODES, DOCS_URL
from gate.core.trial import ToolCall
from gate.report.formatting import build_docs_url
from tests.report.scenarios import (
    LONG_MODELS,
    build_labelled_tasks,
    create_agent_change,
    create_classifier,
    create_judged_mode,
)
from tests.report.support import get_case_ids
from tests.support.evidence import build_ids
from tests.support.project import CORRECT, MODE, ROOT, WRONG, get_day

INJECTED_MARKUP = '</script><img src="x" onerror="document.title=1"><!-- ##[error]x'


def get_center(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_charts_position_each_model_relative_to_floor(project, open_report):
    project.write_policy(challengers=["acme/tiny", "acme/new"]).write_spec(40)
    project.store_trials(age=30, only=[f"t{i}" for i in range(10)], cost_usd=0.002).store_trials(cost_usd=0.002)
    page = open_report(project.store_trials("acme/tiny", wrong=["t1", "t2", "t3", "t4"], cost_usd=0.0005))
    expect(page.get_by_role("heading", level=1)).to_contain_text("Passed")
    floor_x = get_center(page.locator(".intervals .floor").first)[0]
    passing_box, failing_box = (interval.bounding_box() for interval in page.locator(".interval").all())
    assert failing_box["x"] < floor_x < passing_box["x"]
    expect(page.locator(".intervals")).to_contain_text("no current evidence")
    cost_plot = page.get_by_role("img", name="Cost per call against quality")
    (expensive_x, expensive_y), (cheap_x, cheap_y) = map(get_center, cost_plot.locator(".marker").all())
    assert cheap_x < expensive_x
    assert expensive_y < get_center(cost_plot.locator(".floor"))[1] < cheap_y
    history = page.get_by_role("img", name="The lower bound over time").locator(".series-0 title").all_text_contents()
    assert history == [f"acme/small: 72.2% on {get_day(-30)}", f"acme/small: 91.2% on {get_day()}"]


@pytest.mark.parametrize("seed", range(2))
def test_history_has_the_bound_that_a_check_gave_on_each_day(project, open_report, seed):
    rng, ages = random.Random(seed), (20, 9, 4, 0)
    project.write_policy().write_spec(20)
    for age in ages:
        ids = rng.sample(build_ids(20), 12)
        project.store_trials(age=age, only=ids, answer=lambda *_: rng.choice([CORRECT, WRONG, {"fault": "crashed"}]))
    bounds = {day: project.run_check("--as-of", day).get_row()["lower_bound"] for day in (get_day(-a) for a in ages)}
    titles = open_report(project).get_by_role("img", name="The lower bound over time").locator("title")
    assert titles.all_text_contents() == [f"acme/small: {bound:.1%} on {day}" for day, bound in bounds.items()]


def test_finding_links_name_headings_in_the_docs(project, open_report):
    page = open_report(project.write_policy().write_spec(5).store_trials(wrong=["t1"]))
    urls = page.locator(".finding a[href^=http]").evaluate_all("nodes => nodes.map(node => node.href)")
    assert urls
    assert set(urls) <= {*map(build_docs_url, CODES)}
    for code in CODES:
        file_name, anchor = build_docs_url(code).removeprefix(f"{DOCS_URL}/").split("#")
        headings = re.findall(r"^#+ (.+)", (ROOT / "docs" / file_name).read_text(encoding="utf-8"), re.MULTILINE)
        assert [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings].count(anchor) == 1


def test_grid_filters_cases_and_opens_trial_details_by_keyboard(project, open_report):
    def build_answer(case, repeat):
        markup_answer = {"output": INJECTED_MARKUP, "trajectory": (ToolCall("refund", {"order": INJECTED_MARKUP}),)}
        return markup_answer if (case, repeat) == ("t7", 1) else CORRECT

    project.write_policy(challengers=["acme/tiny"]).write_spec(30).store_trials(answer=build_answer).store_trials(
        "acme/tiny", wrong=["t3"]
    )
    page = open_report(project)
    assert get_case_ids(page)[:3] == ["t7", "t3", "t0"]
    page.get_by_label("Show").select_option("failing")
    assert get_case_ids(page) == ["t7", "t3"]
    page.get_by_role("combobox", name="Model").select_option(label="acme/tiny (challenger)")
    assert get_case_ids(page) == ["t3"]
    page.get_by_label("Search").fill("REFUND")
    expect(page.get_by_role("status")).to_have_text("No case matches")
    page.get_by_label("Show").select_option("all")
    page.get_by_role("button", name="t7, acme/small (current): mixed, 2/3").press("Enter")
    block_texts = page.get_by_role("dialog").locator("pre").all_inner_texts()
    assert block_texts[:2] == ["ticket 7", CORRECT]
    assert block_texts[3] == INJECTED_MARKUP
    assert block_texts[2].startswith('refund({"order": "</script>')
    assert page.locator("img").count() == 0
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="t7, acme/small")).to_be_focused()


def test_names_and_messages_are_escaped(project, open_report):
    page = open_report(project.write_policy(model=INJECTED_MARKUP.partition(" ##")[0]).write_spec())
    expect(page.locator(".finding.blocker")).to_contain_text('</script><img src="x"')
    assert page.locator("img").count() == 0
    assert "##[" not in project.write_policy(model=INJECTED_MARKUP).run_gate("check", "--format", "html").stdout


def test_import_without_case_ids_shows_pass_count_range(project, open_report):
    project.write_policy().run_gate(
        "import", ROOT / "tests/samples/ori/03-bakeoff-mixed/history.jsonl", "--mode", MODE, "--record"
    )
    expect(open_report(project).locator(".cases td button").first).to_have_text(re.compile(r"\d+ to \d+/\d+"))


def compute_luminance(color):
    channels = (int(value) / 255 for value in re.findall(r"\d+", color)[:3])
    linear = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
    return sum(weight * c for weight, c in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


GET_COLORS_SCRIPT = """nodes => nodes.filter(node => node.checkVisibility()).map(node => {
    let ancestor = node;
    while (getComputedStyle(ancestor).backgroundColor === "rgba(0, 0, 0, 0)") ancestor = ancestor.parentElement;
    return [getComputedStyle(node).color, getComputedStyle(ancestor).backgroundColor];
})"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_page_meets_contrast_ratio_and_fits_mobile_viewport(project, open_report, scheme):
    create_agent_change(project).store_trials(LONG_MODELS[1], only=["t8"], wrong=["t8"], k=1)
    page = open_report(project, "--base", "HEAD~1")
    page.emulate_media(color_scheme=scheme)
    pairs = [tuple(map(compute_luminance, pair)) for pair in page.locator("main *").evaluate_all(GET_COLORS_SCRIPT)]
    assert min((max(pair) + 0.05) / (min(pair) + 0.05) for pair in pairs) >= 4.5
    inverted_count = sum((foreground > background) != (scheme == "dark") for foreground, background in pairs)
    assert inverted_count == page.locator("button.forbidden").count() == 1
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def get_table_cells(page, name):
    rows = page.get_by_role("region", name=name).locator("tr").all()
    return [row.locator("th, td").all_text_contents() for row in rows]


@pytest.mark.parametrize("width", [1280, 390])
def test_page_shows_breakdown_and_filters_cases_to_a_slice(project, open_report, width):
    page = open_report(create_classifier(project, wrong=[0, *range(290, 300)]))
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert get_table_cells(page, "Slices:")[1] == ["tags.language=de", "20", "50.0%", "29.9%", "weak_slice"]
    assert get_table_cells(page, "Confusion matrix of gold.label")[1:] == [
        ["fraud", "57", "3", "0"],
        ["legit", "30", "810", "0"],
    ]
    assert get_table_cells(page, "Graders")[1] == ["fieldAgreement", "96.3%", "867", "33", "0"]
    page.get_by_label("Search").fill("no such case")
    page.get_by_role("button", name="tags.language=de").press("Enter")
    expect(page.get_by_role("combobox", name="Slice")).to_be_in_viewport()
    assert get_case_ids(page) == [f"t{i}" for i in (*range(290, 300), *range(280, 290))]
    page.get_by_role("combobox", name="Slice").select_option(label="gold.label=fraud")
    page.get_by_label("Show").select_option("failing")
    assert get_case_ids(page) == ["t0"]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_breakdown_keeps_values_as_text_and_meets_contrast_ratio(project, open_report, scheme):
    tasks = build_labelled_tasks([INJECTED_MARKUP, "x" * 500] * 15)
    tasks = [task | {"tags": {INJECTED_MARKUP: task["gold"]["queue"]}} for task in tasks]
    page = open_report(project.write_policy().write_spec(tasks=tasks).store_trials())
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.locator(".slices button").first.click()
    expect(page.get_by_role("status")).to_have_text("1 to 15 of 15")
    expect(page.locator(".matrix")).to_contain_text('</script><img src="x')
    assert page.locator("img").count() == 0
    colors = page.locator(".breakdown *").evaluate_all(GET_COLORS_SCRIPT)
    pairs = [tuple(map(compute_luminance, pair)) for pair in colors]
    assert min((max(pair) + 0.05) / (min(pair) + 0.05) for pair in pairs) >= 4.5


def test_slice_filter_is_hidden_without_slices(project, open_report):
    page = open_report(project.write_policy().write_spec().store_trials())
    expect(page.locator("select[name=slice]")).to_be_hidden()


def test_chart_draws_the_corrected_floor(project, open_report):
    page = open_report(create_judged_mode(project, wrong_count=25, missed_count=15, detected_count=35))
    assert page.locator(".interval").bounding_box()["x"] < get_center(page.locator(".intervals .floor"))[0]
    expect(page.locator(".judge")).to_contain_text("70.0% (95% interval 56.2% to 80.9%)")


def test_uncalibrated_judge_is_visible_without_expanding(project, open_report):
    page = open_report(create_judged_mode(project, wrong_count=9))
    expect(page.get_by_role("link", name="judge_uncalibrated")).to_be_visible()


def test_grid_paginates_10000_cases(project, open_report):
    size_of_1000_cases = len(
        project.write_policy().write_spec(1000, k=1).store_trials(k=1).run_gate("check", "--format", "html").stdout
    )
    page = open_report(project.write_spec(10_000, k=1).store_trials(k=1, wrong=["t9999"]))
    assert (project.path / "report.html").stat().st_size < 10 * size_of_1000_cases
    assert get_case_ids(page)[0] == "t9999"
    assert page.locator("*").count() < 1000
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_role("status")).to_have_text("51 to 100 of 10,000")
    page.get_by_label("Search").fill("ticket 4321")
    assert get_case_ids(page) == ["t4321"]
