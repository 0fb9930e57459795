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


def _tcgen05_rules(values: Mapping[str, Any]) -> Iterator[Problem]:
    if values["version"] == 0:
        yield Problem("version", "bit 46 is missing; tcgen05 needs it, and a wgmma descriptor lacks only that bit")
    elif values["version"] != 1:
        yield Problem("version", f"is {values['version']}; bits 46-48 must hold the constant 1")
    yield from _rules(values)
    if values["lbo_mode"] == "absolute":
        if values["swizzle"] != "128B":
            yield Problem("lbo_mode", f"an absolute LBO needs swizzle 128B, not {values['swizzle']}")
        if values["base_offset"]:
            yield Problem("lbo_mode", "an absolute LBO needs a base offset of 0")
    if values["base_offset"] and values["swizzle"] == shared.WIDE_ATOMS.name:
        yield Problem("base_offset", "no source says how it acts on 32-byte atoms; align the tile", "warning", True)


def _swizzle(lsb: int, *names: str | None) -> Field:
    return Field("swizzle", lsb, 64 - lsb, "swizzle", names=names, default="none", parse=_swizzle_name)


_ADDRESSING = (
    Field("start_address", 0, 14, "address in bytes", unit=16),
    Field("leading_byte_offset", 16, 14, "LBO in bytes", unit=16),
    Field("stride_byte_offset", 32, 14, "SBO in bytes", unit=16),
    Field("base_offset", 49, 3, "phase of the swizzle pattern, in 128-byte lines"),
)
WGMMA = Table("wgmma", 64, (*_ADDRESSING, _swizzle(62, "none", "128B", "64B", "32B")), _rules)
TCGEN05 = Table(
    "tcgen05",
    64,
    (
        *_ADDRESSING[:3],
        Field("version", 46, 3, "the constant 1", default=1),
        _ADDRESSING[3],
        Field(
            "lbo_mode",
            52,
            1,
            "whether LBO is an offset, or the address of the rest of a K=96 row",
            names=("relative", "absolute"),
            default="relative",
        ),
        _swizzle(61, "none", shared.WIDE_ATOMS.name, "128B", None, "64B", None, "32B"),
    ),
    _tcgen05_rules,
)


def addresses(table: Table, words: Array, mn_major: bool, lines: int, line_bytes: int) -> Array:
    """[cases, lines, chunks]: the address of every 16-byte chunk that descriptors [cases] read."""
    numbers = [field.raw(words).astype(np.int32) * field.unit for field in _ADDRESSING]
    codes = table["swizzle"].raw(words)
    found = np.empty((len(words), lines, -(-line_bytes // shared.CHUNK)), np.int32)
    for code in np.unique(codes):
        same = codes == code
        word = int(words[same][0])
        if (name := table["swizzle"].unpack(word)) is None:
            raise DescriptorError(f"descriptor {word:#018x}: {table.validate(word)[0]}")
        fields = (number[same] for number in numbers)
        found[same] = shared.chunk_addresses(shared.find_swizzle(name), mn_major, lines, line_bytes, *fields)
    for case in np.flatnonzero(table["lbo_mode"].raw(words)) if table is TCGEN05 else ():
        # What would pass the end of the 128-byte row comes from the address in LBO instead.
        start, rest, sbo, _ = (number[case] for number in numbers)
        if (kept := (128 - start % 128) // shared.CHUNK) < found.shape[2]:
            more = line_bytes - kept * shared.CHUNK
            found[case, :, kept:] = shared.chunk_addresses(shared.SWIZZLES["128B"], mn_major, lines, more, rest, 0, sbo)
    return found
