"""Call the model that the router selects: python app.py "A customer's message" """

import os
import sys
from pathlib import Path

import requests

from gate import Router

# The spec reads this literal, so the prompt that is measured is the prompt that is served.
PROMPT = "Name the language of the message. Reply with one of these codes and nothing else: de, en, es, fr, it."

router = Router.load(Path(__file__).with_name("routes.lock.json"))


def detect_language(message: str) -> str | None:
    """Return the language code of `message`, or None if no model is eligible and a person must handle it."""
    decision = router.route("message-language", stakes="low")
    if not decision:
        print(f"{decision.reason}: {decision.message}", file=sys.stderr)
        return None
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": message}]
    api_key = os.environ.get("GATE_API_KEY")
    response = requests.post(
        f"{os.environ['GATE_BASE_URL'].rstrip('/')}/chat/completions",
        json={**decision.request_fields(), **(decision.params or {}), "messages": messages},
        headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
        timeout=60,
    )
    response.raise_for_status()
    return response.json()["choices"][0]["message"]["content"].strip()


if __name__ == "__main__":
    print(detect_language(sys.argv[1]) or "Left for a person.")
