"""Descriptors as they are pasted from a debugger, a log or source: labelled, grouped or in halves."""

import re

from mmasim.descriptors.bitfields import Table
from mmasim.descriptors.words import bare_digits, numbered_lines, on_line, parse_word, tokens
from mmasim.errors import DescriptorError, warn

_NUMBER = r"[-+]?\w[\w']*"
_HIGH, _LOW = (rf"\b(?:\w+[_.])?(?:{names})_?\s*[=:]\s*({_NUMBER})" for names in ("hi|high|upper", "lo|low|lower"))
# Each rewrites one way of printing into bare words, and into HIGH:LOW for halves.
_REWRITES = (
    (r"^\s*(?:start_addr|leading_off|stride_off|base_offset|layout_type)_?\s*:.*", ""),  # cute::print, under the word
    (r"\b(?:np\.uint\d\d|array)\(|\bdtype=[\w.]+", " "),
    (rf"{_HIGH}[\s,;]*{_LOW}", r"\1:\2"),
    (rf"{_LOW}[\s,;]*{_HIGH}", r"\2:\1"),
    (r"\(\s*(?:u?int\d\d_t|(?:unsigned )?long long)\s*\)", " "),
    (r"^(?:(?!0x|\d{5}|\d,\d{3}).)*(?:=|:(?=\s))", " "),  # a label holds nothing that could be a word
    (r"\b[a-z_]\w*\s*=", " "),
    (r"^\s*(?:0x)?([0-9a-f]{4}) ([0-9a-f]{4}) ([0-9a-f]{4}) ([0-9a-f]{4})\s*$", r"0x\1\2\3\4"),
)
_THOUSANDS = re.compile(r"(?<![\w,])\d{1,3}(?:,\d{3})+(?![\w,])")
_LONGEST_LINE = 1 << 14
_LONGEST_HALF = len("+4294967295")


def _tokens(line: str) -> list[str]:
    if len(line) > _LONGEST_LINE:
        raise DescriptorError(f"a line of {len(line):,} characters is too long; put each word on its own line")
    line = line.replace("\N{MINUS SIGN}", "-")
    for pattern, replacement in _REWRITES:
        line = re.sub(pattern, replacement, line, flags=re.IGNORECASE)
    return tokens(_THOUSANDS.sub(lambda match: "+" + match[0].replace(",", ""), line).replace("-+", "-"))


def _halves(high: str, low: str) -> int:
    for half, other in ((high, low), (low, high)):
        digits = bare_digits(half)
        if re.search(r"[a-fx]", other.lower()) and digits and parse_word(half, 32) != int(digits, 16):
            raise DescriptorError(f"{other} is hex, and {half} could be either; write 0x{digits}, or +{digits}")
    return parse_word(high, 32) << 32 | parse_word(low, 32)


def _is_half(token: str) -> bool:
    """Whether a number is written as 32 bits would be, with or without a sign."""
    digits = re.sub(r"^0[xX]|[_'`uUlL]", "", token)
    if ":" in token or len(digits) > _LONGEST_HALF:
        return False
    return not 1 << 32 <= parse_word(token, 64) < (1 << 64) - (1 << 31)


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


def _word(token: str, table: Table) -> int:
    if ":" in token:
        return _halves(*token.split(":", 1))
    # A 32-bit word may come as the top of 64 bits, as CuTe keeps instruction descriptors.
    return parse_word(token, 64 if len(token) > 15 else table.bits)


def _could_be_hex(token: str, table: Table) -> bool:
    """%x leaves out the prefix and the leading zeros, and many descriptors have no digit above 9."""
    digits = "" if ":" in token else bare_digits(token)
    return table.bits // 8 < len(digits) < table.bits // 4 and not int(digits, 16) & table.reserved


def read_descriptors(text: str, table: Table) -> list[int]:
    """The words in a text. A label before `=` or `: ` is dropped, and 64 bits may come as two halves."""
    found: list[tuple[int | None, str]] = []
    halves: list[tuple[int | None, str]] = []
    for number, line in numbered_lines(text):
        with on_line(number):
            items = [(number, token) for token in _tokens(line)]
            halves += [item for item in items if table.bits == 64 and _is_half(item[1])]
        found += items
    if not found:
        raise DescriptorError("there is no descriptor to read; write one as 0x... or in decimal")
    if len(halves) == len(found) == 2:
        return [_join(table, *(token for _, token in halves))]
    if 0 < len(halves) < len(found) and any(field.name == "start_address" for field in table.fields):
        number, token = halves[0]
        with on_line(number):
            raise DescriptorError(
                f"{token} stands among whole descriptors, and looks like a counter or a half; leave it out, "
                "or write it with all 16 hex digits"
            )
    words = []
    for number, token in found:
        with on_line(number):
            words.append(_word(token, table))
    if unsure := [token for _, token in found if _could_be_hex(token, table)]:
        digits = bare_digits(unsure[0])
        warn(f"took {unsure[0]} as decimal; write 0x{digits} if it is hex, or +{digits} if not", UserWarning)
    return words
