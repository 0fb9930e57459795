"""mmasim sparse"""

from pathlib import Path
from typing import Annotated

import typer

from mmasim.cli.common import Arch, Idesc, InstructionText, Json, Selector, emit
from mmasim.errors import OperandError


def command(
    text: InstructionText,
    arch: Arch,
    matrix: Annotated[Path | None, typer.Argument(metavar="[A.npy]", help="A at its logical size, M x K.")] = None,
    selector: Selector = 0,
    words: Annotated[
        str | None, typer.Option(metavar="WORDS|FILE", help="Read metadata words back: one for each lane.")
    ] = None,
    prune: Annotated[bool, typer.Option("--prune", help="First zero the smaller half of each group.")] = False,
    bits: Annotated[bool, typer.Option("--bits", help="A holds raw bits, not values.")] = False,
    idesc: Idesc = None,
    as_json: Json = False,
) -> None:
    """Show the metadata words of a sparse matrix, or read such words back.

    With neither a matrix nor words, show which lane describes which rows and columns.

    \b
    Example: mmasim sparse mma.sp.m16n8k32.row.col.f32.f16.f16.f32 A.npy --arch A100 --selector 1
    """
    from mmasim import files
    from mmasim.cli.inputs import numbers, read_words
    from mmasim.instructions import Multiply, instruction
    from mmasim.layouts import sparsity
    from mmasim.render import metadata

    op = instruction(text, arch=arch, idesc=idesc)
    if not (isinstance(op, Multiply) and op.product.sparse):
        raise OperandError(f"{op.name} is not sparse; `mmasim list '\\.sp' --arch {op.arch}` lists those that are")
    if matrix and words is not None:
        raise OperandError("give a matrix or --words, not both")
    fragment, e = op.fragment("e", selector=selector), None
    if matrix:
        a = numbers(files.read_npy(matrix), op.product.a, "A", bits)
        if a.shape != (op.m, op.k):
            raise OperandError(f"A has shape {list(a.shape)}; give it at its logical size, [{op.m}, {op.k}]")
        pairs = op.pattern is sparsity.PAIRS or (False if op.product.a.bits == 4 else None)
        a = sparsity.prune(a, op.product.a, pairs=pairs) if prune else a
        e = fragment.pack(sparsity.compress(a, op.product.a, pairs=pairs).metadata) * fragment.used[:, 0]
    elif words is not None:
        e = read_words(words, op.threads)
    described = metadata.describe(op, fragment, e)
    emit(as_json, described, metadata.text(described, read_back=words is not None))
