"""Words as debuggers, printf and source code write them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from mmasim.errors import DescriptorError

_NUMBER = re.compile(r"([-+]?)(0x|0b)?([0-9a-f]{1,80}?)(?:u?l{0,2}|l{1,2}u|[ui](?:32|64))")
_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|(?:#|//)[^\r\n]*", re.DOTALL)


def _parts(text: str) -> tuple[str, str, str]:
    """The sign, prefix and digits of a number."""
    compact = re.sub(r"[_'`]", "", text.strip().lower().replace("\N{MINUS SIGN}", "-"))
    if not (match := _NUMBER.fullmatch(compact)):
        raise DescriptorError(f"{text[:80]!r} is not a number; write it as 0x... or in decimal")
    sign, prefix, digits = match.groups(default="")
    if prefix == "0b" and digits.strip("01"):
        return sign, "", prefix + digits
    return sign, prefix, digits


def bare_digits(text: str) -> str:
    """The digits of a number that could be hex or decimal, having no sign, prefix or letter; or else nothing."""
    sign, prefix, digits = _parts(text)
    return digits if digits.isdigit() and not sign and not prefix else ""


def parse_word(text: str, bits: int, *, bare: Literal[10, 16] | None = None) -> int:
    """Read hex, binary or decimal, with digit separators, a C suffix, or a minus sign for two's complement.

    `bare` is the base of `bare_digits`. Without it they are decimal, unless they fill the word as hex would: then
    they are hex if they start with a zero, and are otherwise refused.
    """
    sign, prefix, digits = _parts(text)
    if not bare_digits(text):
        base = 2 if prefix == "0b" else 16 if prefix or not digits.isdigit() else 10
    elif bare or len(digits) != bits // 4:
        base = bare or 10
    elif digits.startswith("0"):
        base = 16
    else:
        raise DescriptorError(f"{text} could be hex or decimal; write 0x{digits}, or +{digits} for decimal")
    number = int(sign + digits, base)
    if not -(1 << bits - 1) <= number < 1 << bits:
        raise DescriptorError(f"{text} does not fit in {bits} bits")
    return number % (1 << bits)


def numbered_lines(text: str) -> list[tuple[int | None, str]]:
    """The lines of a text without its comments. A lone line has no number."""
    uncommented = _COMMENT.sub(lambda comment: " " + "\n" * comment[0].count("\n"), text)
    lines = uncommented.rstrip().splitlines()
    return [(number if len(lines) > 1 else None, line) for number, line in enumerate(lines, start=1)]


@contextmanager
def on_line(number: int | None) -> Iterator[None]:
    """Say where an error is."""
    try:
        yield
    except DescriptorError as error:
        raise DescriptorError(f"line {number}: {error}" if number else str(error)) from None


def tokens(line: str) -> list[str]:
    """The items of a list, whatever the separators and brackets."""
    return re.findall(r'[^\s,;(){}\[\]"]+', line)


def _needs_decimal(token: str, bits: int) -> bool:
    sign, prefix, digits = _parts(token)
    return digits.isdigit() and not prefix and bool(sign or len(digits) > bits // 4)


def parse_words(text: str, bits: int, *, bare_hex: bool = False) -> list[int]:
    """A list of words. With `bare_hex` they are hex, as %x prints them, unless one of them can only be decimal."""
    found = [(number, token) for number, line in numbered_lines(text) for token in tokens(line)]
    bare: Literal[10, 16] | None = 16 if bare_hex else None
    for number, token in found if bare_hex else ():
        with on_line(number):
            bare = 10 if _needs_decimal(token, bits) else bare
    words = []
    for number, token in found:
        with on_line(number):
            _, prefix, digits = _parts(token)
            if bare == 10 and not prefix and (not digits.isdigit() or re.match(r"0\d", digits)):
                raise DescriptorError(f"{token} is hex, and another word is decimal; write hex as 0x...")
            words.append(parse_word(token, bits, bare=bare))
    return words
