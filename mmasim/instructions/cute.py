"""CuTe's atom names, translated into PTX by rule."""

import re
from typing import NamedTuple

from mmasim.instructions.complex import FOUR, GAUSS, Stage
from mmasim.instructions.mma import spell

_TYPE = r"BF16|TF32|F16|F32|F64|GC64|C64|E4M3|E5M2|S32|[SU][148]"
_ATOM = re.compile(
    rf"(?:SM\d+_|\bG?MMA_)(\d+)X(\d+)X(\d+)_((?:{_TYPE}){{3,4}})(?:_(SS|RS))?(?:_([TN][TN]))?"
    r"(?:_(SATURATE|XORPOPC|ANDPOPC))?\b"
)
_MODIFIERS = {"SATURATE": "satfinite", "XORPOPC": "xor.popc", "ANDPOPC": "and.popc", None: None}
_PTX_TYPES = {"U1": "b1", "C64": "f64", "GC64": "f64"}
_COPIES = re.compile(r"SM\d+_U(32X[124]_(?:LD|ST)SM_N|16X[248]_(?:LD|ST)SM_T|32X1_MOVM_T)\b")
_COMPLEX = {("C64",) * 4: FOUR, ("GC64", "C64", "C64", "GC64"): GAUSS}


class Atom(NamedTuple):
    ptx: str
    a_from: str | None = None
    name: str = ""  # of a complex atom
    stages: tuple[Stage, ...] = ()


def _copy(kind: str) -> Atom:
    if "MOVM" in kind:
        return Atom("movmatrix.m8n8.trans.b16")
    transposed = kind.endswith("T")
    opcode = "ldmatrix" if "LDSM" in kind else "stmatrix"
    return Atom(spell(opcode, "m8n8", f"x{int(kind[3]) >> transposed}", transposed and "trans", "b16"))


def translate(text: str) -> Atom | None:
    """What a CuTe atom issues. Namespaces and template arguments around the name do not matter."""
    upper = text.upper()
    if copy := _COPIES.search(upper):
        return _copy(copy[1])
    if not (match := _ATOM.search(upper)):
        return None
    m, n, k, joined, source, majors, modifier = match.groups()
    names = tuple(re.findall(_TYPE, joined))
    shape, types = f"m{m}n{n}k{k}", [_PTX_TYPES.get(name, name.lower()) for name in names]
    if source:
        sparse = "SPARSE" in upper or match[0].startswith("GMMA_")  # only the sparse atoms have that prefix
        ptx = spell("wgmma.mma_async", sparse and "sp", shape, *types, _MODIFIERS[modifier])
        return Atom(ptx, "smem" if source == "SS" else "registers")
    layouts = ({"T": "row", "N": "col"}[letter] for letter in majors or "")
    ptx = spell("mma", shape, *layouts, *types, _MODIFIERS[modifier])
    if not any("C64" in name for name in names):
        return Atom(ptx)
    if names not in _COMPLEX or modifier:
        return None
    return Atom(ptx, None, f"SM{80 if m == '8' else 90}_{m}x{n}x{k}_{joined}_TN", _COMPLEX[names])
