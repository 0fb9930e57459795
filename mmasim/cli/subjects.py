"""The inputs of `diagnose`, `explain` and `compare`: as for `run`, but matrices may span several instructions."""

from dataclasses import dataclass
from typing import Any

from mmasim.arrays import Array
from mmasim.cli import running
from mmasim.cli.inputs import Named, numbers, read_named
from mmasim.debugger.subjects import as_multiply
from mmasim.errors import OperandError
from mmasim.golden import Fixture, load
from mmasim.instructions import Multiply, instruction


@dataclass(frozen=True)
class Subject:
    op: Multiply
    arguments: dict[str, Any]  # the matrices by name, or `operands`
    output: Array | None  # D, in the form that goes with the arguments


def _are_matrices(op: Multiply, arrays: dict[str, Array], capitals: bool) -> bool:
    """No instruction's A and B registers can be multiplied over a whole number of its K steps."""
    if not arrays.keys() <= running.MATRICES.keys():
        return False
    if missing := [name.upper() for name in "ab" if name not in arrays]:
        raise OperandError(f"give {' and '.join(missing)}, as in {missing[0]}=FILE.npy")
    if capitals:
        return True
    a, b = arrays["a"].shape, arrays["b"].shape
    by_lane = "b" in op.form_for(arrays).operands and a[-2:-1] == b[-2:-1] == (op.threads,)
    return not by_lane or (a[-1] == b[-2] and not a[-1] % op.k)


def _result(op: Multiply, array: Array, bits: bool) -> Array:
    """What `execute` would return, from raw words or from the values in each lane."""
    if bits or op.result.kind == "memory":
        return array
    return op.result.from_values(numbers(array, op.product.d, "D", bits))


def of_arrays(op: Multiply, named: Named, bits: bool) -> Subject:
    arrays, p = dict(named), op.product
    d = arrays.pop("d", None)
    if not _are_matrices(op, arrays, named.capitals):
        call = running.call(op, arrays, bits, for_gpu=False)
        form = as_multiply(call.op)
        return Subject(form, {"operands": call.operands}, None if d is None else _result(form, d, bits))
    matrices = running.typed_matrices(op, {running.MATRICES[name]: each for name, each in arrays.items()}, bits)
    return Subject(op, matrices, None if d is None else numbers(d, p.d, "D", bits))


def of_fixture(fixture: Fixture, arrays: dict[str, Array]) -> Subject:
    """D is the fixture's result, unless another is given."""
    op = as_multiply(fixture.instruction)
    if others := sorted(arrays.keys() - {"d"}):
        raise OperandError(f"a fixture has all its inputs, so leave out {others[0]}")
    d = arrays.get("d", fixture.result)
    return Subject(op, {"operands": fixture.inputs}, _result(op, d, bits=d.dtype.kind != "f"))


def read(text: str, inputs: list[str], arch: str | None, bits: bool, a_from: str | None, idesc: str | None) -> Subject:
    """From an instruction and its inputs, or from a fixture in the instruction's place."""
    if text.lower().endswith(".npz"):
        if arch or a_from or idesc:
            raise OperandError("a fixture names its own instruction and chip; leave out --arch, --a-from and --idesc")
        return of_fixture(load(text), read_named(inputs))
    if arch is None:
        raise OperandError("pass --arch, as in --arch H100")
    op = as_multiply(instruction(text, arch=arch, a_from=a_from, idesc=idesc))
    return of_arrays(op, read_named(inputs), bits)
