"""mmasim layout"""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mmasim.cli.common import AFrom, Arch, Idesc, InstructionText, Json, Selector, emit
from mmasim.cli.pictures import Html
from mmasim.errors import OperandError, either

if TYPE_CHECKING:
    from mmasim.instructions import Instruction
    from mmasim.render.fragments import Layout


def _layouts(op: "Instruction", operand: str | None, selector: int, ids: dict[str, int]) -> dict[str, "Layout"]:
    from mmasim.instructions.tcgen05 import Copy, Tcgen05Mma, UnboundMma

    if isinstance(op, Tcgen05Mma):
        if selector or any(ids.values()):
            raise OperandError("the selector and scale ids of a tcgen05.mma are in its instruction descriptor")
        return {name.upper(): op.tmem_layout(name) for name in ([operand] if operand else op.tmem_names)}
    if isinstance(op, Copy) and not operand:
        return {"SOURCE": op.cells}
    names = [operand.lower()] if operand else ["d"] if isinstance(op, UnboundMma) else op.fragment_names
    if not names:
        raise OperandError(f"{op.name} holds no matrix in registers, so it has no layout")
    scales = [name for name in names if name.startswith("sf_") and name in op.fragment_names]
    if any(ids.values()) and not scales:
        raise OperandError("--byte-id and --thread-id are for the scales sf_a and sf_b of a block-scaled mma")
    return {x.upper(): op.fragment(x, selector=selector, **(ids if x in scales else {})) for x in names}


def _moves(
    producer: "Instruction", consumer: "Instruction", wanted: dict[str, object], html: Path | None, as_json: bool
) -> None:
    from mmasim.debugger.moves import register_moves
    from mmasim.render import moves, page

    found = register_moves(producer, consumer)
    places = ((move, {"element": list(move.element), **move.target._asdict()}) for move in found.moves)
    if not (chosen := [move for move, place in places if wanted.items() <= place.items()]):
        raise OperandError(f"nothing is held there; as [lanes, registers], A is {list(found.a.register_shape)}")
    if html:
        page.write(html, f"From {producer.name} to {consumer.name}", moves.blocks(found))
    emit(as_json, moves.data(found, chosen), moves.text(found, chosen))


def command(
    text: InstructionText,
    arch: Arch,
    operand: Annotated[
        str | None, typer.Argument(metavar="[OPERAND]", help="a, b, c, d, e, r, sf_a or sf_b; all by default.")
    ] = None,
    element: Annotated[str | None, typer.Option(metavar="ROW,COLUMN", help="Where does this element live?")] = None,
    lane: Annotated[int | None, typer.Option(metavar="N", help="What does this lane hold?")] = None,
    register: Annotated[int | None, typer.Option(metavar="N", help="What does this register hold?")] = None,
    column: Annotated[int | None, typer.Option(metavar="N", help="What does this tensor-memory column hold?")] = None,
    into: Annotated[
        str | None, typer.Option(metavar="INSTRUCTION", help="List the moves that make D the A of this one.")
    ] = None,
    selector: Selector = 0,
    byte_id: Annotated[int, typer.Option(metavar="N", help="The byte-id of a block-scaled mma's scales.")] = 0,
    thread_id: Annotated[int, typer.Option(metavar="N", help="Their thread-id.")] = 0,
    a_from: AFrom = None,
    idesc: Idesc = None,
    html: Html = None,
    svg: Annotated[Path | None, typer.Option("--svg", metavar="FILE.svg", help="Also draw it, as an image.")] = None,
    as_json: Json = False,
) -> None:
    """Map matrix elements to lanes, registers or tensor memory, and back.

    \b
    Example: mmasim layout mma.m16n8k16.row.col.f32.f16.f16.f32 a --arch A100 --element 9,3
    """
    from mmasim.instructions import instruction
    from mmasim.layouts import Fragment
    from mmasim.render import fragments, page

    op = instruction(text, arch=arch, a_from=a_from, idesc=idesc)
    position = [int(number) for number in re.findall(r"-?\d{1,9}", element or "")]
    filters = {"lane": lane, "register": register, "column": column, "element": position if element else None}
    wanted: dict[str, object] = {key: value for key, value in filters.items() if value is not None}
    if into is not None:
        if svg or (operand or "d").lower() != "d":
            raise OperandError("--into goes from D to A, and draws only with --html")
        return _moves(op, instruction(into, arch=arch), wanted, html, as_json)
    held = _layouts(op, operand, selector, {"byte_id": byte_id, "thread_id": thread_id})
    if element and len(held) > 1:
        raise OperandError(f"--element needs an operand after the instruction: one of {either(held).lower()}")
    for layout in held.values() if element else ():
        layout.locate(*position)
    found = {
        name: [entry for entry in fragments.entries(layout) if wanted.items() <= entry.items()]
        for name, layout in held.items()
    }
    if not any(found.values()):
        sizes = (
            f"as [lanes, registers], {name} is {list(each.register_shape)}"
            if isinstance(each, Fragment)
            else f"{name} takes {each.columns} columns of lanes 0 to {each.lane.max()}"
            for name, each in held.items()
        )
        raise OperandError(f"nothing is held there; {'; '.join(sizes)}")
    if html:
        page.write(html, f"{op.name} on {op.arch}", fragments.blocks(held))
    if svg:
        page.write_text(svg, fragments.drawing(held))
    if wanted:
        listing = "\n".join(fragments.entry_line(name, entry, held[name]) for name in found for entry in found[name])
    else:
        listing = "\n\n".join(fragments.grid(name, layout) for name, layout in held.items())
    emit(as_json, {name.lower(): each for name, each in found.items()}, listing)
