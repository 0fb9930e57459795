"""Instruction text as people paste it, reduced to what identifies a form."""

import re
from typing import NamedTuple

from mmasim.formats import FORMATS

OPCODES = ("mma", "wmma", "wgmma", "ldmatrix", "stmatrix", "movmatrix", "cvt", "tcgen05")
_SPELLING = re.compile(rf"(?<![\w.])((?:{'|'.join(OPCODES)})(?:\.\w+(?:::\w+)*)+)((?::\w+)*)", re.IGNORECASE)
# What a pasted block holds beside the instruction: fences, waits, allocation, and conversions of addresses.
_AUXILIARY = re.compile(
    r"(wgmma|tcgen05)\.(fence|commit|wait|alloc|dealloc|relinquish)|cvt(\.[su]\d+){2}$", re.IGNORECASE
)
_IMPLIED = {"sync", "aligned", "shared", "shared::cta", "mma_async"}
_TYPE = re.compile(rf"(?:{'|'.join(FORMATS)}|b\d+|u32)(?:x\d+(?:_p\d+)?)?")

Key = tuple[str, tuple[str, ...], tuple[str, ...], tuple[str, ...]]


class Pasted(NamedTuple):
    spelling: str
    suffixes: list[str]  # what a name adds after single colons
    operands: list[str]


def qualifiers(spelling: str) -> list[str]:
    implied = _IMPLIED | ({"global"} if spelling.lower().startswith("wmma") else set())
    return [part for part in spelling.lower().split(".") if part not in implied]


def key(spelling: str) -> Key:
    """The same for all orders that ptxas takes: only types and layouts keep their order among themselves."""
    opcode, *rest = qualifiers(spelling) or [""]
    types = tuple(part for part in rest if _TYPE.fullmatch(part))
    layouts = tuple(part for part in rest if part in ("row", "col"))
    return opcode, types, layouts, tuple(sorted(part for part in rest if part not in types + layouts))


def _operands(text: str) -> list[str]:
    """Split at the commas outside braces and brackets, up to the end of the statement."""
    statement = re.split(r'[;"]', text)[0].strip()
    parts = re.findall(r"(?:\{[^{}]*\}|\[[^\[\]]*\]|[^,{}\[\]])+", statement)
    return [part.strip() for part in parts if part.strip()]


def is_auxiliary(spelling: str) -> bool:
    return bool(_AUXILIARY.match(spelling))


def uncommented(text: str) -> str:
    return re.sub(r"/\*.*?\*/|//[^\n]*", " ", text, flags=re.DOTALL)


def literal(text: str) -> int | None:
    """The value of an integer as PTX writes it."""
    if not (match := re.fullmatch(r"(-?)(0x[\da-f]{1,16}|\d{1,20})u?", text.strip().lower())):
        return None
    return int(match[1] + match[2], 16 if "x" in match[2] else 10)


def _with_constants(text: str) -> str:
    """Put inline assembly's constants, as in "n"(-1), in the place of their %N."""
    bound = re.findall(r'"[=+&]*[a-z]"\s*\((?:\s*(-?\w+)\s*\))?', text)
    constants = {f"%{i}": value for i, value in enumerate(bound) if literal(value) is not None}
    return re.sub(r"%\d+", lambda match: constants.get(match[0], match[0]), text)


def spellings(text: str) -> list[Pasted]:
    """The instructions in PTX, or in the string literals of inline assembly, with their operands."""
    text = _with_constants(uncommented(text))
    text = re.sub(r"\\[nt\n]", " ", re.sub(r'"[\s\\]*"', "", text))
    found = list(_SPELLING.finditer(text))
    modelled = [match for match in found if not is_auxiliary(match[1])]
    return [Pasted(each[1], each[2].split(":")[1:], _operands(text[each.end() :])) for each in modelled or found]


def is_whole(text: str) -> bool:
    """Whether a text looks like an instruction, and not like a pattern that contains one."""
    return not re.search(r"[|*^$]|\\\.", text) and any(len(qualifiers(each.spelling)) > 2 for each in spellings(text))
