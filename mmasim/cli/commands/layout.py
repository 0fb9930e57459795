"""mmasim layout"""

import re
from typing import Annotated

import typer

from mmasim.cli.common import AFrom, Arch, Idesc, InstructionText, Json, Selector, emit
from mmasim.errors import OperandError


def command(
    text: InstructionText,
    arch: Arch,
    operand: Annotated[
        str | None, typer.Argument(metavar="[OPERAND]", help="a, b, c, d, e or r; all by default.")
    ] = None,
    element: Annotated[str | None, typer.Option(metavar="ROW,COLUMN", help="Where does this element live?")] = None,
    lane: Annotated[int | None, typer.Option(metavar="N", help="What does this lane hold?")] = None,
    register: Annotated[int | None, typer.Option(metavar="N", help="What does this register hold?")] = None,
    selector: Selector = 0,
    a_from: AFrom = None,
    idesc: Idesc = None,
    as_json: Json = False,
) -> None:
    """Map matrix elements to lanes, registers and bits, and back.

    \b
    Example: mmasim layout mma.m16n8k16.row.col.f32.f16.f16.f32 a --arch A100 --element 9,3
    """
    from mmasim.instructions import instruction
    from mmasim.render import fragments

    op = instruction(text, arch=arch, a_from=a_from, idesc=idesc)
    names = [operand.lower()] if operand else op.fragment_names
    if element and len(names) > 1:
        raise OperandError(f"--element needs an operand after the instruction: one of {', '.join(names)}")
    held = {name: op.fragment(name, selector=selector) for name in names}
    if not held:
        raise OperandError(f"{op.name} works on each thread's own registers, so it has no layout")
    wanted: dict[str, object] = {
        key: value for key, value in {"lane": lane, "register": register}.items() if value is not None
    }
    if element:
        wanted["element"] = position = [int(number) for number in re.findall(r"-?\d{1,9}", element)]
        held[names[0]].locate(*position)
    found = {
        name: [entry for entry in fragments.entries(fragment) if wanted.items() <= entry.items()]
        for name, fragment in held.items()
    }
    if not any(found.values()):
        sizes = ", ".join(f"{name} is {list(fragment.register_shape)}" for name, fragment in held.items())
        raise OperandError(f"nothing is held there; as [lanes, registers], {sizes}")
    if wanted:
        listing = "\n".join(fragments.entry_line(name.upper(), entry) for name in found for entry in found[name])
    else:
        listing = "\n\n".join(fragments.grid(name.upper(), fragment) for name, fragment in held.items())
    emit(as_json, found, listing)
