"""mma and mma.sp: one warp, with every operand in registers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from mmasim.arithmetic import Product, Terms
from mmasim.arrays import Array
from mmasim.chips import Chip
from mmasim.formats import Format
from mmasim.formats.packing import Container
from mmasim.formats.table import B1, BF16, E4M3, E5M2, F16, F32, F64, S4, S8, S32, TF32, U4, U8
from mmasim.instructions.multiply import Multiply, refuse_options
from mmasim.instructions.operands import Operand, State
from mmasim.layouts import Fragment, registers

FP8, INT8, INT4 = (E4M3, E5M2), (S8, U8), (S4, U4)
F64_ROUNDINGS = (None, "rn", "rz", "rm", "rp")
FIRST_BIT_OP = {"xor": 75, "and": 80}

# Types of A and B (any pair), types of C and D, M, each K, and the first compute capability. N is 8.
Row = tuple[tuple[Format, ...], tuple[Format, ...], int, tuple[int, ...], int]
DENSE: tuple[Row, ...] = (
    ((F16,), (F16, F32), 16, (8,), 75),
    ((F16,), (F16, F32), 16, (16,), 80),
    ((BF16,), (F32,), 16, (8, 16), 80),
    ((TF32,), (F32,), 16, (4, 8), 80),
    (FP8, (F16, F32), 16, (16, 32), 89),
    ((F64,), (F64,), 8, (4,), 80),
    ((F64,), (F64,), 16, (4, 8, 16), 90),
    (INT8, (S32,), 8, (16,), 75),
    (INT8, (S32,), 16, (16, 32), 80),
    (INT4, (S32,), 8, (32,), 75),
    (INT4, (S32,), 16, (32, 64), 80),
    ((B1,), (S32,), 8, (128,), 75),
    ((B1,), (S32,), 16, (128, 256), 80),
)
SPARSE: tuple[Row, ...] = (
    ((F16,), (F16, F32), 16, (16, 32), 80),
    ((BF16,), (F32,), 16, (16, 32), 80),
    ((TF32,), (F32,), 16, (8, 16), 80),
    (FP8, (F32,), 16, (64,), 89),
    (INT8, (S32,), 16, (32, 64), 80),
    (INT4, (S32,), 16, (64, 128), 80),
)


@dataclass(frozen=True, kw_only=True, repr=False)
class Mma(Multiply):
    layouts: tuple[str, str] = ("row", "col")

    @property
    def products_per_execution(self) -> int:
        return 4 if self.product.shape == "m8n8k4" and self.product.a is F16 else 1

    @property
    def defined_nibbles(self) -> tuple[int, ...]:
        ordered = self.family.endswith("ordered_metadata") or (self.product.a.is_float and self.product.a.bits <= 8)
        return self.pattern.nibbles if ordered else super().defined_nibbles

    def _fragments(self) -> list[Fragment]:
        """Of A, B, C and D."""
        p = self.product
        a, b, c, d = self.container(p.a), self.container(p.b), Container.of(p.c), Container.of(p.d)
        if self.products_per_execution > 1:
            return list(map(registers.quad_pairs, "abcd", (*self.layouts, "", ""), (a, b, c, d)))
        multiplicands = [registers.multiplicand_a(p.m, p.stored_k, a), registers.multiplicand_b(p.k, p.n, b)]
        return multiplicands + [registers.accumulator(p.m, p.n, each) for each in (c, d)]

    def _describe(self) -> tuple[list[Operand], Operand]:
        a, b, c, d = self._fragments()
        inputs = [
            Operand.holding("a", "the stored half of A" if self.product.sparse else "A", a),
            Operand.holding("b", "B", b),
            Operand.holding("c", "C", c, default=0),
        ]
        return inputs + self._metadata_operands(), Operand.holding("d", "D", d)

    def gather(self, state: State) -> Terms:
        a, b, c = (self.fragment(name).gather(state[name]) for name in "abc")
        return self._read_metadata(Terms(*(each.reshape(-1, *each.shape[-2:]) for each in (a, b, c))), state)

    def arrange(self, terms: Terms, **options: Any) -> dict[str, Array]:
        refuse_options(options, self.name)
        return {name: self.fragment(name).scatter(getattr(terms, name)) for name in "abc"} | self._arrange_metadata(
            terms
        )


def spell(*parts: object) -> str:
    """Join the qualifiers that are present."""
    return ".".join(str(part) for part in parts if part)


def variants(p: Product, chip: Chip) -> list[Product]:
    """A product under each modifier that its types take."""
    if p.a is B1:
        return [replace(p, bit_op=name) for name, first in FIRST_BIT_OP.items() if chip.sm >= first]
    if p.d is S32:
        return [p, replace(p, satfinite=True)]
    return [replace(p, rounding=mode) for mode in F64_ROUNDINGS] if p.d is F64 else [p]


def _products(table: tuple[Row, ...], chip: Chip) -> Iterator[Product]:
    for inputs, accumulators, m, depths, first in table:
        for k, d, a, b in product(depths, accumulators, inputs, inputs) if chip.sm >= first else ():
            yield from variants(Product(m, 8, k, a, b, d, d, sparse=table is SPARSE), chip)


def _mma(family: str, chip: Chip, p: Product, layouts: tuple[str, str] = ("row", "col")) -> Mma:
    modifier = p.rounding or (p.bit_op and f"{p.bit_op}.popc")
    ptx = spell(family, "sync.aligned", p.shape, *layouts, p.satfinite and "satfinite", p.d, p.a, p.b, p.c, modifier)
    return Mma(ptx=ptx, family=family, chip=chip, product=p, layouts=layouts)


def forms(chip: Chip) -> Iterator[Mma]:
    for a, b, (d, c) in product(("row", "col"), ("col", "row"), ((F16, F16), (F32, F16), (F32, F32))):
        yield _mma("mma", chip, Product(8, 8, 4, F16, F16, c, d), (a, b))
    for family, table in (("mma", DENSE), ("mma.sp", SPARSE), ("mma.sp::ordered_metadata", SPARSE)):
        for p in _products(table, chip):
            yield _mma(family, chip, p)
