"""Templates in requests and in graders."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gate.core.templates import canonicalize_system_template, render_template
from tests.config.test_loading import read_check_error
from tests.graders.test_graders import build_grader, get_verdict
from tests.support.project import MODE

VARIABLES = {"prompt": "Who?", "rival": "C++ Inc.", "customer": {"name": "Ann", "orders": [88]}, "cell": "88"}
TEXT_SETTINGS = {"k": 1, "output_format": "text"}


def write_spec(project, task=None, **settings):
    tasks = [{"id": "t", "vars": VARIABLES, "gold": {"queue": "billing"}, **(task or {})}]
    return project.write_policy(minimum_quality=0.1).write_spec(tasks=tasks, **TEXT_SETTINGS, **settings)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("Greet {{customer.name}} about {{ customer.orders.0 }}", "Greet Ann about 88"),
        (r"Leave \{{name}}, \{{ x | f }} and \{% raw %}", "Leave {{name}}, {{ x | f }} and {% raw %}"),
        (r"C:\\{{cell}}", r"C:\88"),
        ('Reply {{"a": {{cell}}, "b": {{"c": 1}}}} or {{}}', 'Reply {{"a": 88, "b": {{"c": 1}}}} or {{}}'),
        ('Reply {{\n  "a": "x"\n}}', 'Reply {{\n  "a": "x"\n}}'),
        ('{"a":{"b":{{cell}}}} {{{cell}}: 1} { {{cell}} }', '{"a":{"b":88}} {88: 1} { 88 }'),
        (r"\{{{cell}}}", "{{{cell}}}"),
        (r"\boxed{{{cell}}} {single} \frac{{a}+b}{c}", r"\boxed{88} {single} \frac{{a}+b}{c}"),
    ],
)
def test_every_message_is_rendered(project, run, provider, template, expected):
    turns = [{"role": "user", "content": template}, {"role": "assistant", "content": [{"text": template}]}]
    write_spec(project, system=template, messages=turns, input_template=f"{template} {{{{prompt}}}}")
    run()
    contents = [message["content"] for message in provider.requests[0].messages]
    assert contents == [expected, expected, [{"text": expected}], f"{expected} Who?"]


@pytest.mark.parametrize(
    "template",
    [
        "{{ a | upper }}",
        "{{#if a}}",
        "{{a[0]}}",
        "{{ a|default({}) }}",
        "{% if a %}",
        "{# a #}",
        "Dear {{name}, hi",
        "{{{cell}}}",
        '{"a": {{{ cell }}}}',
        r"\b{{{cell}}}\b",
    ],
)
@pytest.mark.parametrize("key", ["system", "prompt_file", "input_template", "messages", "graders", "task"])
def test_unsupported_syntax_is_a_spec_error(project, key, template):
    project.write("eval/prompt.txt", template)
    values = {
        "prompt_file": "../prompt.txt",
        "messages": [{"role": "user", "content": template}],
        "graders": [build_grader("llmJudge", model="j", rubric=template)],
        "task": {"graders": [build_grader("toolCalled", tools=[{"name": "f", "args": {"a": [template]}}])]},
    }
    assert "unsupported template syntax" in read_check_error(write_spec(project, **{key: values.get(key, template)}))


def test_base_with_unsupported_syntax_is_compared_with_its_escaped_form(project):
    write_spec(project, system=r"Keep \{{ a | f }}").store_trials()
    base = write_spec(project, system="Keep {{ a | f }}").commit()
    write_spec(project, system=r"Keep \{{ a | f }}").commit()
    assert project.run_check("--base", base).get_codes() == []


def test_editing_a_few_shot_variable_makes_trials_stale(project):
    turns = [{"role": "user", "content": "{{rival}}"}]
    assert write_spec(project, messages=turns).store_trials().run_check().get_codes() == []
    write_spec(project, {"vars": VARIABLES | {"rival": "Globex"}}, messages=turns)
    assert project.run_check().get_codes() == ["stale_evidence"]


@pytest.mark.parametrize("key", ["system", "messages"])
def test_escaping_a_placeholder_makes_trials_stale(project, key):
    def write_template(template):
        turns = [{"role": "user", "content": template}]
        return write_spec(project, **{key: turns if key == "messages" else template})

    write_template("{{cell}} {{cell}}").store_trials()
    assert write_template(r"{{cell}} \{{cell}}").run_check().get_codes() == ["stale_evidence"]


TEMPLATES = st.lists(st.sampled_from(["{{a}}", "{{", "}}", "{", "\\", "a", "{%", "%}"]), max_size=5).map("".join)


@given(st.lists(TEMPLATES, max_size=30))
def test_templates_with_one_canonical_form_render_equally(templates):
    rendered_by_form = {}
    for template in templates:
        rendered = render_template(template, {"a": "1", "aa": "2", "aaa": "3"})
        assert rendered_by_form.setdefault(canonicalize_system_template(template), rendered) == rendered


def build_call(**args):
    return {"output": "Done.", "trajectory": [{"name": "refund", "args": args}]}


def build_tool_grader(kind, **args):
    return build_grader(kind, **{"sequence" if kind == "toolSequence" else "tools": [{"name": "refund", "args": args}]})


@pytest.mark.parametrize(
    ("grader", "passing", "failing"),
    [
        (build_grader("mustNotContain", substrings="{{rival}}"), "Try us.", "Try c++ inc."),
        (build_grader("mustNotContain", substrings=[r"\{{rival}}", "{{"]), "C++ Inc.", "Dear {{rival}}"),
        (build_grader("mentions", substrings="to {{gold.queue}}"), "Go to billing", "Go to {{gold.queue}}"),
        (build_grader("mentions", substrings="{{customer.orders}}"), "Order 88", "Order 89"),
        (build_grader("regexMatch", pattern="^{{rival}}$"), "C++ Inc.", "CC Inc!"),
        (build_grader("regexMatch", pattern=r"^\{{2}{{cell}}?$"), "{{", "{{8"),
        (build_tool_grader("toolCalled", id="{{customer.orders.0}}"), build_call(id=88), build_call(id=89)),
        (build_tool_grader("toolSequence", to="#{{cell}}"), build_call(to="#88"), build_call(to="#{{cell}}")),
        (build_tool_grader("toolNotCalled", id="{{cell}}"), build_call(id=89), build_call(id=88)),
        (
            build_tool_grader("toolNotCalled", items=[{"id": "{{cell}}"}]),
            build_call(items=[{"id": 1}]),
            build_call(items=[{"id": 1}, {"id": 88}]),
        ),
    ],
)
def test_grader_is_rendered_for_the_task(project, grader, passing, failing):
    def grade_recording(recording):
        task = recording if isinstance(recording, dict) else {"output": recording}
        return get_verdict(write_spec(project, task, graders=[grader]).run_check())

    assert grade_recording(passing) == "pass"
    assert grade_recording(failing) in ("wrong", "forbidden_tool")


@pytest.mark.parametrize(
    ("template", "gold", "message"),
    [
        ("{{rivall}}", "x", "no 'rivall' for the placeholder"),
        ("{{gold}}", " ", "nothing would be checked"),
        ("{{gold}}", [], "nothing would be checked"),
        ("{{gold.a}}", {"a": None}, "nothing would be checked"),
        ("{{gold}}", {"a": "x"}, "not text or a number"),
        ("to {{gold}}", ["x"], "not text or a number"),
    ],
)
@pytest.mark.parametrize(("kind", "option"), [("mustNotContain", "substrings"), ("regexMatch", "pattern")])
def test_unusable_placeholder_value_is_a_spec_error(project, kind, option, template, gold, message):
    write_spec(project, {"gold": gold}, graders=[build_grader(kind, **{option: template})])
    assert message in read_check_error(project)


def test_grader_variable_matches_a_table_header(project):
    project.write("eval/cases.csv", "id,Input,Rival Name\nt,Who?,Globex\n")
    graders = [build_grader("mustNotContain", substrings="{{rival_name}}")]
    project.write_policy().write_spec(tasks="../cases.csv", graders=graders, **TEXT_SETTINGS)
    assert get_verdict(project.store_trials(answer=lambda *_: "Globex").run_check()) == "wrong"


def test_rewriting_a_grader_variable_of_a_failing_task_weakens_the_gate(project):
    graders = [build_grader("mustNotContain", substrings="{{rival}}")]
    base = write_spec(project, graders=graders).store_trials(answer=lambda *_: "C++ Inc.").commit()
    write_spec(project, {"vars": VARIABLES | {"rival": "Globex"}}, graders=graders).commit()
    assert project.run_check("--base", base).get_codes() == ["gate_weakened"]


def test_ori_eval_asserts_the_rendered_values(project):
    graders = [
        build_grader("mentions", substrings="{{rival}}"),
        build_tool_grader("toolCalled", to="{{customer.name}}"),
        build_tool_grader("toolCalled", id="{{cell}}"),
    ]
    source = write_spec(project, graders=graders).run_gate("ori", "emit", "--mode", MODE).stdout
    assert 'run.toMention("C++ Inc.");' in source
    assert 'toBeCalledWith({"to": "Ann"})' in source
    assert source.count("toBeCalledWith(") == 1
