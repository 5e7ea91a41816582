"""Extract an invoice from a scan with Tesseract. Reads one request from stdin, and writes a recording to stdout."""

import json
import re
import subprocess
import sys

# The policy's "models" are two configurations of Tesseract.
OCR_LANGUAGES = {"tesseract/latin-script": "Latin", "tesseract/three-languages": "eng+deu+fra"}
AMOUNT_ROW = re.compile(r"^([^\d\n]+) (\d[\d., ]*[.,]\d\d)$", re.MULTILINE)


def recognize_text(image_path: str, languages: str) -> str:
    command = ["tesseract", image_path, "stdout", "-l", languages, "--psm", "6"]
    return subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout


def parse_invoice(text: str) -> dict:
    """Return the fields in `text`. The last two amounts are the tax and the total. An unreadable field is None."""
    number = re.search(r"\b\d\d-\d{4}\b", text)
    date = re.search(r"\b(\d\d)[./](\d\d)[./](\d{4})\b", text)
    rows = [{"name": name.strip(), "amount": parse_amount(amount)} for name, amount in AMOUNT_ROW.findall(text)]
    tax, total = [None, None, *(row["amount"] for row in rows)][-2:]
    return {
        "vendor": text.strip().partition("\n")[0],
        "number": number and number[0],
        "date": date and date.expand(r"\3-\2-\1"),
        "items": rows[:-2],
        "tax": tax,
        "total": total,
    }


def parse_amount(text: str) -> float:
    """Return the value of `text`, which has two decimal digits and any separators."""
    return int(re.sub(r"\D", "", text)) / 100


if __name__ == "__main__":
    request = json.load(sys.stdin)
    text = recognize_text(request["attachments"][0], OCR_LANGUAGES[request["model"]])
    json.dump({"output": parse_invoice(text), "cost_usd": 0}, sys.stdout)
