"""Rules that an extracted invoice must satisfy. They need no gold."""

from gate import GraderInput


def check_total(answer: GraderInput) -> tuple[bool, str]:
    """Pass if the line items and the tax add up to the total, to the cent."""
    try:
        expected_total = sum(item["amount"] for item in answer.json["items"]) + answer.json["tax"]
        is_equal = abs(answer.json["total"] - expected_total) < 0.005
    except KeyError, TypeError:  # an exception would leave the trial undecided, and this is a wrong answer
        return False, "an amount is missing or is not a number"
    return is_equal, f"the items and the tax add up to {expected_total:.2f}, and the total is {answer.json['total']}"
