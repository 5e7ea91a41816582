"""Normalize text for comparison: case, typographic variants, and punctuation that has no meaning."""

import re
import unicodedata
from functools import cache

_ASCII_EQUIVALENTS = {
    **dict.fromkeys("\u2018\u2019\u201a\u201b\u2032\u2039\u203a\u02b9\u02bb\u02bc\u00b4", "'"),
    **dict.fromkeys("\u201c\u201d\u201e\u201f\u2033\u00ab\u00bb\u02ba", '"'),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2043\u2212\u2e3a\u2e3b\ufe58", "-"),
    **dict.fromkeys("\u2044\u2215", "/"),
}
_NON_ASCII = re.compile(r"[^\x00-\x7f]")
_NON_ASCII_SPACE = re.compile(r"[^\S\x00-\x7f]")
_INVISIBLE_MARK = re.compile(r"[\u034f\ufe00-\ufe0f\U000e0100-\U000e01ef]")
# Their compatibility forms change the value: 10 squared would equal 102.
_SIGNIFICANT_DECOMPOSITIONS = ("<super>", "<sub>", "<fraction>")

_LETTER = r"[^\W\d_]"
# Quotes and Markdown emphasis around a phrase, and a list item's bullet.
_DECORATION = re.compile(
    rf"""(?<![\w*])(\*{{1,3}}|["'])(?=\S)([^*"']+)(?<=\S)\1(?![\w*])|^[-*] (?={_LETTER}{{2}})""", re.MULTILINE
)
_TOKEN = re.compile(
    rf"""
    (?P<significant>
        \d+(?:[\W_]{{1,3}}\d+)*["']?                # a number, with its separators and a mark for feet or inches
        | (?<![\w.!])[.!](?=\w) | !=                # .5, .NET, !x
        | (?<!\w){_LETTER}\ ?-\ ?{_LETTER}(?!\w)    # x-y
    )
    | (?P<joiner>(?<=\w)(?:-{{1,2}}(?=\w) | _(?=[^\W_])) | (?<=[\w.,])\ -{{1,2}}\ (?={_LETTER}))
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_OPERATOR = re.compile(r"[*/^=<>]|\+ ?[\w(]")
_SIGNIFICANT_PUNCTUATION = frozenset("-_#%&*/\\@§¶†‡‰‱\N{ARABIC PERCENT SIGN}")
_BRACKETS = frozenset("()[]{}")
# Its groups are the displayed text. An asterisk between digits and an underscore inside a word are not markup.
_INLINE_MARKUP = re.compile(
    r"""
    \\([!-/:-@\[-`{-~])                                             # an escaped character
    | \[([^\[\]]{1,999}+)\]\([^()]{0,999}+\)                        # a link
    | </?(?:b|i|u|s|em|strong|code|mark|del|ins|span)(?:\ [^<>]{0,200}+)?>
    | `++ | ~~ | (?<![\d*])\*++ | (?<!\*)\*++(?!\d) | (?<!\w)_++ | (?<!_)_++(?!\w)
    """,
    re.VERBOSE,
)


def fold_case(text: str) -> str:
    """Return `text` case-folded, with composed accents and with U+0020 for each non-ASCII space."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", _NON_ASCII_SPACE.sub(" ", text)).casefold())


@cache
def _fold_character(character: str) -> str:
    if character in _ASCII_EQUIVALENTS:
        return _ASCII_EQUIVALENTS[character]
    if unicodedata.category(character) == "Cf" or _INVISIBLE_MARK.match(character):
        return ""
    if unicodedata.decomposition(character).startswith(_SIGNIFICANT_DECOMPOSITIONS):
        return character
    return unicodedata.normalize("NFKC", character)


def fold_typography(text: str) -> str:
    """Apply `fold_case`, replace typographic quotes, dashes and compatibility forms, and drop invisible characters."""
    return fold_case(text if text.isascii() else _NON_ASCII.sub(lambda match: _fold_character(match[0]), text))


def strip_punctuation(text: str) -> str:
    """Apply `fold_typography`, and remove whitespace and the punctuation of prose. Signs and symbols remain."""
    text = _DECORATION.sub(r"\2", fold_typography(text))
    is_formula = bool(_OPERATOR.search(text)) or not any(map(str.isalpha, text))
    retained = _SIGNIFICANT_PUNCTUATION | _BRACKETS if is_formula else _SIGNIFICANT_PUNCTUATION

    def normalize_token(token: re.Match[str]) -> str:
        if token["significant"]:
            return token[0] if token[0][0].isdecimal() else token[0].replace(" ", "")
        if token["joiner"]:
            return token[0].strip() if is_formula else ""
        is_ignored = token[0].isspace() or (unicodedata.category(token[0])[0] == "P" and token[0] not in retained)
        return "" if is_ignored else token[0]

    return _TOKEN.sub(normalize_token, text)


def _strip_markup(text: str) -> str:
    return _INLINE_MARKUP.sub(lambda match: match[1] or _strip_markup(match[2] or "") if match.lastindex else "", text)


def find_substrings(substrings: list[str], text: str) -> list[str]:
    """Return the `substrings` that occur in `text` after `fold_typography`, with or without its inline Markdown.

    A space matches any run of whitespace.
    """
    folded_text = fold_typography(text)
    variants = {folded_text, _strip_markup(folded_text)}
    variants |= {re.sub(r"\s+", " ", variant) for variant in variants}

    def is_present(substring: str) -> bool:
        if not substring.isascii() and not any(map(str.isalnum, substring)):
            return substring in text  # it names the typographic character itself: an em dash is not a hyphen
        folded = fold_typography(substring)
        return any(folded in variant for variant in variants)

    return list(filter(is_present, substrings))
