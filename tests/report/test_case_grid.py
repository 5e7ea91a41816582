"""The HTML page's grids of cases, in Chromium."""

import json
import re
import shlex

import pytest
from playwright.sync_api import expect

from gate.report.previews import shorten_name
from tests.report.scenarios import LONG_MODELS, create_agent_change, create_classifier
from tests.report.support import get_case_ids
from tests.support.project import CORRECT, MODE, WRONG, UserProject, build_tasks

FAILING_IDS = ["t9", "t4", "t5", "t3", "t6", "t7"]
PHONE = {"width": 390, "height": 800}


@pytest.fixture(scope="module")
def agent_project(tmp_path_factory):
    return create_agent_change(UserProject(tmp_path_factory.mktemp("agent")))


@pytest.fixture
def page(agent_project, open_report):
    return open_report(agent_project, "--base", "HEAD~1")


@pytest.fixture
def grid(page):
    return page.locator(".cases").first


def find_select(grid, name):
    return grid.get_by_role("combobox", name=re.compile(f"^{name}"))


@pytest.mark.parametrize("link_name", ["forbidden_tool", MODE, "Show 1 case"])
def test_back_restores_the_controls_and_their_rows(page, grid, link_name):
    other_url = page.url.replace("/report.html", "/other/report.html")
    page.route(other_url, lambda route: route.fulfill(body="Documentation"))
    page.get_by_role("link", name="forbidden_tool").evaluate("(link, url) => link.href = url", other_url)
    find_select(grid, "Show").select_option("failing")
    find_select(grid, "Model").select_option(index=2)
    report_url = page.url
    page.get_by_role("link", name=link_name, exact=True).first.click()
    page.wait_for_url(lambda url: url != report_url)
    page.go_back()
    expect(grid.get_by_role("status")).to_have_text("1 to 3 of 3")
    expect(find_select(grid, "Show")).to_have_value("failing")
    expect(find_select(grid, "Model")).to_have_value("1")
    assert get_case_ids(grid) == ["t4", "t3", "t6"]


def test_differing_filter_compares_the_two_chosen_models(page, grid):
    find_select(grid, "Show").select_option("differing")
    assert get_case_ids(grid) == ["t9", "t4", "t5", "t6", "t7"]
    find_select(grid, "Model").select_option(index=2)
    expect(find_select(grid, "Compare with")).to_have_value("0")
    assert get_case_ids(grid) == ["t9", "t5", "t6"]
    find_select(grid, "Compare with").select_option(index=3)
    assert get_case_ids(grid) == ["t4", "t6", "t7"]
    expect(grid.get_by_role("columnheader", name="bf16")).to_have_count(0)
    grid.get_by_role("button", name="t4, ").first.press("Enter")
    articles = page.get_by_role("dialog").get_by_role("article")
    expect(articles).to_contain_text([f"{LONG_MODELS[1]} (challenger): 0/3", f"{LONG_MODELS[2]} (challenger): 3/3"])
    expect(articles).to_contain_text(['{"queue": "other", "why"', CORRECT])


def test_forbidden_call_is_found_and_looks_unlike_a_failure(page, grid):
    cells = [grid.get_by_role("button", name=f"{case_id}, ").first for case_id in ("t9", "t4")]
    assert len({cell.evaluate("node => getComputedStyle(node).backgroundColor") for cell in cells}) == 2
    expect(cells[0]).to_have_text("forbidden 2/3")
    grid.get_by_role("searchbox").fill("forbidden")
    assert get_case_ids(grid) == ["t9"]
    cells[0].click()
    expect(page.locator(".trial-summary").first.locator("pre")).to_have_text(
        ["I will look it up.", 'find({"order": "t9"})', '{"status": "late"}', "wipe({})", "ok", CORRECT]
    )


def test_failures_sort_before_unmeasured_cases(grid):
    assert get_case_ids(grid)[:8] == [*FAILING_IDS, "t0", "t1"]


def test_blocker_links_to_its_mode_and_its_cases(page, grid):
    blocker = page.locator(".finding.blocker", has_text="forbidden_tool")
    blocker.get_by_role("link", name=MODE).press("Enter")
    expect(page.get_by_role("heading", name=MODE)).to_be_in_viewport()
    blocker.get_by_role("link", name="Show 1 case").press("Enter")
    expect(grid.get_by_role("heading")).to_be_focused()
    expect(grid.get_by_role("heading")).to_be_in_viewport()
    assert get_case_ids(grid) == ["t9"]


def test_slice_blocker_links_to_the_failing_cases_of_its_slice(project, open_report):
    page = open_report(create_classifier(project, [30, 299], slices=[{"group_by": "tags.language"}]))
    page.locator(".blocker", has_text="language=de").get_by_role("link", name="Show 1 case").click()
    assert get_case_ids(page) == ["t299"]


def test_newly_failing_filter_needs_a_base(grid, agent_project, open_report):
    find_select(grid, "Show").select_option(label="newly failing")
    assert get_case_ids(grid) == ["t9", "t4", "t5"]
    expect(open_report(agent_project).get_by_role("option", name="newly failing")).to_have_count(0)


def test_bounds_verdicts_and_every_model_fit_a_phone(page):
    page.set_viewport_size(PHONE)
    nodes = page.locator(".models td, .cases td button, .cases .model, .controls select")
    assert max(nodes.evaluate_all("nodes => nodes.map(node => node.getBoundingClientRect().right)")) <= PHONE["width"]
    expect(page.locator(".models td", has_text="85.5% ≥ 85%")).to_be_visible()
    expect(page.locator(".models td", has_text="no: forbidden_tool")).to_be_visible()


def test_model_select_shows_the_part_of_each_name_that_differs(page, grid):
    page.set_viewport_size(PHONE)
    select = find_select(grid, "Model")
    expect(select.get_by_role("option")).to_contain_text(["any", "bf16 (current)", "fp8 (chall", "int4 (chall"])
    width = select.bounding_box()["width"]
    select.evaluate("node => Object.assign(node.style, {maxWidth: 'none', flex: 'none'})")
    assert select.bounding_box()["width"] == width


@pytest.mark.parametrize(
    "template",
    ["{}/large-instruct-70b-2026-11-20-preview", "vendor/large-{}-instruct-2026-11-20-preview-fp8", "x" * 50 + "{}"],
)
def test_short_names_stay_distinct(template):
    names = [template.format(part) for part in ("8b", "70b", "405b")] + ["acme/old"]
    short_names = [shorten_name(name, names) for name in names]
    assert len(set(short_names)) == 4
    assert max(map(len, short_names)) <= 29
    assert short_names[-1] == "acme/old"


def test_input_column_omits_a_long_template(grid):
    expect(grid.locator("td.input").first).to_have_text("Order 9 was charged twice")


def test_input_column_omits_the_text_that_all_inputs_share(project, open_report):
    tasks = [
        task | {"vars": {"prompt": f"{'Rule. ' * 99}ticket-{task['id']} {'End. ' * 99}"}} for task in build_tasks(2)
    ]
    page = open_report(project.write_policy().write_spec(tasks=tasks).store_trials())
    expect(page.locator("td.input")).to_have_text(["…ticket-t0…", "…ticket-t1…"])


def test_import_has_its_own_grid_and_no_empty_column(page, grid):
    assert grid.get_by_role("columnheader").count() == 2 + len(LONG_MODELS)
    imported = page.locator(".cases", has_text="Cases from rows:results")
    expect(imported.get_by_role("columnheader")).to_contain_text(["Case", LONG_MODELS[0], "acme/old"])
    assert imported.locator("td").count() == imported.locator("td button").count() == 10


def test_close_stays_in_view_in_a_long_dialog(page, grid):
    page.set_viewport_size(PHONE)
    grid.get_by_role("button", name="t4, ").first.press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.press("End")
    expect(page.get_by_role("dialog").get_by_text("In full")).not_to_be_in_viewport()
    expect(page.get_by_role("button", name="Close")).to_be_in_viewport(ratio=1)


def test_small_page_omits_nothing(page):
    expect(page.locator(".omitted")).to_have_count(0)


def test_large_page_keeps_failures_and_newest_trials_and_says_what_it_omits(project, open_report):
    def store_answers(age, **arguments):
        def get_answer(task_id, repeat):
            # Each "<" takes six bytes in the page.
            fields = {"start": f"age {age}, repeat {repeat}", "text": "<" * 5000, "end": "last"}
            return json.dumps(json.loads(WRONG if (task_id, age) == ("it's last", 9) else CORRECT) | fields)

        project.store_trials(age=age, answer=get_answer, **arguments)

    tasks = build_tasks(200)
    tasks[-1]["id"] = "it's last"
    project.write_policy().write_spec(tasks=tasks)
    store_answers(9)
    store_answers(0)
    page = open_report(project)
    assert (project.path / "report.html").stat().st_size < 9_000_000
    omitted_count = int(re.search(r"details of (\d+) of 1,200 trials", page.locator(".omitted").inner_text())[1])
    assert omitted_count == 1200 - page.locator(".cases script").text_content().count('"verdict"')
    page.get_by_role("button", name="it's last").click()
    dialog = page.get_by_role("dialog")
    expect(dialog.locator(".trial-summary.fail")).to_have_count(3)
    expect(dialog.locator(".trial-summary pre").first).to_have_text(
        re.compile(r'age 9.*…\[1,\d{3} chars omitted\]….*"last"}')
    )
    command = shlex.split(dialog.locator("code").inner_text())
    assert project.run_gate(*command[1:]).stdout.count("<" * 5000) == 6
    page.keyboard.press("Escape")
    page.get_by_role("searchbox").fill("t198")
    page.get_by_role("button", name="t198").click()
    expect(dialog.locator(".omitted")).to_have_text("This page omits 5 trials.")
    expect(dialog.locator(".trial-summary")).to_contain_text("age 0, repeat 2")


def test_page_omits_passing_cases_beyond_its_limit(project, open_report, monkeypatch):
    monkeypatch.setattr("gate.report.case_grid._MAX_ROW_BYTES", 1000)
    page = open_report(project.write_policy().write_spec(40).store_trials(wrong=["t39"]))
    case_ids = get_case_ids(page)
    assert case_ids[0] == "t39"
    expect(page.locator(".omitted")).to_contain_text(f"omits {40 - len(case_ids)} cases")
