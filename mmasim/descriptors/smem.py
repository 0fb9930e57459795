"""Shared-memory descriptors (PTX manual, "Matrix Descriptor Format"), and the addresses that they give."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mmasim.arrays import Array
from mmasim.descriptors.bitfields import Field, Problem, Table
from mmasim.errors import DescriptorError
from mmasim.layouts import shared


def _swizzle_name(name: Any) -> str:
    return shared.find_swizzle(name).name


def _rules(values: Mapping[str, Any]) -> Iterator[Problem]:
    if values["base_offset"] and values["swizzle"] == "none":
        yield Problem("base_offset", "has no effect without a swizzle; set it to 0", "warning")


WGMMA = Table(
    "wgmma",
    64,
    (
        Field("start_address", 0, 14, "address in bytes", unit=16),
        Field("leading_byte_offset", 16, 14, "LBO in bytes", unit=16),
        Field("stride_byte_offset", 32, 14, "SBO in bytes", unit=16),
        Field("base_offset", 49, 3, "phase of the swizzle pattern, in 128-byte lines"),
        Field(
            "swizzle",
            62,
            2,
            "swizzle",
            names=("none", "128B", "64B", "32B"),
            default="none",
            parse=_swizzle_name,
        ),
    ),
    _rules,
)
_ADDRESSING = ("start_address", "leading_byte_offset", "stride_byte_offset", "base_offset")


def addresses(table: Table, words: Array, mn_major: bool, lines: int, line_bytes: int) -> Array:
    """[cases, lines, chunks]: the address of every 16-byte chunk that descriptors [cases] read."""
    numbers = [table[name].raw(words).astype(np.int32) * table[name].unit for name in _ADDRESSING]
    codes = table["swizzle"].raw(words)
    found = np.empty((len(words), lines, -(-line_bytes // shared.CHUNK)), np.int32)
    for code in np.unique(codes):
        same = codes == code
        word = int(words[same][0])
        if (name := table["swizzle"].unpack(word)) is None:
            raise DescriptorError(f"descriptor {word:#018x}: {table.validate(word)[0]}")
        fields = (number[same] for number in numbers)
        found[same] = shared.chunk_addresses(shared.find_swizzle(name), mn_major, lines, line_bytes, *fields)
    return found
