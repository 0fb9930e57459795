"""What `execute` takes: operand descriptions, and users' arrays checked against them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from mmasim import errors
from mmasim.arrays import Array, as_array, broadcast_batch, first, flatten_batch, leading, raw_bits, unsigned
from mmasim.errors import OperandError, either
from mmasim.formats import Format, to_bits
from mmasim.formats.packing import Container, join, split
from mmasim.layouts import Fragment

Kind = Literal["registers", "scalar", "descriptor", "memory", "matrix", "immediate"]


@dataclass(frozen=True)
class Operand:
    """One input or result of `execute`: raw words of `bits` bits, shaped [..., *shape].

    A "scalar" is the same for all threads, a "matrix" is in global memory, and None in a shape is any size.
    """

    name: str
    kind: Kind
    about: str
    bits: int = 32
    shape: tuple[int | None, ...] = ()
    container: Container | None = None  # where the words hold numbers
    fragment: Fragment | None = None
    default: int | None = None  # None if the operand is required
    choices: tuple[int, ...] = ()  # if set, the operand is a small signed integer and not raw bits

    @classmethod
    def holding(cls, name: str, about: str, fragment: Fragment, default: int | None = None) -> "Operand":
        bits, shape = fragment.register_bits, fragment.register_shape
        return cls(name, "registers", about, bits, shape, fragment.container, fragment, default)

    @classmethod
    def immediate(cls, name: str, about: str, *choices: int) -> "Operand":
        """The first choice is the default."""
        return cls(name, "immediate", about, default=choices[0], choices=choices)

    @property
    def format(self) -> Format | None:
        return self.container.format if self.container else None

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.int32) if self.choices else unsigned(self.bits)

    @property
    def is_metadata(self) -> bool:
        """cvt has an `e` too, which is a number."""
        return self.name == "e" and self.fragment is not None

    @property
    def listed_choices(self) -> str:
        """A long list has no gaps."""
        return either(self.choices) if len(self.choices) < 8 else f"{min(self.choices)} to {max(self.choices)}"

    def convert(self, value: object) -> Array:
        """A user's value as raw words."""
        array = as_array(value, self.name)
        if self.choices:
            if (bad := ~np.isin(array, self.choices)).any():
                raise OperandError(f"{first(self.name, bad)} is {array[bad][0]}; pass {self.listed_choices}")
            return array.astype(self.dtype)
        if self.format and array.dtype == self.format.dtype and array.itemsize * 8 == self.bits:
            return array.view(self.dtype)
        if self.kind == "memory" and array.itemsize * 8 != self.bits:
            raise OperandError(
                f"{self.name} must be {self.dtype}, not {array.dtype}; pass {self.name}.view('{self.dtype}')"
            )
        if (
            array.dtype.kind in "iu"
            and array.itemsize < 4
            and not self.container
            and self.kind in ("scalar", "registers")
        ):
            array = array.astype(np.int64)  # an address or a count, and not packed bits
        return raw_bits(array, self.name, self.bits)

    def from_values(self, values: object) -> Array:
        """Raw words from the numbers that they hold, listed along the last axis."""
        assert self.container
        fields = self.container.wrap(to_bits(values, self.container.format, self.name))
        per_word = self.bits // self.container.bits
        if per_word == 1:
            return fields
        *outer, last = self.shape or (1,)
        leading(fields, (*outer, (last or 0) * per_word), f"{self.name}, given as values,")
        words = join(fields, self.container.bits, self.dtype)
        return words if self.shape else words[..., 0]

    def to_values(self, words: Array) -> Array:
        """The inverse of `from_values`, in the format's own type."""
        assert self.container
        fields = split(words if self.shape else words[..., None], self.container.bits)
        values = self.container.unwrap(fields).view(self.container.format.dtype)
        return values if self.shape or values.shape[-1] > 1 else values[..., 0]


SMEM = Operand("smem", "memory", "shared memory, indexed by address", bits=8, shape=(None,))


@dataclass(frozen=True)
class State:
    """Checked operands for a run of executions: one leading axis of cases, and one value of each immediate."""

    arrays: Mapping[str, Array]
    batch: tuple[int, ...]  # the shape that the caller's leading dimensions broadcast to
    cases: Array  # flat indices into that
    immediates: Mapping[str, int] = field(default_factory=dict)
    warned: set[str] = field(default_factory=set)

    def __getitem__(self, name: str) -> Array:
        return self.arrays[name]

    def __len__(self) -> int:
        return len(self.cases)

    def where(self, case: int) -> str:
        """Name a case in a message, unless there is no batch."""
        index = [int(at) for at in np.unravel_index(self.cases[case], self.batch)] if self.batch else []
        return f" in case {index}" if index else ""

    def only(self, chosen: slice | Array) -> "State":
        """Some of the cases."""
        arrays = {name: array[chosen] for name, array in self.arrays.items()}
        return replace(self, arrays=arrays, cases=self.cases[chosen])

    def warn(self, topic: str, message: str) -> None:
        """Warn of undefined behaviour, once per call and topic."""
        if topic not in self.warned:
            self.warned.add(topic)
            errors.warn(message)

    def runs(self, operands: Mapping[str, Operand], most: int) -> Iterator["State"]:
        """Split into runs of at most `most` cases that agree on every immediate."""
        names = [name for name, operand in operands.items() if operand.kind == "immediate"]
        key = np.zeros(len(self), np.int64)
        for name in names:
            key = key * 64 + self[name]
        settings = np.unique(key)
        for setting in settings:
            members = np.flatnonzero(key == setting)
            immediates = {name: int(self[name][members[0]]) for name in names}
            for start in range(0, len(members), most):
                chosen = slice(start, start + most) if len(settings) == 1 else members[start : start + most]
                yield replace(self.only(chosen), immediates=immediates)


def check_operands(operands: Mapping[str, Operand], given: Mapping[str, object], owner: str) -> State:
    """Convert, default and broadcast what a caller passed."""
    if unknown := [name for name in given if name not in operands]:
        raise OperandError(f"{owner} has no operand {unknown[0]}; it takes {either(operands, 'and')}")
    if missing := [name for name, operand in operands.items() if name not in given and operand.default is None]:
        raise OperandError(f"{owner} needs {either((f'{name} ({operands[name].about})' for name in missing), 'and')}")
    arrays = {}
    for name, operand in operands.items():
        if name in given:
            array = operand.convert(given[name])
            arrays[name] = np.ascontiguousarray(array) if operand.kind == "memory" and array.ndim else array
        else:
            arrays[name] = np.full([size or 0 for size in operand.shape], operand.default, operand.dtype)
    batch = broadcast_batch({name: leading(array, operands[name].shape, name) for name, array in arrays.items()})
    flat = {name: flatten_batch(array, batch, len(operands[name].shape)) for name, array in arrays.items()}
    return State(flat, batch, np.arange(int(np.prod(batch))))
