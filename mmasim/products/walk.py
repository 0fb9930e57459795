"""One tile of the result: the walk along K that a schedule describes."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from threading import Event
from typing import Self

import numpy as np

from mmasim import arithmetic, formats
from mmasim.arithmetic import Rule, Terms, expansions
from mmasim.arithmetic.engines import choose
from mmasim.arithmetic.rules import FmaChain, ScalarF32, ThroughF32
from mmasim.arrays import Array
from mmasim.errors import OperandError
from mmasim.formats import Format
from mmasim.formats.table import F32, F64, S32, TF32
from mmasim.products.epilogue import convert
from mmasim.products.problem import Problem
from mmasim.products.schedules import PADDING, Schedule

# One call of an engine is short, so that Ctrl-C is noticed, and its operands fit in the cache.
_CALL_DEPTH = 1024
_CALL_ELEMENTS = 1 << 18


def round_to_tf32(codes: Array, mode: str) -> Array:
    """Add what makes the instruction's truncation round. A NaN stays one."""
    half = 1 << TF32.ignored_bits - 1
    increment = half if mode == "rna" else half - 1 + (codes >> TF32.ignored_bits & 1)
    return np.where(np.isnan(codes.view(np.float32)), np.uint32(F32.nan_code), codes + increment)


@np.errstate(all="ignore")
def _add(x: Array, y: Array, fmt: Format) -> Array:
    if fmt in (S32, F64):
        return np.asarray(x.view(fmt.dtype) + y.view(fmt.dtype)).view(fmt.bits_dtype)
    return expansions.add(x, y, fmt)


@dataclass(frozen=True)
class Walk:
    """A schedule, laid out for one problem."""

    schedule: Schedule
    rule: Rule
    engine: str
    chained: Format  # what one instruction hands to the next
    total: Format
    slices: list[Array]
    stop: Event = field(default_factory=Event)

    @classmethod
    def of(cls, problem: Problem, schedule: Schedule, engine: str | None = None) -> Self:
        p, rule, chained = problem.op.product, problem.op.arithmetic, problem.op.product.d
        schedule.check(p)
        if schedule.residue == "first" and problem.k % problem.grain:
            raise OperandError(f"with residue='first', K must be a multiple of {problem.grain}, not {problem.k}")
        if isinstance(rule, ThroughF32):  # such an instruction can only begin or end a chain of f32 ones
            rule, chained = rule.inner, F32
        engine = engine or choose(rule, problem.products)
        return cls(schedule, rule, engine, chained, schedule.accumulator(p), schedule.slices(problem.k, p.k))

    @property
    def compiled(self) -> bool:
        return self.engine == "numba" and not isinstance(self.rule, ScalarF32)

    def sums(self, tile: Problem, seed: Array | None) -> Array:
        """The finished sums, in the format `total`. `seed` is in that format too, and starts slice 0."""
        partials = (self._slice(tile, self.slices[each], None if each else seed) for each in self.schedule.sequence())
        if self.schedule.order == "pairwise":
            return self._tree(partials, len(self.slices))
        total = next(partials)
        for partial in partials:
            total = _add(total, partial, self.total)
        return total

    def _tree(self, partials: Iterator[Array], count: int) -> Array:
        """Neighbours are added, then neighbouring pairs, and so on."""
        if count == 1:
            return next(partials)
        left = 1 << (count - 1).bit_length() - 1
        return _add(self._tree(partials, left), self._tree(partials, count - left), self.total)

    def _slice(self, tile: Problem, positions: Array, seed: Array | None) -> Array:
        start = np.zeros(tile.shape, self.total.bits_dtype) if seed is None else np.broadcast_to(seed, tile.shape)
        if self.schedule.promote_every:
            sums = self._promoted(tile, positions, start, self.schedule.promote_every)
        else:
            chain = self._chain(tile, positions[None], convert(start, self.total, self.chained))
            sums = convert(chain, self.chained, self.total)
        if self.schedule.partial_type and len(self.slices) > 1:
            narrow = formats.get(self.schedule.partial_type)
            return convert(convert(sums, self.total, narrow), narrow, self.total)
        return sums

    def _promoted(self, tile: Problem, positions: Array, total: Array, every: int) -> Array:
        """Runs between promotions do not depend on each other, so a small tile takes many as one batch."""
        every = min(every, len(positions)) or every
        runs = np.pad(positions, (0, -len(positions) % every), constant_values=PADDING).reshape(-1, every)
        cases, m, n = tile.shape
        together = max(_CALL_ELEMENTS // (cases * (m * n + (m + n) * every)), 1)
        for first in range(0, len(runs), together):
            group = runs[first : first + together]
            partials = self._chain(tile, group, np.zeros((len(group) * cases, m, n), self.chained.bits_dtype))
            with np.errstate(all="ignore"):
                values = total.view(np.float32)
                for partial in partials.view(self.chained.dtype).reshape(-1, *tile.shape):
                    values = values + partial
            total = values.view(np.uint32)
        return np.where(np.isnan(total.view(np.float32)), np.uint32(F32.nan_code), total)

    def _chain(self, tile: Problem, positions: Array, c: Array) -> Array:
        step = tile.op.k
        depth = max(_CALL_DEPTH, _CALL_ELEMENTS // c.size if self.compiled else 0) // step * step
        depth = step if self.engine == "reference" and isinstance(self.rule, FmaChain) else depth
        for start in range(0, positions.shape[1], depth):
            if self.stop.is_set():
                raise CancelledError
            terms = self._rounded(tile.terms(positions[:, start : start + depth], c))
            c = arithmetic.multiply(self.rule, terms, self.engine)
        return c

    def _rounded(self, terms: Terms) -> Terms:
        mode = self.schedule.round_inputs
        return replace(terms, a=round_to_tf32(terms.a, mode), b=round_to_tf32(terms.b, mode)) if mode else terms
