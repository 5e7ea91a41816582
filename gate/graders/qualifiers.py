"""Detect the English phrases around an extracted answer that negate, hedge or retract it."""

import re
from collections.abc import Iterator

CONTEXT_LENGTH = 120  # the number of characters before an answer that may qualify it
NEGATION = r"(?:\b(?:not|never|cannot|neither|nor)|n't)\b"
HEDGE = r"\b(?:maybe|perhaps|possibly|either|doubt|unlikely|(?:might|may|could)\ be)\b"

_FLAGS = re.VERBOSE | re.MULTILINE
# Only these words may follow the qualifier, so that "as A is not prime the answer is B" is not negated.
_QUALIFIED_PREFIX = re.compile(
    rf"""
    (?: {NEGATION} | {HEDGE} | \b(?:if|whether|suppose|assume|assuming|or) )
    (?: [ ,]+ (?: think|believe|say|claim|conclude|mean|know|sure|certain|true|case|that|it|it's|is|be|equal|to
                | the|my|an?|correct|right|final|really|actually ) \b ){{0,8}} [ *_$\\(]*\Z
    | \b(?:wrong|incorrect|false|invalid|bad|rejected|tempting|possible|previous|initial|example) [ *_]+\Z
    """,
    _FLAGS,
)
_NEXT_CLAUSE = r"\A (?:[^.!?,;\n]{0,40} [.!?,;\n(])? \W{0,20}"
_SENTENCE_START = r"(?:^|[.!?,;(]|\ -) [ *_>#]{0,9} (?:but\ )?"
_RETRACTION = re.compile(
    rf"""
    \A (?:\W{{0,9}}\ [^\W\d]{{1,20}})? \W{{0,20}} \b (?: or | and/or | maybe | perhaps | possibly ) \b
    # Later in an explanation, "that is wrong" usually refers to another option.
    | {_NEXT_CLAUSE} (?:but\ |however,\ )?
      (?: (?:(?:that|this|it|which)(?:'s|\ is|\ was)|is) \ (?:wrong|incorrect|not\ (?:right|correct|the\ answer))
        | (?:(?:that|this|it)\ )? (?:isn't|can't\ be) \ (?:right|correct|the\ answer)
        | i\ (?:don't|do\ not)\ think | (?:i'm|i\ am)\ not\ sure | no,
      ) (?!\w)
    | {_SENTENCE_START}
      (?: (?:wait|hold\ on|correction) [*_]{{0,3}} (?:[,.!:]|\ ?-|\ no\b|$)
        | actually,?\ (?:no|it's|it\ is|it\ should)\b
        | (?:oops|scratch\ that|on\ second\ thoughts?|my\ mistake|just\ kidding|i\ meant?)\b
      )
    | \b (?: i\ was\ wrong | i\ made\ an?\ (?:mistake|error) | i\ (?:retract|take\ that\ back)
           | (?:my|previous|above)\ answer\ (?:is|was)\ (?:wrong|incorrect)
           | let\ me\ (?:correct|reconsider) ) \b
    """,
    _FLAGS,
)
# The capital letters A and I may be words.
_OPTION_OR_NUMBER = r"""
    (?: (?! [AI]\ (?!because|since|as\b)[a-z] | I' ) [A-Z] (?![\w-]) | -?\$?\d (?:[\d,.]{0,40}\d)? )
"""
_RESTATEMENT = re.compile(
    rf"""
    (?i: \b (?: answer | (?:correct|right|best)\ (?:option|choice|label|one) ) \ (?:is|should\ be)
       | ^[ *_]{{0,9}} correct (?:\ (?:option|choice|label))? [*_]{{0,3}} : )
    (?i: \ (?:actually|really|option) ){{0,2}} [ :*_("]{{1,9}}
    (?: ({_OPTION_OR_NUMBER}) | (?:(?<=[:*"(])|(?<=[:*]\ )) ([\w-]{{1,99}}) [*_)".]{{0,9}}$ )
    | (?: \A\s{{1,20}} | (?i: \b(?:it's|it\ is|it\ should\ be) ) \  ) [*_(]{{0,9}}
      ({_OPTION_OR_NUMBER}) [*_).!]{{0,9}}$
    """,
    _FLAGS,
)


def is_qualified(prefix: str) -> bool:
    """Return whether `prefix`, after `fold_typography`, negates or hedges the answer that follows it."""
    return bool(_QUALIFIED_PREFIX.search(prefix))


def is_retracted(suffix: str) -> bool:
    """Return whether `suffix`, after `fold_typography`, withdraws the answer before it or offers an alternative."""
    return bool(suffix and _RETRACTION.search(suffix))


def iter_restatements(suffix: str) -> Iterator[str]:
    """Yield each value that `suffix`, the text after the last marked answer, also presents as the answer."""
    return (match[match.lastindex or 0] for match in _RESTATEMENT.finditer(suffix))
