"""Descriptors as they are pasted from a debugger, a log or source: labelled, grouped or in halves."""

import re
from collections.abc import Iterator

from mmasim.descriptors.bitfields import Table
from mmasim.descriptors.words import parse_word, tokens
from mmasim.errors import DescriptorError, warn

_NUMBER = r"[-+]?\w[\w']*"
_HIGH, _LOW = (rf"\b(?:\w+[_.])?(?:{names})_?\s*[=:]\s*({_NUMBER})" for names in ("hi|high|upper", "lo|low|lower"))
# Each rewrites one way of printing into bare words, and into HIGH:LOW for halves.
_REWRITES = (
    (rf"{_HIGH}[\s,;]*{_LOW}", r"\1:\2"),
    (rf"{_LOW}[\s,;]*{_HIGH}", r"\2:\1"),
    (r"\(\s*(?:u?int\d\d_t|(?:unsigned )?long long)\s*\)", " "),
    (r"^(?:(?!0x|\d{5}|\d,\d{3}).)*(?:=|:(?=\s))", " "),  # a label holds nothing that could be a word
    (r"\b[a-z_]\w*\s*=", " "),
    (r"^\s*(?:0x)?([0-9a-f]{4}) ([0-9a-f]{4}) ([0-9a-f]{4}) ([0-9a-f]{4})\s*$", r"0x\1\2\3\4"),
)
_THOUSANDS = re.compile(r"(?<![\w,])\d{1,3}(?:,\d{3})+(?![\w,])")
_LONGEST_LINE = 1 << 14


def _halves(high: str, low: str) -> int:
    return parse_word(high, 32) << 32 | parse_word(low, 32)


def _is_half(token: str) -> bool:
    digits = re.sub(r"^0[xX]|[_'`uUlL]", "", token)
    return ":" not in token and len(digits) <= 11 and not 1 << 32 <= parse_word(token, 64) < (1 << 64) - (1 << 31)


def _join(table: Table, first: str, second: str) -> int:
    """Two halves without labels. Reserved bits almost always tell which is the high one."""
    readings = {_halves(first, second), _halves(second, first)}
    if len(clean := [word for word in readings if not word & table.reserved]) != 1:
        raise DescriptorError(
            f"{first} and {second} could be two words, or two halves in either order; "
            "write halves as HIGH:LOW, and whole words with all 16 hex digits"
        )
    warn(f"took {first} and {second} as the halves of {clean[0]:#018x}; write HIGH:LOW to be sure", UserWarning)
    return clean[0]


def _tokens(text: str) -> Iterator[str]:
    for line in re.sub(r"/\*.*?(?:\*/|\Z)", " ", text, flags=re.DOTALL).splitlines():
        if len(line) > _LONGEST_LINE:
            raise DescriptorError(f"a line of {len(line):,} characters is too long; put each word on its own line")
        line = re.split(r"#|//", line)[0].replace("\N{MINUS SIGN}", "-")
        for pattern, replacement in _REWRITES:
            line = re.sub(pattern, replacement, line, flags=re.IGNORECASE)
        yield from tokens(_THOUSANDS.sub(lambda match: "+" + match[0].replace(",", ""), line).replace("-+", "-"))


def read_descriptors(text: str, table: Table) -> list[int]:
    """The words in a text. A label before `=` or `: ` is dropped, and 64 bits may come as two halves."""
    found = list(_tokens(text))
    if not found:
        raise DescriptorError("there is no descriptor to read; write one as 0x... or in decimal")
    if table.bits == 64 and len(found) == 2 and all(map(_is_half, found)):
        return [_join(table, *found)]
    # A 32-bit word may come as the top of 64 bits, as CuTe keeps instruction descriptors.
    return [
        _halves(*token.split(":", 1)) if ":" in token else parse_word(token, 64 if len(token) > 15 else table.bits)
        for token in found
    ]
