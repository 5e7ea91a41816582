"""Write simulated card payments: a training set for app.py, and a separate set of cases."""

import csv
from operator import itemgetter
from pathlib import Path
from random import Random

# For each label: the mean of the logarithm of the amount, and the probability of each flag.
LOG_AMOUNT_MEANS = {"legit": 3.5, "fraud": 5.0}
FLAG_PROBABILITIES = {
    "legit": {"new_device": 0.10, "foreign_ip": 0.06, "new_address": 0.08, "recent_decline": 0.04},
    "fraud": {"new_device": 0.85, "foreign_ip": 0.65, "new_address": 0.75, "recent_decline": 0.55},
}


def generate_payment(label: str, random: Random) -> dict[str, str]:
    amount = random.lognormvariate(LOG_AMOUNT_MEANS[label], 1)
    flags = {name: "yes" if random.random() < p else "no" for name, p in FLAG_PROBABILITIES[label].items()}
    return {"amount": f"{amount:.2f}", **flags, "gold.label": label}


def generate_payments(row_count: int, seed: int) -> list[dict[str, str]]:
    """Return `row_count` payments, of which 8% are fraud."""
    random, fraud_count = Random(seed), row_count * 8 // 100
    labels = random.sample(["fraud", "legit"], row_count, counts=[fraud_count, row_count - fraud_count])
    return [{"id": f"p{index:03}", **generate_payment(label, random)} for index, label in enumerate(labels)]


def remove_duplicates(rows: list[dict[str, str]]) -> list[dict[str, str]]:
    """Return the first of `rows` for each input, since the gate counts equal inputs as one case."""
    get_input, rows_by_input = itemgetter("amount", *FLAG_PROBABILITIES["legit"]), {}
    for row in rows:
        rows_by_input.setdefault(get_input(row), row)
    return list(rows_by_input.values())


def write_rows(path: Path, rows: list[dict[str, str]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    directory = Path(__file__).parent
    write_rows(directory / "training.csv", generate_payments(1000, seed=1))
    write_rows(directory / "eval/payments.csv", remove_duplicates(generate_payments(400, seed=2)))
