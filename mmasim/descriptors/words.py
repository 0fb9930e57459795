"""Words as debuggers, printf and source code write them."""

import re

from mmasim.errors import DescriptorError

_NUMBER = re.compile(r"([-+]?)(0x|0b)?([0-9a-f]{1,80}?)(?:u?l{0,2}|l{1,2}u)")


def parse_word(text: str, bits: int, *, bare_hex: bool = False) -> int:
    """Read hex, binary or decimal, with digit separators, a C suffix, or a minus sign for two's complement.

    Digits without a prefix are hex if they include a letter or fill the word from a leading zero. A full word's
    worth of other digits could be either, and is refused unless `bare_hex` settles it.
    """
    compact = re.sub(r"[_'`]", "", text.strip().lower().replace("\N{MINUS SIGN}", "-"))
    if not (match := _NUMBER.fullmatch(compact)):
        raise DescriptorError(f"{text[:80]!r} is not a number; write it as 0x... or in decimal")
    sign, prefix, digits = match.groups()
    if prefix == "0b" and digits.strip("01"):
        prefix, digits = None, "0b" + digits
    full = not sign and not prefix and len(digits) == bits // 4
    if full and digits.isdigit() and digits[0] != "0" and not bare_hex:
        raise DescriptorError(f"{text} could be hex or decimal; write 0x{digits}, or +{digits} for decimal")
    base = 2 if prefix == "0b" else 16 if prefix or full or not digits.isdigit() else 10
    number = int(sign + digits, base)
    if not -(1 << bits - 1) <= number < 1 << bits:
        raise DescriptorError(f"{text} does not fit in {bits} bits")
    return number % (1 << bits)


def tokens(text: str) -> list[str]:
    """The items of a list, whatever the separators, brackets and comments."""
    uncommented = re.sub(r"/\*.*?\*/|(?:#|//)[^\r\n]*", " ", text, flags=re.DOTALL)
    return re.findall(r'[^\s,;(){}\[\]"]+', uncommented)


def parse_words(text: str, bits: int, *, bare_hex: bool = False) -> list[int]:
    return [parse_word(token, bits, bare_hex=bare_hex) for token in tokens(text)]
