"""Matrix operands that an instruction reads from shared memory through descriptors."""

from typing import NamedTuple

import numpy as np

from mmasim.arrays import Array
from mmasim.descriptors import Table, smem
from mmasim.descriptors.tiles import Extent, Tile
from mmasim.errors import DescriptorError
from mmasim.instructions.operands import State
from mmasim.layouts import shared


class Placed(NamedTuple):
    smem: Array  # [..., bytes]
    descriptors: Array  # [row slices, K steps]


def read_operand(operand: str, table: Table, extent: Extent, image: Array, state: State) -> Array:
    """Raw codes [cases, rows, k] of "a" or "b", through the descriptors that `state` holds for it."""
    words = state[f"desc_{operand}"]
    addresses = smem.addresses(table, words, extent.mn_major, extent.lines, extent.line_bytes)
    if (outside := addresses + shared.CHUNK > image.shape[1]).any():
        case, line, chunk = np.argwhere(outside)[0]
        row, k = extent.element(line, chunk * shared.CHUNK)
        address = addresses[case, line, chunk]
        raise DescriptorError(
            f"desc_{operand} = {words[case]:#018x}{state.where(case)} reads "
            f"{f'A[{row}, {k}]' if operand == 'a' else f'B[{k}, {row}]'} from the 16 bytes at address {address} "
            f"({address:#x}), outside the {image.shape[1]} bytes of smem"
        )
    return extent.from_lines(shared.read(image, addresses))


def tile_descriptors(tile: Tile, table: Table, read: Extent) -> Array:
    """[row slices, K steps]: the descriptor of each instruction-sized part of a tile."""
    whole = tile.extent
    if whole.rows % read.rows or whole.k % read.k or not (whole.rows and whole.k):
        raise DescriptorError(
            f"a tile of {whole.rows} (M or N) by {whole.k} (K) is not a whole number of this instruction's "
            f"{read.rows} by {read.k}; pad it with zeros"
        )
    rows, steps = range(0, whole.rows, read.rows), range(0, whole.k, read.k)
    return np.array([[tile.descriptor(table, read, row, k) for k in steps] for row in rows], np.uint64)
