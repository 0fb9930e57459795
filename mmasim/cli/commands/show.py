"""mmasim show"""

from typing import Annotated

import typer

from mmasim.cli.common import AFrom, Arch, Idesc, InstructionText, Json, emit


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
    from mmasim import ptx
    from mmasim.instructions import instruction
    from mmasim.render import instructions

    op = instruction(text, arch=arch, a_from=a_from, idesc=idesc)
    if kernel:
        source = ptx.kernel(op).text
        emit(as_json, {"kernel": source}, source)
    else:
        emit(as_json, instructions.data(op), instructions.text(op))
