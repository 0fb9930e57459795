"""What `mmasim run` does with the arrays that it is given."""

from dataclasses import dataclass
from typing import Any

from mmasim.arrays import Array
from mmasim.cli.inputs import numbers, storable
from mmasim.errors import OperandError, either
from mmasim.instructions import Instruction, Multiply, Operand

MATRICES = {"a": "A", "b": "B", "c": "C", "keep": "keep", "sf_a": "sf_a", "sf_b": "sf_b"}
_SETTINGS = ("selector", "scale_a", "scale_b", "scale_d", "enable_input_d", "scale_input_d")  # these move no data


@dataclass(frozen=True)
class Call:
    op: Instruction
    shown: Array  # the result, in the form that the inputs had
    operands: dict[str, Array] | None  # for `execute`, where they were needed


def _are_matrices(op: Instruction, arrays: dict[str, Array]) -> bool:
    """Capitals say so. Otherwise shapes do, since no instruction's A and B both have those of their registers."""
    if not hasattr(op, "m") or getattr(arrays, "capitals", False):
        return hasattr(op, "m")
    shapes = {x: arrays[x].shape[-2:] for x in "ab" if x in arrays}
    fit = [shape == {"a": (op.m, op.k), "b": (op.k, op.n)}[x] for x, shape in shapes.items()]
    by_lane = [x in op.form_for(arrays).operands and shape[:1] == (op.threads,) for x, shape in shapes.items()]
    return fit == [True, True] or not all(by_lane)


def _holds_numbers(operand: Operand) -> bool:
    return (
        operand.format is not None
        and not operand.is_metadata
        and operand.kind != "memory"
        and not operand.format.is_raw
    )


def typed_matrices(op: Multiply, matrices: dict[str, Array], bits: bool) -> dict[str, Any]:
    """Keywords of the matrix call, from arrays of values or of raw bits under those names."""
    p = op.product
    types = {"A": p.a, "B": p.b, "C": p.c, "sf_a": p.scale, "sf_b": p.scale}
    return matrices | {x: numbers(matrices[x], fmt, x, bits) for x, fmt in types.items() if fmt and x in matrices}


def _matrices(op: Instruction, arrays: dict[str, Array], bits: bool, for_gpu: bool) -> Call:
    given: dict[str, Any] = {MATRICES[name]: array for name, array in arrays.items() if name in MATRICES}
    settings = {name: array for name, array in arrays.items() if name not in MATRICES}
    taken = [name for name in _SETTINGS if name in op.operands]
    if missing := [name for name in "AB" if name not in given]:
        raise OperandError(f"give the matrix {either(missing, 'and')}, as in {missing[0]}=FILE.npy")
    if unknown := [name for name in settings if name not in taken]:
        raise OperandError(
            f"{unknown[0]} does not go with matrices; pass only {either(['A', 'B', 'C', *taken], 'and')}"
        )
    if not isinstance(op, Multiply):
        if bits or for_gpu:
            raise OperandError(f"--bits and --gpu take the operands of {op.name} as registers, not as complex matrices")
        return Call(op, op(**given), None)
    p = op.product
    given = typed_matrices(op, given, bits)
    operands = op.to_operands(**given) | settings if for_gpu or settings else None
    d = op.to_matrix(op.execute(**operands)) if operands and settings else op(**given)
    return Call(op.form_for(), d.view(p.d.bits_dtype) if bits else d, operands)


def call(op: Instruction, arrays: dict[str, Array], bits: bool, for_gpu: bool) -> Call:
    if _are_matrices(op, arrays):
        return _matrices(op, arrays, bits, for_gpu)
    form, operands = op.form_for(arrays), dict(arrays)
    for name, operand in form.operands.items():
        if name in arrays and operand.format and _holds_numbers(operand) and not bits:
            operands[name] = operand.from_values(numbers(arrays[name], operand.format, name, bits))
    result = form.execute(**operands)
    as_values = _holds_numbers(form.result) and not bits
    return Call(form, storable(form.result.to_values(result)) if as_values else result, operands)
