"""What `diagnose` and `explain` look at: matrices, or the operands of `execute`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mmasim.arithmetic.engines import require_subnormals
from mmasim.arrays import Array
from mmasim.errors import OperandError
from mmasim.formats import Format, decode
from mmasim.instructions import Instruction
from mmasim.mistakes.scene import Scene, as_multiply, scene_of_terms, scenes_of_operands, whole_terms
from mmasim.mistakes.stored import Tiling

Matrices = Mapping[str, object]


def require_one_kind(matrices: Matrices, operands: Mapping[str, Any] | None) -> None:
    if operands is None and (matrices["A"] is None or matrices["B"] is None):
        raise OperandError("pass the matrices A and B, or operands={...} as execute takes them")
    if operands is not None and any(value is not None for value in matrices.values()):
        raise OperandError("pass either matrices or operands, not both")


def scenes(
    op: Instruction, matrices: Matrices, operands: Mapping[str, Any] | None, tiling: Tiling, *window: Array | None
) -> tuple[list[Scene], tuple[int, ...]]:
    """The scenes that these arguments describe, and the shape of their batch. `window` is rows and columns."""
    multiply = as_multiply(op)
    require_subnormals()
    require_one_kind(matrices, operands)
    if operands is None:
        terms, batch = whole_terms(multiply, matrices, *window)
        return [scene_of_terms(multiply, terms, tiling)], batch
    if tiling != Tiling():
        raise OperandError("swizzle, major and tile_k are for matrices; the descriptors among the operands say that")
    found = scenes_of_operands(multiply, operands, warn=True)
    assert found[0].state is not None
    return found, found[0].state.batch


def case_numbers(scene: Scene) -> Array:
    """The flat index in the caller's batch of each product of a scene."""
    if scene.state is None:
        return np.arange(len(scene.terms.c))
    return np.repeat(scene.state.cases, scene.op.products_per_execution)


def shown(code: int | Array, fmt: Format) -> str:
    """A code as '0x3c00 (1.0)'."""
    return f"{int(code):#0{2 + -(-fmt.bits // 4)}x} ({decode(np.asarray(code, fmt.bits_dtype), fmt)})"
