"""The same inputs on several chips or instructions, and inputs on which they differ."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from mmasim.arithmetic import Rule, Terms
from mmasim.arithmetic.engines import require_subnormals
from mmasim.arithmetic.rules import IntegerSum
from mmasim.arrays import Array
from mmasim.debugger import subjects
from mmasim.errors import OperandError
from mmasim.formats import Format, decode, from_bits
from mmasim.golden import distributions
from mmasim.golden.inputs import check_request
from mmasim.golden.randomness import Random
from mmasim.instructions import Instruction, Multiply
from mmasim.mistakes.scene import as_multiply, by_rule, dot_products, filled, scenes_of_operands, whole_terms

_ROUNDS = 8  # of every distribution, before the search gives up


@dataclass(frozen=True)
class Side:
    """One instruction on one chip. `first` is its result at the first output that differs, or else at the first."""

    instruction: str
    arch: str
    arithmetic: str
    evidence: str
    first: str | None = None
    differing: int = 0  # outputs that are not those of the first side


@dataclass(frozen=True, repr=False)
class Contrast:
    """`verdict` is "differ"; "equal" on the inputs given or tried; or "identical" if they add by the same rule.

    `inputs` are those that a search found, as the matrix call takes them; `example` lists their nonzero elements.
    """

    verdict: Literal["differ", "equal", "identical"]
    sides: tuple[Side, ...]
    outputs: int = 0
    element: tuple[int, ...] | None = None
    example: tuple[str, ...] = ()
    inputs: Mapping[str, Array] | None = field(default=None, compare=False)
    results: tuple[Array, ...] = field(default=(), compare=False)

    def __repr__(self) -> str:
        differing = max(side.differing for side in self.sides)
        lines = [
            {
                "identical": "They cannot differ: in the model they add by the same rule.",
                "equal": f"They add by different rules, but agree on all {self.outputs:,} outputs.",
                "differ": "They can differ. With every other element zero:"
                if self.inputs
                else f"They differ in {differing:,} of {self.outputs:,} outputs.",
            }[self.verdict],
            *(f"  {each}" for each in self.example),
        ]
        for side in self.sides:
            lines += ["", f"{side.instruction} on {side.arch}"]
            lines += [f"  D{list(self.element or ())} = {side.first}"] if side.first else []
            lines += [f"  {side.arithmetic}", f"  evidence: {side.evidence}"]
        return "\n".join(lines)


def _essence(rule: Rule) -> Rule:
    """Without clamping, it does not matter how many integers one instruction sums."""
    return replace(rule, block=0) if isinstance(rule, IntegerSum) and not rule.satfinite else rule


def _unlike(ops: Sequence[Multiply], results: Sequence[Array]) -> list[Array]:
    """Where each result is not the first: in its bits, or in its value and sign if the types differ."""

    def canonical(codes: Array, fmt: Format) -> Array:
        values = decode(codes, fmt).astype(np.float64)
        return np.where(np.isnan(values), np.nan, values).view(np.uint64)

    if len({op.product.d for op in ops}) > 1:
        results = [canonical(codes, op.product.d) for op, codes in zip(ops, results)]
    return [each != results[0] for each in results]


def _side(op: Multiply) -> Side:
    return Side(op.name, op.arch, str(op.arithmetic), str(op.evidence))


def _contrast(ops: Sequence[Multiply], results: Sequence[Array]) -> Contrast:
    unlike = _unlike(ops, results)
    anywhere = np.any(unlike, axis=0)
    at = tuple(map(int, np.unravel_index(np.argmax(anywhere), anywhere.shape)))
    sides = tuple(
        replace(_side(op), first=subjects.shown(d[at], op.product.d), differing=int(mask.sum()))
        for op, d, mask in zip(ops, results, unlike)
    )
    same_rule = len({_essence(op.arithmetic) for op in ops}) == 1
    verdict: Any = "differ" if anywhere.any() else "identical" if same_rule else "equal"
    typed = tuple(d.view(op.product.d.dtype) for op, d in zip(ops, results))
    return Contrast(verdict, sides, anywhere.size, at, results=typed)


def _on_matrices(op: Multiply, matrices: Mapping[str, object]) -> Array:
    terms, batch = whole_terms(op, matrices)
    return by_rule(op.arithmetic, terms, None).reshape(batch + terms.c.shape[1:])


def _on_operands(op: Multiply, operands: Mapping[str, Any]) -> Array:
    scenes = scenes_of_operands(op, operands, warn=True)
    order = np.argsort(np.concatenate([subjects.case_numbers(scene) for scene in scenes]), kind="stable")
    d = np.concatenate([scene.compute(scene.terms) for scene in scenes])[order]
    return np.asarray(d if len(d) > 1 else d[0])


def _simpler(terms: Terms, op: Multiply) -> Iterator[tuple[str, tuple[int, ...], int]]:
    """Masks to try on single elements: first to clear each whole, then its fraction from the low end."""
    places = [(x, index) for x in "cab" for index in np.ndindex(getattr(terms, x).shape)]
    yield from ((x, index, 0) for x, index in places)
    for x, index in places:
        fmt = getattr(op.product, x)
        if getattr(terms, x)[index]:
            yield from ((x, index, -1 << bits) for bits in range(fmt.fraction_bits + fmt.ignored_bits, 0, -1))


def _shrunk(terms: Terms, op: Multiply, differ: Callable[[Terms], bool]) -> Terms:
    """Simplify a 1 x 1 product in place, as long as the results still differ."""
    for x, index, mask in _simpler(terms, op):
        array = getattr(terms, x)
        if (before := int(array[index])) & mask != before:
            array[index] = before & mask
            if not differ(terms):
                array[index] = before
    return terms


def _as_matrices(op: Multiply, one: Terms, m: int, n: int) -> dict[str, Array]:
    """A 1 x 1 product as the first row and column of matrices that are otherwise zero, or scaled alike."""
    p, k = op.product, one.b.shape[1]
    a, b, c = np.zeros((m, k), one.a.dtype), np.zeros((k, n), one.b.dtype), np.zeros((m, n), one.c.dtype)
    columns = np.arange(k) if one.rows is None else one.rows.ravel()
    a[0, columns], b[:, 0], c[0, 0] = one.a.ravel(), one.b.ravel(), one.c.item()
    matrices = {"A": from_bits(a, p.a), "B": from_bits(b, p.b), "C": from_bits(c, p.c)}
    if one.rows is not None:
        matrices["keep"] = np.tile(np.isin(np.arange(k), columns), (m, 1))
    if p.scale and one.sf_a is not None and one.sf_b is not None:
        scales = {"sf_a": np.repeat(one.sf_a[0], m, axis=0), "sf_b": np.repeat(one.sf_b[0], n, axis=1)}
        matrices |= {name: from_bits(codes, p.scale) for name, codes in scales.items()}
    return matrices


def _listed(op: Multiply, matrices: Mapping[str, Array]) -> Iterator[str]:
    p = op.product
    for name, fmt in {"A": p.a, "B": p.b, "C": p.c, "sf_a": p.scale, "sf_b": p.scale}.items():
        if fmt:
            codes = matrices[name].view(fmt.bits_dtype)
            first = codes[:, :1] if name in ("B", "sf_b") else codes[:1]
            for at in np.argwhere((first != 0) | (fmt is p.scale)):
                yield f"{name}{at.tolist()} = {subjects.shown(first[tuple(at)], fmt)}"


def _search(ops: Sequence[Multiply], seed: int) -> Contrast:
    op, sides = ops[0], tuple(map(_side, ops))
    kinds = {(p.a, p.b, p.c, p.sparse, p.scale, p.scale and (p.k, p.scales)) for p in (each.product for each in ops)}
    if len(kinds) > 1:
        raise OperandError("these instructions take different types, sparsity or scales; pass matrices that suit all")
    if len({_essence(each.arithmetic) for each in ops}) == 1:
        return Contrast("identical", sides)

    def unlike(terms: Terms) -> Array:
        return np.asarray(np.any(_unlike(ops, [by_rule(each.arithmetic, terms) for each in ops]), axis=0))

    p, random = replace(op.product, m=16, n=8, k=math.lcm(*(each.k for each in ops))), Random(seed)
    names = np.repeat(distributions.names_for(p), _ROUNDS)
    nibbles = np.full((len(names), p.m, p.k // op.pattern.group), op.pattern.nibbles[0], np.uint8)
    terms = distributions.draw(random, p, names, op.pattern.columns(nibbles) if p.sparse else None)
    if not (found := np.argwhere(unlike(terms))).size:
        return Contrast("equal", sides, terms.c.size)
    one = _shrunk(dot_products(terms, *found[:1].T), op, lambda terms: bool(unlike(terms).any()))
    inputs = _as_matrices(op, one, max(each.m for each in ops), max(each.n for each in ops))
    contrast = _contrast(ops, [_on_matrices(each, inputs) for each in ops])
    return replace(contrast, example=tuple(_listed(op, inputs)), inputs=inputs)


def compare(
    ops: Sequence[Instruction],
    A: object = None,
    B: object = None,
    C: object = None,
    *,
    keep: object = None,
    sf_a: object = None,
    sf_b: object = None,
    operands: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> Contrast:
    """Run the same inputs through several instructions, or without inputs, look for some on which they differ.

    Matrices may have any M and N, and a K of several instructions, which are then chained.
    """
    if isinstance(ops, Instruction) or len(multiplies := [as_multiply(op) for op in ops]) < 2:
        raise OperandError("compare needs at least two instructions, or one on two chips")
    require_subnormals()
    matrices = {"A": A, "B": B, "C": C, "keep": keep, "sf_a": sf_a, "sf_b": sf_b}
    if operands is None and all(value is None for value in matrices.values()):
        check_request(seed, 1)
        return _search(multiplies, seed)
    subjects.require_one_kind(matrices, operands)
    if operands is not None:
        results = [_on_operands(op, operands) for op in multiplies]
        if len({each.shape for each in results}) > 1:
            raise OperandError("these instructions differ in shape, so they share no operands; pass matrices")
        return _contrast(multiplies, results)
    matrices = filled(multiplies[0], matrices, math.lcm(*(op.k for op in multiplies))) | {"C": C}
    return _contrast(multiplies, [_on_matrices(op, matrices) for op in multiplies])
