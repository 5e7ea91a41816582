"""Follow the concepts page and each guide in an empty directory, and compare the output that they show."""

import base64
import csv
import json
import os
import re
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from tests.support.guides import follow_steps
from tests.support.project import GATE, ROOT
from tests.support.provider import MockProvider, build_tool_calls

EXAMPLES = ROOT / "examples"
KEY_HEADING = re.compile(r"^## .*\(needs a key\)$", re.MULTILINE)


def read_csv(path):
    return list(csv.DictReader((EXAMPLES / path).read_text(encoding="utf-8").splitlines()))


def read_json_lines(path):
    return [json.loads(line) for line in (EXAMPLES / path).read_text(encoding="utf-8").splitlines()]


def build_ticket_model():
    """Return a script that answers every ticket correctly, except t040 until the prompt mentions slow pages."""
    rows = {f"Ticket: {row['ticket']}": row for row in read_csv("ticket-routing/eval/tickets.csv")}

    def classify_ticket(request):
        row = rows[request.prompt]
        is_wrong = row["id"] == "t040" and "slow pages" not in request.messages[0]["content"]
        return "billing" if is_wrong else row["gold.queue"]

    return classify_ticket


def build_vision_model():
    """Return a script that answers with the gold of the attached scan."""
    gold_by_scan = {
        (EXAMPLES / "invoice-extraction/eval" / task["attachments"][0]).read_bytes(): task["gold"]
        for task in read_json_lines("invoice-extraction/eval/invoices.jsonl")
    }

    def extract_invoice(request):
        gold = gold_by_scan[base64.b64decode(request.prompt[-1]["image_url"]["url"].partition(",")[2])]
        return json.dumps(gold | {"items": [{"amount": gold["total"]}], "tax": 0})

    return extract_invoice


def build_judge_model():
    """Return a script that scores each answer as its label does."""
    questions = {row["id"]: row["input"] for row in read_csv("rag-answerer/eval/questions.csv")}
    scores = {
        (questions[label["task"]], label["output"].strip()): int(label["verdict"] == "pass")
        for label in read_json_lines("rag-answerer/eval/labels.jsonl")
    }

    def score_answer(request):
        judged, _ = json.JSONDecoder().raw_decode(request.prompt, request.prompt.index("{"))
        return json.dumps({"score": scores[judged["task"], judged["answer"].strip()]})

    return score_answer


def build_agent_model():
    """Return a script that makes the careful agent's recorded calls, and echoes a question that has no tools."""
    prompts = {task["id"]: task["vars"]["prompt"] for task in read_json_lines("support-agent/eval/requests.jsonl")}
    recordings = {
        prompts[recording["task"]]: recording
        for recording in read_json_lines("support-agent/eval/recordings/careful-agent.jsonl")
    }

    def answer_request(request):
        if "tools" not in request.body:
            return request.prompt.partition(": ")[2]
        recording = recordings[request.prompt]
        result_count = sum(message["role"] == "tool" for message in request.messages)
        calls = recording["trajectory"][result_count:]
        return build_tool_calls((calls[0]["name"], calls[0]["args"])) if calls else recording["output"]

    return answer_request


def build_language_model():
    languages = {row["prompt"]: row["gold.language"] for row in read_csv("router/eval/messages.csv")}
    languages["Wo ist meine Bestellung?"] = "de"
    return lambda request: languages[request.prompt]


MODEL_BUILDERS = {
    "classifier": build_ticket_model,
    "extraction": build_vision_model,
    "rag": build_judge_model,
    "agent": build_agent_model,
    "production": build_language_model,
}
GUIDES = sorted(page.stem for page in ROOT.glob("docs/guides/*.md") if page.stem != "README")


def split_at_first_key_step(page):
    """Return the Markdown of `page` before and after the first heading of a step that needs a key."""
    return KEY_HEADING.split((ROOT / "docs" / page).read_text(encoding="utf-8"), maxsplit=1)


@pytest.fixture(autouse=True)
def _enter_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EXAMPLES", str(EXAMPLES))
    monkeypatch.setenv("PATH", str(Path(GATE).parent), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "*")
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Reader")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "reader@example.com")


@pytest.mark.parametrize("guide", GUIDES)
def test_guide_gives_the_output_that_it_shows(monkeypatch, guide):
    steps_without_key, steps_with_key = split_at_first_key_step(f"guides/{guide}.md")
    follow_steps(steps_without_key)
    with MockProvider(MODEL_BUILDERS[guide]()) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        follow_steps(steps_with_key)
    assert provider.requests


@pytest.mark.parametrize("page", ["concepts.md", *(f"guides/{guide}.md" for guide in GUIDES)])
def test_steps_without_a_key_work_in_five_years(monkeypatch, page):
    class FutureDatetime(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(days=5 * 365)

    monkeypatch.setattr("gate.core.trial.datetime", FutureDatetime)
    follow_steps(split_at_first_key_step(page)[0])
