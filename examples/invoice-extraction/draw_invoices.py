"""Draw the invoices, and write their tasks with the drawn values as the gold. Requires Pillow and DejaVu Sans."""

import json
from datetime import date, timedelta
from pathlib import Path
from random import Random
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFilter, ImageFont

EVAL_DIRECTORY = Path(__file__).with_name("eval")


class Locale(NamedTuple):
    invoice_count: int
    vendors: list[str]
    products: list[str]
    headings: list[str]  # of the number, the date, the tax and the total
    date_format: str
    separators: str  # of thousands and of decimals
    tax_percent: int


LOCALES = {
    "en": Locale(
        40,
        ["Brindlequay Paper Ltd", "Quorvale Tools Ltd", "Tarnwhistle Print Ltd", "Ombrelow Supply Ltd"],
        ["Copy paper", "Toner", "Desk lamp", "Shelving", "Delivery"],
        ["Invoice", "Date", "VAT", "Total"],
        "%d/%m/%Y",
        ",.",
        20,
    ),
    "de": Locale(
        16,
        ["Zwölfquell Büro GmbH", "Grünzackel Möbel GmbH", "Florbenau Druck GmbH", "Quarzmöwe Technik GmbH"],
        ["Kopierpapier", "Toner", "Tischlampe", "Regal", "Lieferung"],
        ["Rechnung", "Datum", "MwSt.", "Gesamt"],
        "%d.%m.%Y",
        ".,",
        19,
    ),
    "fr": Locale(
        16,
        ["Brumêlune Papeterie SARL", "Orvelière Outillage SARL", "Quillavent Décor SARL", "Fontazur Bureau SARL"],
        ["Papier", "Toner", "Lampe", "Rayonnage", "Livraison"],
        ["Facture", "Date", "TVA", "Total"],
        "%d/%m/%Y",
        " ,",
        20,
    ),
}


def generate_invoice(locale: Locale, random: Random) -> dict:
    products = random.sample(locale.products, random.randint(1, 3))
    items = [{"name": name, "amount": random.randint(500, 150_000) / 100} for name in products]
    subtotal = sum(item["amount"] for item in items)
    tax = round(subtotal * locale.tax_percent / 100, 2)
    return {
        "vendor": random.choice(locale.vendors),
        "number": f"26-{random.randint(1000, 9999)}",
        "date": (date(2026, 1, 1) + timedelta(random.randrange(365))).isoformat(),
        "items": items,
        "tax": tax,
        "total": round(subtotal + tax, 2),
    }


def draw_invoice(invoice: dict, locale: Locale, random: Random) -> Image.Image:
    """Return `invoice` as a black-and-white scan, with a random font size, skew and blur."""
    number_heading, date_heading, tax_heading, total_heading = locale.headings
    amounts = [(item["name"], item["amount"]) for item in invoice["items"]]
    amounts += [(tax_heading, invoice["tax"]), (total_heading, invoice["total"])]
    rows = [
        (invoice["vendor"], ""),
        (number_heading, invoice["number"]),
        (date_heading, date.fromisoformat(invoice["date"]).strftime(locale.date_format)),
        *((name, f"{amount:,.2f}".translate(str.maketrans(",.", locale.separators))) for name, amount in amounts),
    ]
    image = Image.new("L", (520, 60 + 42 * len(rows)), "white")
    canvas, font = ImageDraw.Draw(image), ImageFont.truetype("DejaVuSans.ttf", random.randint(20, 26))
    for index, (heading, value) in enumerate(rows):
        canvas.text((40, 30 + 42 * index), heading, font=font)
        canvas.text((480, 30 + 42 * index), value, font=font, anchor="ra")
    image = image.rotate(random.uniform(-1, 1), Image.Resampling.BICUBIC, fillcolor="white")
    image = image.filter(ImageFilter.GaussianBlur(random.uniform(0.3, 0.8)))
    return image.point(lambda level: 255 * (level > 160), "1")


def write_invoices() -> None:
    random, lines = Random(1), []
    (EVAL_DIRECTORY / "scans").mkdir(exist_ok=True)
    for language, locale in LOCALES.items():
        for index in range(locale.invoice_count):
            task_id, invoice = f"{language}-{index:02}", generate_invoice(locale, random)
            path = f"scans/{task_id}.png"
            draw_invoice(invoice, locale, random).save(EVAL_DIRECTORY / path, optimize=True)
            gold = {field: invoice[field] for field in ("vendor", "number", "date", "total")}
            task = {"id": task_id, "attachments": [path], "gold": gold, "tags": {"language": language}}
            lines.append(json.dumps(task, ensure_ascii=False) + "\n")
    (EVAL_DIRECTORY / "invoices.jsonl").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    write_invoices()
