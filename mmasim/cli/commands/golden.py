"""mmasim golden"""

from pathlib import Path
from typing import Annotated

import typer

from mmasim.cli.common import AFrom, Arch, Idesc, InstructionText, Json, Seed, emit


def command(
    text: InstructionText,
    arch: Arch,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.npz", help="Where to write it.")],
    seed: Seed = 0,
    cases: Annotated[
        int | None, typer.Option(metavar="N", help="Executions; by default, enough for every distribution.")
    ] = None,
    a_from: AFrom = None,
    idesc: Idesc = None,
    as_json: Json = False,
) -> None:
    """Write a fixture: seeded inputs, and the model's results.

    \b
    Example: mmasim golden mma.m16n8k16.row.col.f32.bf16.bf16.f32 --arch H100 --cases 100 -o bf16.npz
    """
    from dataclasses import asdict

    from mmasim import golden
    from mmasim.instructions import instruction
    from mmasim.render.text import count

    fixture = golden.generate(instruction(text, arch=arch, a_from=a_from, idesc=idesc), seed=seed, cases=cases)
    golden.save(fixture, output)
    op = fixture.instruction
    data = {
        "file": str(output),
        "instruction": op.name,
        "arch": op.arch,
        "seed": seed,
        "cases": fixture.cases,
    }
    emit(
        as_json,
        data | {"origin": asdict(fixture.origin), "evidence": asdict(fixture.evidence)},
        f"wrote {output}: {count(fixture.cases, 'case')} of {op.name} on {op.arch}, from {fixture.origin}\n"
        f"evidence: {fixture.evidence}",
    )
