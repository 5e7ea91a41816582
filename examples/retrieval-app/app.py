"""Find the help article that answers a question. Reads one request from stdin, and writes a recording to stdout."""

import json
import re
import sys
from math import log
from pathlib import Path

ARTICLES = json.loads(Path(__file__).with_name("articles.json").read_text(encoding="utf-8"))
# The policy's "models" are two rankings. An app that calls an LLM would pass request["model"] to its provider.
SEARCHED_FIELDS = {"keywords/full-text": ("title", "text"), "keywords/titles": ("title",)}


def stems(text):
    return {word[:5] for word in re.findall(r"[a-z0-9]{3,}", text.lower())}


def search(query, fields):
    """The id of the article that shares the rarest words with the query."""
    index = {name: stems(" ".join(article[field] for field in fields)) for name, article in ARTICLES.items()}

    def rarity(word):
        return log(len(index) / sum(word in words for words in index.values()))

    return max(index, key=lambda name: sum(rarity(word) for word in sorted(stems(query) & index[name])))


def answer(request):
    question = request["vars"]["question"]
    found = search(question, SEARCHED_FIELDS[request["model"]])
    return {
        "output": {"article": found},
        "trajectory": [{"name": "search", "args": {"query": question}}],
        "cost_usd": 0,
    }


if __name__ == "__main__":
    json.dump(answer(json.load(sys.stdin)), sys.stdout)
