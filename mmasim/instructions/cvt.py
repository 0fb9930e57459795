"""cvt to and from the formats that tensor cores take. One execution is one thread."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import ClassVar

import numpy as np

from mmasim.arrays import Array
from mmasim.chips import Chip
from mmasim.formats import Format, decode
from mmasim.formats.packing import Container, join, split
from mmasim.formats.rounding import round_bits
from mmasim.formats.table import BF16, F16, F32, TF32
from mmasim.instructions.base import Instruction
from mmasim.instructions.mma import FP8, spell
from mmasim.instructions.operands import Operand, State

NO, YES, EITHER = (False,), (True,), (False, True)
# Results, elements in the result, sources, roundings, .relu, .satfinite, and the first compute capability.
Row = tuple[tuple[Format, ...], int, tuple[Format, ...], tuple[str, ...], tuple[bool, ...], tuple[bool, ...], int]
TABLE: tuple[Row, ...] = (
    ((F16,), 1, (F32,), ("rn", "rz"), NO, EITHER, 75),
    ((F16,), 1, (F32,), ("rm", "rp"), NO, NO, 75),
    ((F16,), 1, (F32,), ("rn", "rz"), YES, EITHER, 80),
    ((BF16,), 1, (F32,), ("rn", "rz"), EITHER, EITHER, 80),
    ((BF16,), 1, (F32,), ("rm", "rp"), NO, NO, 80),
    ((F16, BF16), 2, (F32,), ("rn", "rz"), EITHER, EITHER, 80),
    ((TF32,), 1, (F32,), ("rna",), NO, EITHER, 80),
    ((TF32,), 1, (F32,), ("rn", "rz"), EITHER, NO, 90),
    (FP8, 2, (F32, F16), ("rn",), EITHER, YES, 89),
    ((F16,), 2, FP8, ("rn",), EITHER, NO, 89),
)


@dataclass(frozen=True, kw_only=True, repr=False)
class Cvt(Instruction):
    """f32 sources take a register each, the first landing highest; narrower ones come packed in `a`."""

    target: Format
    source: Format
    count: int
    rounding: str
    relu: bool
    satfinite: bool
    threads: ClassVar[int] = 1

    @property
    def types(self) -> tuple[Format, ...]:
        return self.target, self.source

    @property
    def source_names(self) -> str:
        return "abef"[: self.count] if self.source is F32 else "a"

    def _describe(self) -> tuple[list[Operand], Operand]:
        def word(name: str, fmt: Format, count: int) -> Operand:
            container = Container.of(fmt)
            return Operand(name, "registers", _type_name(fmt, count), container.bits * count, container=container)

        inputs = [word(name, self.source, self.count // len(self.source_names)) for name in self.source_names]
        return inputs, word("d", self.target, self.count)

    def convert(self, codes: Array) -> Array:
        """Convert raw codes, element by element."""
        if self.rounding == "rna":
            return self._expanded_rna(codes)
        values = decode(codes, self.source)
        if self.relu:
            values = np.where(values <= 0, 0.0, values)
        return round_bits(values, self.target, self.rounding, self.satfinite)

    def _expanded_rna(self, codes: Array) -> Array:
        """The compiler's integer code. Against the manual, it can turn a NaN into infinity or a finite number."""
        step = np.uint32(1 << TF32.ignored_bits)

        def not_finite(bits: Array) -> Array:
            return np.asarray(bits & F32.infinity_code == F32.infinity_code)

        rounded = np.where(not_finite(codes), codes, codes + step // 2) & ~(step - 1)
        return np.where(not_finite(rounded) & self.satfinite, rounded - step, rounded)

    def _run(self, state: State) -> Array:
        words = np.stack([state[name] for name in reversed(self.source_names)], axis=-1)
        codes = self.convert(split(words, Container.of(self.source).bits))
        return join(codes, Container.of(self.target).bits, self.result.dtype)[:, 0]


def _type_name(fmt: Format, count: int) -> str:
    return f"{fmt}x{count}" if count > 1 else fmt.name


def forms(chip: Chip) -> Iterator[Cvt]:
    for targets, count, sources, roundings, relus, saturations, first in TABLE:
        choices = product(targets, sources, roundings, relus, saturations)
        for target, source, rounding, relu, satfinite in choices if chip.sm >= first else ():
            types = _type_name(target, count), _type_name(source, 1 if source is F32 else count)
            yield Cvt(
                ptx=spell("cvt", rounding, relu and "relu", satfinite and "satfinite", *types),
                family="cvt",
                chip=chip,
                target=target,
                source=source,
                count=count,
                rounding=rounding,
                relu=relu,
                satfinite=satfinite,
            )
