"""One instruction form on a GPU, against the model."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mmasim import golden
from mmasim.arrays import Array
from mmasim.errors import NotModelledError, UndefinedBehaviorWarning
from mmasim.golden import conversions
from mmasim.golden.fixture import record
from mmasim.golden.inputs import Operands, case_bytes, default_cases, distribution_names, generate_inputs
from mmasim.golden.storage import file_name
from mmasim.golden.tcgen05 import random_binding
from mmasim.hardware.device import Backend
from mmasim.hardware.report import Outcome
from mmasim.hardware.shrinking import shrink
from mmasim.instructions import Instruction, Multiply
from mmasim.instructions.cvt import Cvt
from mmasim.instructions.tcgen05 import Copy, Shift, UnboundMma, memory
from mmasim.layouts.tensor_memory import LANES

DEFAULT_OUTPUTS = 1 << 20  # of each form
_ROUND_BYTES = 1 << 26
_DESCRIPTORS = 4  # that an unbound tcgen05.mma is tried with
_TMEM_CASES = 64  # at most, by default: each case moves all of tensor memory both ways


@dataclass(frozen=True)
class Plan:
    seed: int
    cases: int | None
    folder: Path | None  # for mismatches
    save_captures: bool  # also keep a small capture of every form there


def _outputs_per_case(op: Instruction) -> int:
    if isinstance(op, Multiply):
        return op.m * op.n * op.products_per_execution
    if isinstance(op, Copy | Shift):
        return op.cells.index.size if isinstance(op, Copy) else op.cta_group * LANES * memory.ROW_COLUMNS
    held = op.result if op.result.container else next(each for each in op.operands.values() if each.container)
    assert held.container
    return int(np.prod([size or 1 for size in held.shape])) * held.bits // held.container.bits


def _modelled_forms(op: Instruction, seed: int) -> list[Instruction]:
    """One for each source of A, or for each of some descriptors. The first may yet turn out to have no model."""
    if isinstance(op, UnboundMma):
        return [random_binding(op.form_for(), seed, i, narrow=i == 0) for i in range(_DESCRIPTORS)]
    forms = [op.form_for()]
    for source in op.a_sources[1:] if op.a_from is None else ():
        try:
            forms += [form for form in [op.taking_a_from(source)] if form.operands]
        except NotModelledError:
            continue
    return forms


def _rounds(op: Instruction, plan: Plan) -> Iterator[tuple[str, Operands]]:
    """Labelled inputs. The first are those of `golden.generate`, and the labelled ones are small enough to keep."""
    total = plan.cases or -(-DEFAULT_OUTPUTS // _outputs_per_case(op))
    if "tmem" in op.operands and not plan.cases:
        total = min(max(total, default_cases(op)), _TMEM_CASES)
    sample, step = min(default_cases(op), total), max(_ROUND_BYTES // case_bytes(op), 1)
    yield "sample", generate_inputs(op, plan.seed, sample)
    for stream, start in enumerate(range(sample, total, step), start=2):
        yield "", generate_inputs(op, plan.seed, min(step, total - start), stream=stream)
    if isinstance(op, Cvt):
        yield "", conversions.sweep(op)
    elif op.operands.keys() & {"smem", "e"} or op.family == "wmma.mma":
        yield "stress", generate_inputs(op, plan.seed, min(sample, 4), stream=1, stress=True)


def _keep(op: Instruction, inputs: Operands, result: Array, gpu: Backend, plan: Plan, *notes: str) -> tuple[str, ...]:
    if plan.folder is None:
        return ()
    path = plan.folder / file_name(op.name, *notes)
    golden.save(record(op, inputs, result, gpu.origin, plan.seed, () if notes else distribution_names(op)), path)
    return (str(path),)


def _examine(
    op: Instruction,
    inputs: Operands,
    actual: Array,
    case: int,
    gpu: Backend,
    plan: Plan,
    alive: Callable[[], None],
) -> tuple[str, tuple[str, ...]]:
    """Save a mismatching case, and its smallest form."""

    def differs(batch: Mapping[str, Array]) -> Array:
        alive()
        unequal = op.execute(**batch) != gpu.execute(op, **batch)
        return np.asarray(unequal.reshape(len(unequal), -1).any(axis=1))

    one = {name: array[case : case + 1] for name, array in inputs.items()}
    saved = _keep(op, one, actual[case : case + 1], gpu, plan, "mismatch")
    if not differs(one)[0]:
        return "the case passed when it was run again alone", saved
    smallest, nonzero = shrink(op, one, differs)
    return f"shrunk to {nonzero} nonzero inputs", saved + _keep(
        op, smallest, gpu.execute(op, **smallest), gpu, plan, "shrunk"
    )


def trial(op: Instruction, gpu: Backend, plan: Plan, alive: Callable[[], None] = lambda: None) -> Outcome:
    """Compare every round of a form. `alive` is called between launches."""
    so_far = Outcome(op.name, op.family, "passed")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UndefinedBehaviorWarning)
        for i, form in enumerate(_modelled_forms(op, plan.seed)):
            small = i == 0 or not isinstance(op, UnboundMma)
            for label, inputs in _rounds(form, plan):
                expected = form.execute(**inputs)
                alive()
                actual = gpu.execute(form, **inputs)
                found = golden.compare(form, expected, actual)
                saved = so_far.fixtures
                if label and small and plan.save_captures:
                    saved += _keep(form, inputs, actual, gpu, plan, *[label][: label != "sample"])
                if not found.equal and so_far.status == "passed":
                    detail, evidence = _examine(form, inputs, actual, found.first[0].case, gpu, plan, alive)
                    so_far, saved = (
                        replace(so_far, status="mismatch", first=found.first, detail=detail),
                        saved + evidence,
                    )
                so_far = replace(
                    so_far,
                    cases=so_far.cases + len(actual),
                    outputs=so_far.outputs + min(found.outputs, len(actual) * _outputs_per_case(form)),
                    mismatches=so_far.mismatches + found.mismatches,
                    fixtures=saved,
                )
    return so_far
