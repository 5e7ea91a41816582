"""Classify a card payment with naive Bayes. Reads one request from stdin, and writes the label to stdout."""

import csv
import json
import sys
from math import log, prod
from pathlib import Path
from statistics import NormalDist

# The policy's "models" are one classifier at three thresholds on the probability of fraud.
THRESHOLDS = {"naive-bayes/balanced": 0.3, "naive-bayes/high-recall": 0.005, "naive-bayes/high-precision": 0.99}
FLAGS = ("new_device", "foreign_ip", "new_address", "recent_decline")

with Path(__file__).with_name("training.csv").open(encoding="utf-8", newline="") as stream:
    TRAINING_ROWS = list(csv.DictReader(stream))


def compute_class_weight(payment: dict[str, str], label: str) -> float:
    """Return a value proportional to the joint probability of `payment` and `label`, with Laplace smoothing."""
    rows = [row for row in TRAINING_ROWS if row["gold.label"] == label]
    log_amounts = NormalDist.from_samples(log(float(row["amount"])) for row in rows)
    likelihoods = ((sum(row[flag] == payment[flag] for row in rows) + 1) / (len(rows) + 2) for flag in FLAGS)
    return len(rows) * log_amounts.pdf(log(float(payment["amount"]))) * prod(likelihoods)


def classify_payment(payment: dict[str, str], threshold: float) -> str:
    fraud_weight, legit_weight = compute_class_weight(payment, "fraud"), compute_class_weight(payment, "legit")
    return "fraud" if fraud_weight / (fraud_weight + legit_weight) >= threshold else "legit"


if __name__ == "__main__":
    request = json.load(sys.stdin)
    print(classify_payment(request["vars"], THRESHOLDS[request["model"]]))
