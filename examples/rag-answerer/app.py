"""Answer a question from the handbook. Reads one request from stdin, and writes a recording to stdout."""

import json
import os
import re
import sys
from math import log
from pathlib import Path

import requests

PASSAGES = json.loads(Path(__file__).with_name("handbook.json").read_text(encoding="utf-8"))
PROMPT = "Answer the question briefly, using only the passage.\n\nPassage: {passage}\n\nQuestion: {question}"


def extract_stems(text: str) -> set[str]:
    return {word.removesuffix("s")[:5] for word in re.findall(r"[a-z]{3,}", text.lower())}


def retrieve_passage(question: str) -> str:
    """Return the passage whose stems in common with `question` have the highest inverse document frequency."""
    index = {passage: extract_stems(passage) for passage in PASSAGES}

    def compute_score(passage: str) -> float:
        shared_stems = sorted(extract_stems(question) & index[passage])
        return sum(log(len(index) / sum(stem in stems for stems in index.values())) for stem in shared_stems)

    return max(PASSAGES, key=compute_score)


def answer_question(question: str, model: str) -> dict:
    passage = retrieve_passage(question)
    messages = [{"role": "user", "content": PROMPT.format(passage=passage, question=question)}]
    response = requests.post(
        f"{os.environ['ANSWER_BASE_URL']}/chat/completions",
        json={"model": model, "messages": messages, "temperature": 0, "max_tokens": 40},
        timeout=100,
    )
    response.raise_for_status()
    # The judges read `context`, so they see what the model saw.
    return {"output": response.json()["choices"][0]["message"]["content"], "context": [passage]}


if __name__ == "__main__":
    request = json.load(sys.stdin)
    json.dump(answer_question(request["vars"]["prompt"], request["model"]), sys.stdout)
