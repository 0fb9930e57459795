"""mmasim explain"""

from typing import Annotated

import typer

from mmasim.cli.common import AFrom, Idesc, Json, emit
from mmasim.cli.options import (
    ArchUnlessFixture,
    Bits,
    Inputs,
    InstructionOrFixture,
    MajorA,
    MajorB,
    TileSwizzle,
    parse_element,
)


def command(
    text: InstructionOrFixture,
    inputs: Inputs = None,
    arch: ArchUnlessFixture = None,
    element: Annotated[str, typer.Option(metavar="ROW,COLUMN", help="The output to trace.")] = "0,0",
    case: Annotated[int, typer.Option(metavar="N", help="Which product of a batch or a fixture.")] = 0,
    bits: Bits = False,
    swizzle: TileSwizzle = None,
    major_a: MajorA = None,
    major_b: MajorB = None,
    a_from: AFrom = None,
    idesc: Idesc = None,
    as_json: Json = False,
) -> None:
    """Trace one output: where its inputs live, every product, the bits lost, and the error.

    Inputs are as for `mmasim run`, and matrices may span several K steps. A single number fills its matrix.

    \b
    Example: mmasim explain mma.m16n8k16.row.col.f32.f16.f16.f32 A.npy B.npy --element 3,5 --arch H100
    """
    from dataclasses import asdict

    from mmasim.cli import subjects
    from mmasim.debugger import explain

    subject = subjects.read(text, inputs or [], arch, bits, a_from, idesc)
    trace = explain(
        subject.op,
        **subject.arguments,
        element=parse_element(element),
        case=case,
        swizzle=swizzle,
        major_a=major_a,
        major_b=major_b,
    )
    emit(as_json, asdict(trace), str(trace))
