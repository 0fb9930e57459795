"""Elements packed into registers and bytes, the first in the lowest bits."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mmasim.arrays import Array, raw_bits, unsigned
from mmasim.errors import OperandError
from mmasim.formats.codes import from_bits
from mmasim.formats.rounding import to_bits
from mmasim.formats.table import Format, get


def split(words: Array, width: int) -> Array:
    """Cut the last axis of unsigned words into fields of `width` bits, which divides or is a multiple of 8."""
    words = np.ascontiguousarray(words)
    if width >= 8:
        return words.view(unsigned(width))
    octets = words.view(np.uint8)
    if width == 1:
        return np.unpackbits(octets, axis=-1, bitorder="little")
    fields = np.stack([octets >> shift & (1 << width) - 1 for shift in range(0, 8, width)], axis=-1)
    return fields.reshape(*octets.shape[:-1], octets.shape[-1] * 8 // width)


def join(fields: Array, width: int, word: np.dtype[Any] | type) -> Array:
    """The inverse of `split`."""
    fields = np.ascontiguousarray(fields, unsigned(width))
    if width == 1:
        fields = np.packbits(fields, axis=-1, bitorder="little")
    elif width < 8:
        per_byte = 8 // width
        fields = np.bitwise_or.reduce([fields[..., i::per_byte] << i * width for i in range(per_byte)])
    return np.ascontiguousarray(fields).view(word)


@dataclass(frozen=True)
class Container:
    """The `bits` that one element occupies, with its code starting at bit `shift` and zeros around it."""

    format: Format
    bits: int
    shift: int = 0

    @classmethod
    def of(cls, fmt: Format) -> "Container":
        """The narrowest container that packs evenly into words."""
        return cls(fmt, 1 << (fmt.bits - 1).bit_length())

    @property
    def padding(self) -> int:
        """A mask of the bits that must be zero."""
        return (1 << self.bits) - 1 ^ (1 << self.format.bits) - 1 << self.shift

    def wrap(self, codes: Array) -> Array:
        return codes.astype(unsigned(self.bits), copy=False) << self.shift if self.shift else codes

    def unwrap(self, fields: Array) -> Array:
        if not self.padding:
            return fields
        return np.asarray(fields >> self.shift & (1 << self.format.bits) - 1).astype(self.format.bits_dtype)


def pack(values: object, fmt: str | Format) -> Array:
    """Pack the last axis of numbers into 32-bit registers (64-bit for f64). fp6 and ue4m3 take a byte each."""
    container = Container.of(get(fmt))
    codes, word = np.atleast_1d(to_bits(values, fmt)), max(container.bits, 32)
    if codes.shape[-1] * container.bits % word:
        raise OperandError(
            f"{codes.shape[-1]} {container.format} elements do not fill whole registers; "
            f"pass a multiple of {word // container.bits}"
        )
    return join(codes, container.bits, unsigned(word))


def unpack(registers: object, fmt: str | Format) -> Array:
    """The inverse of `pack`. Nonzero padding is an error."""
    container = Container.of(get(fmt))
    words = np.atleast_1d(raw_bits(registers, "registers", max(container.bits, 32)))
    return from_bits(split(words, container.bits), fmt)
