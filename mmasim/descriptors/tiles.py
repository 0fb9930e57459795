"""A tile in shared memory, by default as a TMA copy leaves it, and the descriptors that read it."""

from dataclasses import dataclass

import numpy as np

from mmasim.arrays import Array
from mmasim.descriptors.bitfields import Table
from mmasim.errors import DescriptorError, either
from mmasim.formats.packing import Container, join, split
from mmasim.layouts import shared

ORDERS = ("mn", "k", "plain")


def is_mn_major(major: str) -> bool:
    """Accept "K", or "MN", "M" or "N", in either case."""
    if (text := str(major).strip().upper().removesuffix("-MAJOR")) not in ("K", "MN", "M", "N"):
        raise DescriptorError(f"unknown major-ness {major!r}; choose K or MN")
    return text != "K"


@dataclass(frozen=True)
class Extent:
    """A matrix of `rows` (M or N) by `k` elements, as the lines of bytes that shared memory holds."""

    container: Container
    rows: int
    k: int
    mn_major: bool

    @property
    def lines(self) -> int:
        return self.k if self.mn_major else self.rows

    @property
    def line_bytes(self) -> int:
        return (self.rows if self.mn_major else self.k) * self.container.bits // 8

    @property
    def padded(self) -> bool:
        """fp6 and fp4 that take a byte each are packed 16 to a chunk, with the padding at its end."""
        return bool(self.container.padding)

    def position(self, row: int, k: int) -> tuple[int, int]:
        """The line of an element, and its first byte in that line."""
        line, along = (k, row) if self.mn_major else (row, k)
        return line, along * self.container.bits // 8

    def element(self, line: int, byte: int) -> tuple[int, int]:
        """The inverse of `position`."""
        along = byte * 8 // self.container.bits
        return (along, line) if self.mn_major else (line, along)

    def to_lines(self, codes: Array) -> Array:
        """Raw codes [cases, rows, k] to bytes [cases, lines, line bytes]."""
        lines = codes.swapaxes(1, 2) if self.mn_major else codes
        if self.padded:
            return shared.pack_chunks(lines, self.container.format.bits)
        return join(lines, self.container.bits, np.uint8)

    def from_lines(self, data: Array) -> Array:
        codes = (
            shared.unpack_chunks(data, self.container.format.bits) if self.padded else split(data, self.container.bits)
        )
        return codes.swapaxes(1, 2) if self.mn_major else codes


@dataclass(frozen=True)
class Tile:
    """Lines are cut into panels as wide as the swizzle. An atom is one group of lines of one panel.

    `order` is the way that consecutive atoms go: "mn", as in CuTe's tile_to_shape, or "k". By default they go down
    a panel, as TMA boxes do. "plain" has no atoms: each line is whole, and the next follows it.
    """

    extent: Extent
    swizzle: shared.Swizzle
    address: int = 0
    order: str | None = None
    relative: bool = False  # the writer swizzles offsets from `address`, where TMA swizzles addresses

    def __post_init__(self) -> None:
        if self.order not in (None, *ORDERS):
            raise DescriptorError(f"unknown order {self.order!r}; choose {either(ORDERS)}")
        alignment = shared.CHUNK if self.swizzle is shared.NO_SWIZZLE or self.relative else 128
        if self.address < 0:
            raise DescriptorError(f"a tile's address is {self.address}, and cannot be negative")
        if self.address % alignment:
            raise DescriptorError(
                f"a tile with swizzle {self.swizzle.name} needs an address that is a multiple of {alignment}, "
                f"not {self.address}"
            )
        if self.extent.lines % self.swizzle.lines or self.extent.line_bytes % shared.CHUNK:
            raise DescriptorError(
                f"a tile needs whole blocks of {self.swizzle.lines} lines by {shared.CHUNK} bytes; this one has "
                f"{self.extent.lines} lines of {self.extent.line_bytes} bytes"
            )
        if self.end > 1 << shared.ADDRESS_BITS:
            raise DescriptorError(f"the tile ends at byte {self.end}; descriptors reach {1 << shared.ADDRESS_BITS}")

    @property
    def panel_bytes(self) -> int:
        return self.extent.lines * self.swizzle.width

    @property
    def panels(self) -> int:
        return -(-self.extent.line_bytes // self.swizzle.width)

    @property
    def end(self) -> int:
        return self.address + self.panels * self.panel_bytes

    @property
    def strides(self) -> tuple[int, int]:
        """Bytes from an atom to that of the next panel, and to that of the next group of lines."""
        atom = self.swizzle.period
        if self.order == ("mn" if self.extent.mn_major else "k"):
            return atom, self.panels * atom
        return self.panel_bytes, atom

    @property
    def offsets(self) -> tuple[int, int]:
        """LBO and SBO."""
        return self.strides[::-1] if shared.strides_trade_places(self.swizzle, self.extent.mn_major) else self.strides

    def chunk_addresses(self) -> Array:
        """[lines, chunks]: where each 16 bytes of each line are."""
        extent, start = self.extent, 0 if self.relative else self.address
        if self.order == "plain":
            offsets = np.arange(0, extent.lines * extent.line_bytes, shared.CHUNK, dtype=np.int32)
            found = self.swizzle.apply(start + offsets.reshape(extent.lines, -1))
        else:
            sizes = extent.lines, extent.line_bytes
            found = shared.chunk_addresses(self.swizzle, extent.mn_major, *sizes, start, *self.offsets)
        return found + (self.address - start)

    def descriptor(self, table: Table, read: Extent, row: int = 0, k: int = 0) -> int:
        """The descriptor with which an instruction reads `read`, from this row and k on."""
        if self.order == "plain" or self.relative:
            raise DescriptorError("such a tile may have no descriptor; debugger.descriptor_steps searches for one")
        line, byte = self.extent.position(row, k)
        panel, within = divmod(byte, self.swizzle.width)
        if within and within + read.line_bytes > self.swizzle.width:
            raise DescriptorError(
                f"no descriptor reads {read.line_bytes} bytes from byte {within} of a {self.swizzle.width}-byte "
                f"swizzle row (row {row}, k {k}); use a narrower swizzle"
            )
        (lbo, sbo), (panel_stride, group_stride) = self.offsets, self.strides
        group, line = divmod(line, self.swizzle.lines)
        atom = self.address + panel * panel_stride + group * group_stride
        one_panel = read.line_bytes <= self.swizzle.width and self.swizzle is not shared.NO_SWIZZLE
        return table.encode(
            start_address=atom + line * self.swizzle.width + within,
            leading_byte_offset=shared.CHUNK if one_panel else lbo,  # by convention, 1 where it is unused
            stride_byte_offset=sbo,
            swizzle=self.swizzle.name,
        )

    def write(self, smem: Array, codes: Array) -> Array:
        """New images, grown as needed, with raw codes [cases, rows, k] laid over images [cases, bytes]."""
        image = np.zeros((len(codes), max(self.end, smem.shape[1])), np.uint8)
        image[:, : smem.shape[1]] = smem
        shared.write(image, self.chunk_addresses()[None], self.extent.to_lines(codes))
        return image
