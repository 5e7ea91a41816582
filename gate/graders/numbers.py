"""Read the numbers in a text, for `extract: number`."""

import re
from decimal import Decimal

from gate.graders.normalization import fold_typography
from gate.graders.qualifiers import CONTEXT_LENGTH, HEDGE, NEGATION, is_retracted

_CURRENCY = "$\u20ac\u00a3\u00a5\u20b9"
_CURRENCY_CODES = "usd|eur|gbp|jpy|cny|rmb|inr|rs|chf|cad|aud|nzd|sgd|hkd|sek|nok|dkk|pln|brl|mxn|zar|krw"
# It includes every separator between digits, so that `1/2` and `1,5` are each one invalid number.
_NUMBER_TOKEN = re.compile(
    rf"""
    (?<![\w.]) (?P<sign> (?:-|minus\ |negative\ ) [{_CURRENCY}]? | [{_CURRENCY}] - )?
    (?P<digits> \.?\d++ (?: (?:[-.,/:^*+x]|e[-+]?) \d++ )*+ )
    (?P<magnitude> [mb]\b | \^ )?
    """,
    re.VERBOSE,
)
_PLAIN_NUMBER = re.compile(r"(?:(?:[1-9]\d{0,2}(?:,\d{3}){1,30}|\d{1,99})(?:\.\d{1,99})?|\.\d{1,99})(?:e[-+]?\d{1,2})?")
# With one of these, the digits are not the value: a root, a fraction, an exponent, or a sign that may be a bullet.
_NUMBER_MODIFIER = re.compile(
    r"\\(?:sqrt|pi|[dt]?frac)|[\u221a\u03c0]|^- "
    r"|\d ?[\u00b2\u00b3\u00b9\u00bc-\u00be\u2070-\u2079\u2150-\u215e]"
)
_NUMBER_MARKUP = re.compile(
    r"\{(,)\}|\\([$%])|\\[!,;: ()\[\]]|\\(?:text|textbf|mathrm|mathbf)\{|</?[a-z]{1,9}>|`|(?<!\d)[*_]|[*_](?!\d)"
)
# A sign, an operator or a bound, with at most a currency between it and the number.
_MODIFYING_PREFIX = re.compile(
    rf"""
    (?: [-<^/\u00b1\u2213\u2260\u2264\u2265\u2a7d\u2a7e] | (?<![-=])> | [<>!]= | ~~
      | \\(?:pm|mp|[lgn]eq?|[lg]eqslant|[lg]t)
      | \b(?: minus|negative|than|over|under|above|below|between|up\ to|at\ (?:least|most)|exceeds?|except|or
            | (?:half|root|square)\ of|twice|log|ln|sin|cos|tan )
    ) [ ({{]* (?: [a-z]{{0,2}}[{_CURRENCY}]+ | (?:{_CURRENCY_CODES})\.? )? [ ({{]*\Z
    """,
    re.VERBOSE,
)
_QUALIFIED_CLAUSE = re.compile(rf"(?:{NEGATION}|{HEDGE})(?:(?!\b(?:but|so|therefore|because)\b)[^.,;!?\n])*\Z")
_MODIFYING_SUFFIX = re.compile(
    r"""
    [+?] | -(?![-\w]|\ \w)
    | [ $}-]{0,9}
      (?: [\u5341\u767e\u5343\u4e07\u842c\u5104\u4ebf\u5146\ub9cc\uc5b5\ucc9c\u00b1](?![\u514b\u7c73]) | \\pm
        | (?: hundred|thousand|(?:m|b|tr|quadr)illion|milliard|dozen|gross|grand|la(?:kh|c)|crore|bn|mn|mln|mil|tn
            | halve|third|fourth|fifth|tenth|hundredth|thousandth|squared|cubed|factorial ) s?\b
        | (?:k|(?:\w{1,20}\ )?(?:at\ (?:least|most)|below\ zero))\b
        | (?:and|to|point)\ (?:a\ half|a\ quarter|one|two|three|four|five|six|seven|eight|nine|ten)\b
      )
    """,
    re.VERBOSE,
)
# With the number as \0: an accountant's negative amount, or an amount in millions, as opposed to a length in meters.
_MODIFYING_CONTEXT = re.compile(
    rf"\( ?(?:[{_CURRENCY}]|{_CURRENCY_CODES})? ?\0 ?(?:[{_CURRENCY}]|{_CURRENCY_CODES})?\)"
    rf"|(?:[{_CURRENCY}]|{_CURRENCY_CODES}) ?\0 ?(?:mm?|b|t)\b"
)


def normalize_number_text(text: str) -> str:
    return _NUMBER_MARKUP.sub(r"\1\2", fold_typography(text))


def is_modified(prefix: str, suffix: str) -> bool:
    """Return whether the normalized `prefix` or `suffix` of a number changes its value, or makes it a bound."""
    return bool(
        _MODIFYING_PREFIX.search(prefix)
        or _MODIFYING_SUFFIX.match(suffix)
        or _MODIFYING_CONTEXT.search(f"{prefix}\0{suffix}")
    )


def _parse_token(match: re.Match[str]) -> int | float | None:
    if match["magnitude"] or not _PLAIN_NUMBER.fullmatch(match["digits"]):
        return None
    number = Decimal("-" * bool(match["sign"]) + match["digits"].replace(",", ""))
    return int(number) if number == int(number) else float(number)


def _is_token_ambiguous(match: re.Match[str]) -> bool:
    start, end = match.span()
    prefix, suffix = match.string[max(start - CONTEXT_LENGTH, 0) : start], match.string[end : end + CONTEXT_LENGTH]
    return is_modified(prefix, suffix) or bool(_QUALIFIED_CLAUSE.search(prefix))


def list_numbers(text: str) -> list[int | float | None]:
    """Return each number in `text`. The list includes None if a value is ambiguous, negated or retracted."""
    text = normalize_number_text(text)
    matches = [*_NUMBER_TOKEN.finditer(text)]
    numbers = [*map(_parse_token, matches)]
    # Several distinct numbers are unparseable in any context.
    is_ambiguous = _NUMBER_MODIFIER.search(text) or (
        len(set(numbers)) == 1 and (any(map(_is_token_ambiguous, matches)) or is_retracted(text[matches[-1].end() :]))
    )
    return [*numbers, None] if is_ambiguous else numbers
