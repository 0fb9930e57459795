"""mmasim show"""

from typing import Annotated, Any

import typer

from mmasim.cli.common import AFrom, Arch, Idesc, InstructionText, Json, emit
from mmasim.errors import NotModelledError, either


def command(
    text: InstructionText,
    arch: Arch,
    a_from: AFrom = None,
    kernel: Annotated[bool, typer.Option("--kernel", help="Print the PTX kernel that the GPU runner uses.")] = False,
    idesc: Idesc = None,
    as_json: Json = False,
) -> None:
    """Describe an instruction: operands, arithmetic and evidence.

    \b
    Example: mmasim show SM80_16x8x16_F32F16F16F32_TN --arch A100
    """
    from dataclasses import asdict

    from mmasim import ptx
    from mmasim.instructions import Multiply, instruction
    from mmasim.instructions.tcgen05 import Tcgen05Mma
    from mmasim.render.text import table

    op = instruction(text, arch=arch, a_from=a_from, idesc=idesc)
    if kernel:
        source = ptx.kernel(op).text
        return emit(as_json, {"kernel": source}, source)
    facts: dict[str, Any] = {
        "name": op.name,
        "ptx": op.ptx,
        "arch": op.arch,
        "family": op.family,
        "threads": op.threads,
    }
    if hasattr(op, "m"):
        facts |= {"m": op.m, "n": op.n, "k": op.k}
    if op.a_sources:
        facts["a_from"] = op.form_for().a_from
    if isinstance(op, Multiply):
        facts |= {"arithmetic": str(op.arithmetic)} | ({"sparsity": op.pattern.name} if op.product.sparse else {})
    if isinstance(op, Tcgen05Mma):
        facts["data_path"] = op.data_path.name
    try:
        operands = [*op.operands.values(), op.result]
    except NotModelledError as error:
        facts["not_modelled"], operands = str(error), []
    described = [
        {
            "name": each.name,
            "role": "result" if i == len(operands) - 1 else "input",
            "kind": each.kind,
            "dtype": each.dtype.name,
            "shape": each.shape,
            "format": each.format and each.format.name,
            "choices": each.choices,
            "default": each.default,
            "about": each.about,
        }
        for i, each in enumerate(operands)
    ]
    rows = [
        [
            ("-> " if role["role"] == "result" else "") + each.name,
            each.listed_choices
            if each.choices
            else f"{each.dtype} [{', '.join(str(size or 'bytes') for size in each.shape)}]".removesuffix(" []"),
            each.format or "",
            each.about + ("" if each.default is None else f" (default {each.default})"),
        ]
        for each, role in zip(operands, described)
    ]
    shown = {
        key: str(value)
        for key, value in facts.items()
        if key not in ("m", "n", "k") and (key != "ptx" or value != op.name)
    }
    shown |= ({"shape": f"M {op.m}, N {op.n}, K {op.k}"} if "m" in facts else {}) | {"evidence": str(op.evidence)}
    others = [source for source in op.a_sources if op.a_from is None][1:]
    note = f"\n(--a-from {either(others)} shows other operands)" if others else ""
    listing = f"\n\noperands of execute\n{table(rows, indent='  ')}{note}" if rows else ""
    return emit(
        as_json,
        facts | {"evidence": asdict(op.evidence), "operands": described},
        table(shown.items()) + listing,
    )
