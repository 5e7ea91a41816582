import re

from hypothesis import given
from hypothesis import strategies as st

from gate.core.text import truncate_text


@given(st.integers(0, 3000), st.integers(40, 400))
def test_truncation_keeps_both_ends_and_counts_the_omitted_characters(length, max_length):
    text = "".join(chr(0x4E00 + index) for index in range(length))
    truncated = truncate_text(text, max_length)
    assert len(truncated) <= max_length
    if length <= max_length:
        assert truncated == text
    else:
        head, count, tail = re.fullmatch(r"(.+)…\[([\d,]+) chars omitted\]…(.+)", truncated).groups()
        assert text.startswith(head)
        assert text.endswith(tail)
        assert len(head) + int(count.replace(",", "")) + len(tail) == length
