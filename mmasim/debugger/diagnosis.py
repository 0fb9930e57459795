"""From a kernel's wrong output to the known mistakes that reproduce it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from mmasim import formats
from mmasim.arrays import as_array, flatten_batch
from mmasim.debugger import subjects, symptoms
from mmasim.debugger.search import Symptom
from mmasim.errors import OperandError, either
from mmasim.formats import Format
from mmasim.formats.table import BF16, F16, F32
from mmasim.instructions import Instruction
from mmasim.mistakes import MISTAKES, Mistake
from mmasim.mistakes.faults import narrowed
from mmasim.mistakes.scene import Scene, Variant
from mmasim.mistakes.stored import Tiling

MOST_PRODUCTS = 1 << 26
_LISTED = 4
Key = tuple[str, str]  # of a variant: its detail and its layout


@dataclass(frozen=True)
class Way:
    """A variant of a mistake that fits, and the tiles, if any were assumed, under which it does."""

    detail: str
    layouts: tuple[str, ...]
    reads_outside: bool  # memory of which nothing is known
    unpredicted: int  # the outputs that come from there, unless zeros there reproduce them

    def __str__(self) -> str:
        others = f"; or {len(self.layouts) - 1} more" if len(self.layouts) > 1 else ""
        return (
            self.detail
            + (f" (with tiles {self.layouts[0]}{others})" if self.layouts else "")
            + (f"; {self.unpredicted:,} outputs then come from outside the tile" if self.unpredicted else "")
            + ("; it then reads zeros outside the tile" if self.reads_outside and not self.unpredicted else "")
        )


@dataclass(frozen=True)
class Finding:
    name: str  # in `mmasim.mistakes.MISTAKES`
    about: str
    fix: str
    ways: tuple[Way, ...]

    def __str__(self) -> str:
        more = [f"and {len(self.ways) - _LISTED} more ways"] if len(self.ways) > _LISTED else []
        return "\n  ".join([f"{self.name}: {self.about}", *map(str, self.ways[:_LISTED]), *more, f"fix: {self.fix}"])


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """`verdict` is "correct"; "explained" if the findings reproduce every bit; "consistent" if they reproduce all
    that does not come from unknown memory; or "unexplained"."""

    verdict: Literal["correct", "explained", "consistent", "unexplained"]
    outputs: int
    mismatches: int
    findings: tuple[Finding, ...] = ()
    where: str = ""
    first: str = ""
    relative_error: float | None = 0.0  # the largest, over the summed magnitudes of its terms; None if not finite
    rounding_sized: bool = True
    tried: int = 0  # variants
    notes: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(finding.name for finding in self.findings)

    def __repr__(self) -> str:
        if self.verdict == "correct":
            return "\n".join([f"All {self.outputs:,} outputs are what the instruction gives.", *self.notes])
        size = (
            "Some outputs are infinite or NaN on one side only"
            if self.relative_error is None
            else f"The largest error is {self.relative_error:.2g} of its terms' summed magnitudes"
        )
        lines = [
            f"{self.mismatches:,} of {self.outputs:,} outputs are wrong, in {self.where}; first {self.first}.",
            f"{size}: {'the size of rounding' if self.rounding_sized else 'too large for rounding'}.",
            "",
            {
                "explained": "Reproduced bit for bit by:",
                "consistent": "Nothing reproduces every bit. All that stays inside the tiles is reproduced by:",
                "unexplained": f"No known mistake fits ({self.tried:,} variants tried).",
            }[self.verdict],
        ]
        return "\n".join([*lines, *map(str, self.findings), *self.notes])


def _matrix_symptom(scene: Scene, D: object, batch: tuple[int, ...], stored_as: Format | None) -> Symptom:
    d, shape = scene.op.product.d, batch + scene.terms.c.shape[1:]
    actual = np.asarray(formats.to_bits(D, d, "D"))
    if actual.ndim and actual.shape != shape:
        raise OperandError(f"D has shape {list(actual.shape)}, and A x B has {list(shape)}")
    actual, expected = np.broadcast_to(actual, shape).reshape(scene.terms.c.shape), scene.compute(scene.terms)
    expected = narrowed(expected, d, stored_as) if stored_as else expected
    return Symptom(scene, expected, actual, np.ones(actual.shape, bool), stored_as)


def _operand_symptom(scene: Scene, D: object, batch: tuple[int, ...]) -> Symptom:
    op, state = scene.op, scene.state
    assert state is not None
    result, shape = op.result.convert(as_array(D, "D")), op.result_shape(state)
    if result.shape != batch + shape:
        raise OperandError(f"D has shape {list(result.shape)}, and the result of execute has {list(batch + shape)}")
    d = scene.compute(scene.terms)
    expected, flipped = (scene.collect(op.scatter(each, state)) for each in (d, d ^ 1))
    actual = scene.collect(flatten_batch(result, batch, len(shape))[state.cases])
    return Symptom(scene, expected, actual, expected != flipped, None)


def _ways(mistake: Mistake, found: list[Symptom], tried: set[tuple[str, ...]]) -> Iterator[Way]:
    """The variants that fit every scene. One that does not apply to a scene fits it if nothing is wrong there."""
    fitting: dict[Key, int] = {}
    outside: set[Key] = set()

    def candidates(scene: Scene, applied: set[Key]) -> Iterator[Variant]:
        for variant in mistake.variants(scene):
            applied.add(key := (variant.detail, variant.layout))
            if not fitting or key in fitting:
                yield variant

    for symptom in sorted(found, key=lambda each: not each.wrong.any()):
        applied: set[Key] = set()
        fits = {}
        for variant, unpredicted in symptom.fitting(candidates(symptom.scene, applied)):
            key = variant.detail, variant.layout
            fits[key] = fitting.get(key, 0) + unpredicted
            if variant.unknown is not None and variant.unknown.any():
                outside.add(key)
        tried.update((mistake.name, *key) for key in applied)
        harmless = {} if symptom.wrong.any() else {key: n for key, n in fitting.items() if key not in applied}
        if not (fitting := fits | harmless):
            return
    layouts: dict[tuple[str, bool, int], list[str]] = {}
    for (detail, layout), unpredicted in fitting.items():
        layouts.setdefault((detail, (detail, layout) in outside, unpredicted), []).extend([layout] if layout else [])
    for (detail, reads_outside, unpredicted), each in layouts.items():
        yield Way(detail, tuple(sorted(each, key=len)), reads_outside, unpredicted)


def _findings(found: list[Symptom]) -> tuple[tuple[Finding, ...], bool, int]:
    """The findings, whether they are exact, and how many variants were tried."""
    tried: set[tuple[str, ...]] = set()
    ways = {mistake: list(_ways(mistake, found, tried)) for mistake in MISTAKES.values()}
    # What predicts the most outputs explains the most.
    least = min((way.unpredicted for each in ways.values() for way in each), default=0)
    best = {mistake: tuple(way for way in each if way.unpredicted == least) for mistake, each in ways.items()}
    findings = tuple(Finding(mistake.name, mistake.about, mistake.fix, each) for mistake, each in best.items() if each)
    return findings, not least, len(tried)


def _seems_stored_as(symptom: Symptom) -> Format | None:
    """A narrower type that holds every output, but not every expected one."""
    for fmt in (BF16, F16) if symptom.scene.op.product.d is F32 and not symptom.stored_as else ():
        holds = [(narrowed(each, F32, fmt) == each).all() for each in (symptom.actual, symptom.expected)]
        if holds == [True, False]:
            return fmt
    return None


def _notes(found: list[Symptom], verdict: str) -> Iterator[str]:
    scene, p = found[0].scene, found[0].scene.op.product
    if verdict == "correct" and any(symptoms.has_untruncated_tf32(each.scene.terms, p.a) for each in found):
        yield "The instruction truncates these f32 inputs to tf32; a reference that rounds or keeps them is more exact."
    if verdict == "correct" and scene.state is not None:
        yield "If it is not what you meant, the operands hold the mistake: diagnose the matrices that you meant."
    if verdict == "unexplained" and scene.state is None and (narrow := _seems_stored_as(found[0])):
        yield f"Every output is an exact {narrow}; if the kernel converts D, say so with --stored-as or stored_as."
    if scene.op.evidence.arithmetic == "derived" and verdict != "correct":
        yield f"The model of this instruction on {scene.op.arch} has not been checked against hardware."


def _first(found: list[Symptom], batched: bool) -> str:
    symptom = min((each for each in found if each.wrong.any()), key=lambda each: subjects.case_numbers(each.scene)[0])
    at, d = tuple(np.argwhere(symptom.wrong)[0]), symptom.scene.op.product.d
    case = f" of case {subjects.case_numbers(symptom.scene)[at[0]]}" * batched
    got, expected = subjects.shown(symptom.actual[at], d), subjects.shown(symptom.expected[at], d)
    return f"D[{at[1]}, {at[2]}]{case} is {got}, not {expected}"


def _conclude(found: list[Symptom], batched: bool) -> Diagnosis:
    wrong = np.concatenate([each.wrong for each in found])
    if not wrong.any():
        return Diagnosis("correct", wrong.size, 0, notes=tuple(_notes(found, "correct")))
    findings, exact, tried = _findings(found)
    verdict: Any = "unexplained" if not findings else "explained" if exact else "consistent"
    error = max(symptoms.relative_error(each.scene, each.expected, each.actual) for each in found)
    return Diagnosis(
        verdict,
        wrong.size,
        int(wrong.sum()),
        findings,
        f"{symptoms.spans(wrong, 'row')} and {symptoms.spans(wrong, 'column')}",
        _first(found, batched),
        error if math.isfinite(error) else None,
        error <= max(symptoms.rounding_limit(each.scene, each.stored_as or _seems_stored_as(each)) for each in found),
        tried,
        tuple(_notes(found, verdict)),
    )


def diagnose(
    op: Instruction,
    A: object = None,
    B: object = None,
    C: object = None,
    *,
    D: object,
    keep: object = None,
    sf_a: object = None,
    sf_b: object = None,
    operands: Mapping[str, Any] | None = None,
    swizzle: str | int | None = None,
    major_a: str | None = None,
    major_b: str | None = None,
    tile_k: int | None = None,
    stored_as: str | Format | None = None,
) -> Diagnosis:
    """Find the known mistakes that turn the inputs that a kernel was meant to use into the `D` that it gave.

    The matrices may span several instructions each way. With `operands` instead, `D` is like the result of `execute`.
    Every kind of shared-memory tile is tried, unless `swizzle`, `major_a`, `major_b` and `tile_k` narrow them down.
    `stored_as` is "f16" or "bf16" if the kernel rounds an f32 D to nearest before it stores it.
    """
    matrices = {"A": A, "B": B, "C": C, "keep": keep, "sf_a": sf_a, "sf_b": sf_b}
    scenes, batch = subjects.scenes(op, matrices, operands, Tiling(swizzle, major_a, major_b, tile_k))
    if (products := sum(scene.terms.products for scene in scenes)) > MOST_PRODUCTS:
        raise OperandError(
            f"this is {products:,} products, and diagnose takes {MOST_PRODUCTS:,}; pass the rows of A and the "
            "columns of B of one block's tile"
        )
    narrow = None if stored_as is None else formats.get(stored_as)
    if narrow and (narrow not in (F16, BF16) or scenes[0].op.product.d is not F32 or operands is not None):
        raise OperandError(f"stored_as is {either((F16, BF16))}, and is for matrices whose D is f32")
    _ = scenes[0].stored  # a tiling that cannot be is refused even if nothing is wrong
    if operands is None:
        return _conclude([_matrix_symptom(scenes[0], D, batch, narrow)], bool(batch))
    return _conclude([_operand_symptom(scene, D, batch) for scene in scenes], bool(batch))
