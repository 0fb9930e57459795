"""Every form on a chip, and the one that a text names."""

import difflib
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from typing import cast

from mmasim import chips
from mmasim.chips import Chip
from mmasim.errors import InstructionError, either, warn
from mmasim.instructions import cute, cvt, mma, mma_kinds, movers, syntax, tcgen05, wgmma, wmma
from mmasim.instructions.base import A_SOURCES, Instruction
from mmasim.instructions.complex import ComplexAtom

Forms = Callable[[Chip], Iterable[Instruction]]
_BY_OPCODE: dict[str, Forms] = {
    "mma": mma.forms,
    "wmma": wmma.forms,
    "wgmma": wgmma.forms,
    "ldmatrix": movers.forms,
    "stmatrix": movers.forms,
    "movmatrix": movers.forms,
    "cvt": cvt.forms,
    "tcgen05": tcgen05.forms,
}
# For an opcode: the rule that speaks against a spelling on a chip, if one can be named.
_WHY_NOT: dict[str, Callable[[str, Chip], str | None]] = {"mma": mma_kinds.why_not, "tcgen05": tcgen05.why_not}
_LONGEST_TEXT = 100_000
_SUFFIXES = {suffix: source for source, (suffix, _) in A_SOURCES.items()}


@cache
def _forms(forms: Forms, chip: Chip) -> tuple[Instruction, ...]:
    return tuple(forms(chip))


@cache
def _index(opcode: str, chip: Chip) -> dict[syntax.Key, list[Instruction]]:
    index: dict[syntax.Key, list[Instruction]] = {}
    for op in _forms(_BY_OPCODE[opcode], chip) if opcode in _BY_OPCODE else ():
        index.setdefault(syntax.key(op.ptx), []).append(op)
    return index


def catalog(arch: str | int | Chip) -> tuple[Instruction, ...]:
    """Every instruction form that this chip has."""
    chip = chips.find(arch)
    return tuple(op for forms in dict.fromkeys(_BY_OPCODE.values()) for op in _forms(forms, chip))


def _is_sparse(key: syntax.Key) -> bool:
    return any(part.split("::")[0] == "sp" for part in key[3])


def _nearest(spelling: str, candidates: Iterable[Instruction]) -> list[str]:
    wanted = syntax.key(spelling)

    def likeness(ptx: str) -> tuple[float, float]:
        found = syntax.key(ptx)
        same = sum(x == y for part in (1, 2) for x, y in zip(wanted[part], found[part])) + (wanted[0] == found[0])
        flags = len({*wanted[3]} & {*found[3]}) - len({*wanted[3]} ^ {*found[3]}) / 2
        flags -= 3 * (_is_sparse(wanted) != _is_sparse(found))
        return same + flags, difflib.SequenceMatcher(None, spelling.lower()[:200], ptx).quick_ratio()

    return sorted(dict.fromkeys(op.ptx for op in candidates), key=likeness, reverse=True)[:3]


def _unknown(spelling: str, chip: Chip) -> InstructionError:
    key = syntax.key(spelling)
    rule = _WHY_NOT[key[0]](spelling, chip) if key[0] in _WHY_NOT else None
    because = f" ({rule})" if rule else ""
    if elsewhere := [other.target for other in chips.CHIPS if key in _index(key[0], other)]:
        return InstructionError(f"{chip.target} does not have {spelling}{because}; it is on {either(elsewhere, 'and')}")
    same_opcode = [op for ops in _index(key[0], chip).values() for op in ops]
    nearest = either(_nearest(spelling, same_opcode or catalog(chip.target)))
    return InstructionError(
        f"{spelling[:200]} is not an instruction on {chip.target}{because}; the nearest are {nearest}"
    )


def _look_up(spelling: str, chip: Chip) -> Instruction:
    key = syntax.key(spelling)
    if not (entries := _index(key[0], chip).get(key)):
        raise _unknown(spelling, chip)
    return entries[0] if len(entries) == 1 else replace(entries[0], a_from=None)


def _apply_tcgen05_operands(op: Instruction, operands: list[str]) -> Instruction:
    """An instruction descriptor that is written out binds the instruction."""
    numbers = {i: text for i, text in enumerate(operands) if re.fullmatch(r"(0[xX][\da-fA-F]+|\d+)[uU]?", text)}
    if isinstance(op, tcgen05.UnboundMma) and (at := 3 + bool(op.qualifiers.sparse)) in numbers:
        op = op.bind("+" + numbers.pop(at))
    if numbers:
        warn(
            f"the text names only the form; pass the operand {either(numbers.values(), 'and')} to execute", UserWarning
        )
    return op


def _apply_operands(op: Instruction, operands: list[str]) -> Instruction:
    """Pasted operands say where A comes from. Immediates are arguments of `execute`, so they must not get lost."""
    if len(operands) < 3:
        return op
    if op.a_sources and op.family[:4] != "wmma":
        op = op.taking_a_from({"{": "registers", "[": "tmem"}.get(operands[1][0], "smem"))
    if op.family.startswith("tcgen05"):
        return _apply_tcgen05_operands(op, operands)
    if "byte_id_a" in op.form_for().operands:  # ..., sf_a, {byte-id, thread-id}, sf_b, {byte-id, thread-id}
        operands = [*operands[:-4], *(part.strip() for pair in operands[-3::2] for part in pair.strip("{}").split(","))]
    trailing = (
        [operand for operand in op.form_for().operands.values() if operand.choices] if op.family[:4] != "wmma" else []
    )
    pasted = zip(reversed(trailing), reversed(operands[3:]))
    numbers = {operand: int(text, 0) for operand, text in pasted if re.fullmatch(r"-?(0[xX])?\d", text)}
    if lost := [f"{operand.name}={number}" for operand, number in numbers.items() if number != operand.default]:
        warn(f"the text names only the form; pass {either(reversed(lost), 'and')} to execute", UserWarning)
    return op


def _from_ptx(text: str, chip: Chip) -> Instruction:
    found = syntax.spellings(text)
    # A pasted block may hold fences and commits beside the instruction.
    known = [each for each in found if syntax.key(each.spelling) in _index(syntax.key(each.spelling)[0], chip)]
    if len(distinct := {syntax.key(each.spelling): each.spelling for each in known}) > 1:
        raise InstructionError(f"the text holds several instructions, {either(distinct.values(), 'and')}; pass one")
    if not found:
        raise _unknown(text.strip() or "''", chip)
    pasted = (known or found)[0]
    op = _look_up(pasted.spelling, chip)
    for suffix in pasted.suffixes:
        if suffix[0].isdigit():
            op = op.bind(suffix)
        elif suffix.upper() in _SUFFIXES:
            op = op.taking_a_from(_SUFFIXES[suffix.upper()])
        else:
            raise InstructionError(f"unknown suffix :{suffix} after {op.ptx}; choose {either(_SUFFIXES)}")
    return _apply_operands(op, pasted.operands)


def _from_atom(atom: cute.Atom, chip: Chip) -> Instruction:
    op = _look_up(atom.ptx, chip).taking_a_from(atom.a_from)
    if not atom.stages:
        return op
    real = cast(mma.Mma, op)
    return ComplexAtom(ptx=op.ptx, family="complex", chip=chip, atom=atom.name, real=real, stages=atom.stages)


def instruction(
    text: str, *, arch: str | int | Chip, a_from: str | None = None, idesc: int | str | None = None
) -> Instruction:
    """Return the instruction that a PTX text, a catalogue name or a CuTe atom names, as this chip runs it.

    `a_from` is "registers", "smem" or "tmem", for a text that can take A from several places. `idesc` is the
    instruction descriptor that gives a tcgen05.mma its shape and types.
    """
    chip = chips.find(arch)
    if not isinstance(text, str) or len(text) > _LONGEST_TEXT:
        raise InstructionError(f"an instruction is a text of at most {_LONGEST_TEXT} characters")
    atom = None if syntax.spellings(text) else cute.translate(text)
    op = (_from_atom(atom, chip) if atom else _from_ptx(text, chip)).taking_a_from(a_from)
    return op if idesc is None else op.bind(idesc)


def _named(pattern: str, chip: Chip) -> list[Instruction]:
    op = instruction(pattern, arch=chip)
    return [each for each in catalog(chip) if each.ptx == op.ptx] if op.name == op.ptx else [op]


def select(pattern: str | None, *archs: str | int | Chip) -> list[Instruction]:
    """The forms of these chips that an instruction text names, or else whose name a regular expression finds."""
    wanted = [chips.find(arch) for arch in archs]
    everything = [op for chip in wanted for op in catalog(chip)]
    if not pattern:
        return everything
    named, refusal = [], None
    for chip in wanted if syntax.is_whole(pattern) or cute.translate(pattern) else ():
        try:
            named += _named(pattern, chip)
        except InstructionError as error:
            refusal = error
    if named:
        return named
    hint = "a pattern is a regular expression, such as 'wgmma.*bf16'"
    try:
        expression = re.compile(pattern, re.IGNORECASE)
    except (re.error, OverflowError, RecursionError) as error:
        raise refusal or InstructionError(f"{pattern!r} is not valid ({error}); {hint}") from None
    if matches := [op for op in everything if expression.search(op.name)]:
        return matches
    place = f" on {wanted[0].target}" if len(wanted) == 1 else ""
    raise refusal or InstructionError(f"no instruction{place} matches {pattern!r}; {hint}")
