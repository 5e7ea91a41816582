"""Test the invoice, fraud and RAG examples: their committed evidence, their READMEs and their programs."""

import json
import shutil
import subprocess

import pytest

from tests.support.docs import extract_code_blocks, run_shell
from tests.support.project import ROOT, UserProject
from tests.support.provider import MockProvider
from tests.support.runs import read_trials

DISTANT_DATE = "2090-01-01"
RAG_MODEL, RAG_CHALLENGER = "google/flan-t5-base", "HuggingFaceTB/SmolLM2-135M-Instruct"


def copy_example(tmp_path, name):
    return UserProject(shutil.copytree(ROOT / "examples" / name, tmp_path / "examples" / name))


def run_readme_commands(example, block_index):
    commands = extract_code_blocks(f"examples/{example.path.name}/README.md", "sh")[block_index]
    return run_shell(commands, example.path.parents[1])


def replace_text(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")


def get_slice(row, name):
    return next(each for each in row["slices"] if f"{each['group_by']}={each['value']}" == name)


def has_latin_ocr_data():
    return shutil.which("tesseract") and "Latin" in subprocess.check_output(["tesseract", "--list-langs"], text=True)


@pytest.mark.parametrize("name", ["invoice-extraction", "fraud-classifier"])
def test_readme_commands_pass_without_new_trials(tmp_path, name):
    example = copy_example(tmp_path, name)
    trial_files = sorted(example.path.glob("eval/trials/*/*.jsonl"))
    assert "Passed" in run_readme_commands(example, 0)
    assert "Passed" in run_readme_commands(example, 1)
    assert sorted(example.path.glob("eval/trials/*/*.jsonl")) == trial_files


def test_invoice_challenger_fails_only_the_french_slice(tmp_path):
    result = copy_example(tmp_path, "invoice-extraction").run_check("--as-of", DISTANT_DATE)
    challenger = result.get_row("tesseract/three-languages")
    assert result.exit_code == 0
    assert result.get_row("tesseract/latin-script")["passed"] == 70
    assert challenger["passed"] == 59
    assert challenger["reasons"] == ["slice_below_floor"]
    assert get_slice(challenger, "tags.language=fr")["successes"] == 7


@pytest.mark.parametrize(
    ("changes", "is_passing"),
    [({}, True), ({"tax": 2.01}, False), ({"items": []}, False), ({"tax": None}, False), ({"items": [{}]}, False)],
)
def test_invoice_rule_requires_amounts_that_add_up(tmp_path, changes, is_passing):
    example = copy_example(tmp_path, "invoice-extraction")
    gold = {"vendor": "V", "number": "1", "date": "2026-01-01", "total": 12}
    task = {"id": "new", "attachments": ["scans/en-00.png"], "gold": gold, "tags": {"language": "en"}}
    example.write("eval/invoices.jsonl", json.dumps(task))
    example.write("answer.json", gold | {"items": [{"amount": 10}], "tax": 2} | changes)
    shutil.rmtree(example.path / "eval/trials")
    example.run_gate("run", "--exec", "cat answer.json", "--allow-code", "--no-early-stop")
    assert example.run_check().get_row("tesseract/latin-script")["passed" if is_passing else "failed"] == 1


@pytest.mark.skipif(not has_latin_ocr_data(), reason="requires Tesseract with the data for the Latin script")
def test_invoice_app_reads_an_edited_scan(tmp_path):
    example = copy_example(tmp_path, "invoice-extraction")
    with (example.path / "eval/scans/de-01.png").open("ab") as stream:
        stream.write(b"\0")
    replace_text(example.path / "routes.yaml", "[tesseract/three-languages]", "[]")
    assert example.run_check().exit_code == 1
    run_readme_commands(example, 1)
    assert example.run_check().get_row("tesseract/latin-script")["passed"] == 70


def test_invoice_spec_sends_the_scans_to_a_vision_model(tmp_path):
    example = copy_example(tmp_path, "invoice-extraction")
    replace_text(example.path / "eval/regression/invoice-extraction.yaml", "runner: external\n", "")
    with MockProvider(lambda _: "{}") as provider:
        example.run_gate("run", "--model", "vendor/vision", "--max-calls", 1, env=provider.env)
    [request] = provider.requests
    assert "data:image/png;base64," in json.dumps(request.messages)


@pytest.mark.parametrize(
    ("model", "detected_count", "flagged_count", "reasons"),
    [
        ("balanced", 28, 38, []),
        ("high-precision", 15, 15, ["slice_below_floor"]),
        ("high-recall", 32, 122, ["below_floor", "slice_below_floor"]),
    ],
)
def test_fraud_recall_and_precision(tmp_path, model, detected_count, flagged_count, reasons):
    result = copy_example(tmp_path, "fraud-classifier").run_check("--as-of", DISTANT_DATE)
    row = result.get_row(f"naive-bayes/{model}")
    assert result.exit_code == 0
    assert row["reasons"] == reasons
    assert get_slice(row, "gold.label=fraud")["successes"] == detected_count
    assert get_slice(row, "precision.label=fraud")["cases"] == flagged_count


def test_fraud_app_classifies_a_new_payment(tmp_path):
    example = copy_example(tmp_path, "fraud-classifier")
    with (example.path / "eval/payments.csv").open("a") as stream:
        stream.write("new,900.00,yes,yes,yes,yes,fraud\n")
    run_readme_commands(example, 1)
    outputs = [trial.output.strip() for trial in read_trials(example, "payment-screening") if trial.case == "new"]
    assert outputs == ["fraud"] * 3


def test_rag_labels_block_the_lenient_judge(tmp_path):
    result = copy_example(tmp_path, "rag-answerer").run_check("--as-of", DISTANT_DATE)
    assert result.exit_code == 1
    assert result.get_codes() == ["judge_unreliable"]
    assert "fails 7 of 23" in result.get_findings()[0]["message"]
    assert result.get_row(RAG_MODEL)["passed"] == 56
    assert result.get_row(RAG_MODEL)["corrected_floor"] == pytest.approx(0.938, abs=0.001)
    assert result.get_row(RAG_CHALLENGER)["passed"] == 54


def test_rag_models_are_eligible_without_labels(tmp_path):
    example = copy_example(tmp_path, "rag-answerer")
    replace_text(example.path / "eval/regression/handbook-answers.yaml", "labels: ../labels.jsonl\n", "")
    result = example.run_check("--as-of", DISTANT_DATE)
    assert result.exit_code == 0
    assert result.get_row(RAG_CHALLENGER)["eligible"]
    assert "judge_uncalibrated" in result.get_codes("warning")


def test_rag_app_sends_the_retrieved_passage_to_the_model_and_both_rubrics(tmp_path):
    example = copy_example(tmp_path, "rag-answerer")
    with (example.path / "eval/questions.csv").open("a") as stream:
        stream.write("new,Are helmets free?,yes\n")
    commands = extract_code_blocks("examples/rag-answerer/README.md", "sh")[1]
    with MockProvider(lambda _: "Yes.") as answerer, MockProvider(lambda _: '{"score": 1}') as judge:
        commands = commands.replace("http://127.0.0.1:8080/v1", answerer.env["GATE_BASE_URL"])
        commands = commands.replace("http://127.0.0.1:8080/judge/v1", judge.env["GATE_BASE_URL"])
        run_shell(f"{commands.rstrip()} || test $? = 1", tmp_path)
    assert len(answerer.requests) == 2
    assert len(judge.requests) == 2  # the two models' equal answers are judged once by each rubric
    for request in [*answerer.requests, *judge.requests]:
        assert "Helmets are lent for free" in request.prompt
    assert example.run_check().get_row(RAG_MODEL)["passed"] == 57
