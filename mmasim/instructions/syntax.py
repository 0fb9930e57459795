"""Instruction text as people paste it, reduced to what identifies a form."""

import re
from typing import NamedTuple

from mmasim.formats import FORMATS

OPCODES = ("mma", "wmma", "wgmma", "ldmatrix", "stmatrix", "movmatrix", "cvt", "tcgen05")
_SPELLING = re.compile(rf"(?<![\w.])((?:{'|'.join(OPCODES)})(?:\.\w+(?:::\w+)*)+)((?::\w+)*)", re.IGNORECASE)
_IMPLIED = {"sync", "aligned", "shared", "shared::cta", "global", "mma_async"}
_TYPE = re.compile(rf"(?:{'|'.join(FORMATS)}|b\d+|u32)(?:x\d+(?:_p\d+)?)?")

Key = tuple[str, tuple[str, ...], tuple[str, ...], tuple[str, ...]]


class Pasted(NamedTuple):
    spelling: str
    suffixes: list[str]  # what a name adds after single colons
    operands: list[str]


def qualifiers(spelling: str) -> list[str]:
    return [part for part in spelling.lower().split(".") if part not in _IMPLIED]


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


def spellings(text: str) -> list[Pasted]:
    """Every instruction-like word in PTX, or in the string literals of inline assembly, with its operands."""
    text = re.sub(r"/\*.*?\*/|//[^\n]*", " ", text, flags=re.DOTALL)
    text = re.sub(r"\\[nt\n]", " ", re.sub(r'"[\s\\]*"', "", text))
    return [
        Pasted(match[1], match[2].split(":")[1:], _operands(text[match.end() :])) for match in _SPELLING.finditer(text)
    ]


def is_whole(text: str) -> bool:
    """Whether a text looks like an instruction, and not like a pattern that contains one."""
    return not re.search(r"[|*^$]|\\\.", text) and any(len(qualifiers(each.spelling)) > 2 for each in spellings(text))
