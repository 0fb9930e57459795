"""What `mmasim run` does with the arrays that it is given."""

from dataclasses import dataclass
from typing import Any

from mmasim.arrays import Array
from mmasim.cli.inputs import numbers, storable
from mmasim.errors import OperandError
from mmasim.instructions import Instruction, Multiply, Operand

_MATRICES = {"a": "A", "b": "B", "c": "C", "keep": "keep", "sf_a": "sf_a", "sf_b": "sf_b"}


@dataclass(frozen=True)
class Call:
    op: Instruction
    shown: Array  # the result, in the form that the inputs had
    operands: dict[str, Array] | None  # for `execute`, where they were needed


def _are_matrices(op: Instruction, arrays: dict[str, Array]) -> bool:
    """No instruction's A and B both have the shapes of their registers."""
    if not hasattr(op, "m") or not {"a", "b"} <= arrays.keys() <= _MATRICES.keys():
        return False
    fits = [arrays["a"].shape[-2:] == (op.m, op.k), arrays["b"].shape[-2:] == (op.k, op.n)]
    return (
        all(fits)
        or "b" not in op.form_for(arrays).operands
        or any(arrays[x].shape[-2:-1] != (op.threads,) for x in "ab")
    )


def _holds_numbers(operand: Operand) -> bool:
    return (
        operand.format is not None
        and not operand.is_metadata
        and operand.kind != "memory"
        and not operand.format.is_raw
    )


def _matrices(op: Instruction, arrays: dict[str, Array], bits: bool, for_gpu: bool) -> Call:
    given: dict[str, Any] = {_MATRICES[name]: array for name, array in arrays.items()}
    if not isinstance(op, Multiply):
        if bits or for_gpu:
            raise OperandError(f"--bits and --gpu take the operands of {op.name} as registers, not as complex matrices")
        return Call(op, op(**given), None)
    p = op.product
    for name, fmt in {"A": p.a, "B": p.b, "C": p.c, "sf_a": p.scale, "sf_b": p.scale}.items():
        if name in given and fmt:
            given[name] = numbers(given[name], fmt, name, bits)
    d = op(**given)
    return Call(op.form_for(), d.view(p.d.bits_dtype) if bits else d, op.to_operands(**given) if for_gpu else None)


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
