"""Random but legal places for a matrix in shared memory."""

from dataclasses import dataclass

import numpy as np

from mmasim.arrays import Array
from mmasim.descriptors import Table
from mmasim.descriptors.tiles import Extent
from mmasim.golden.randomness import Random
from mmasim.layouts import shared

# What a read from a wrong address finds. It is a NaN in most formats, and it compresses.
BACKGROUND = 0xFF


@dataclass(frozen=True)
class Placement:
    descriptors: Array
    end: Array  # an address, a multiple of 128, from which on nothing is read


def random_descriptors(random: Random, table: Table, extent: Extent, lowest: Array, spare: int) -> Placement:
    """For each case, a descriptor that reads from `lowest` on, and wastes up to `spare` bytes on gaps.

    Half are aligned as kernels usually have them. The rest have any 16-byte start and strides, and a base offset.
    """
    cases, chunk = lowest.shape, shared.CHUNK
    swizzles = [shared.find_swizzle(name) for name in table["swizzle"].names if name in ("none", "32B", "64B", "128B")]
    which = random.between(0, len(swizzles) - 1, cases)
    width, period = (np.array([getattr(each, name) for each in swizzles])[which] for name in ("width", "period"))
    groups, panels = extent.lines // swizzles[0].lines, -(-extent.line_bytes // width)
    unaligned = random.chance(0.5, cases)
    grain = np.where(unaligned, chunk, period)

    def gap(most: Array | int) -> Array:
        return random.between(0, np.maximum(most, 127) // grain, cases) * grain

    inner = period + gap(spare // (2 * groups * panels))
    panels_outside = random.chance(0.5, cases)
    group_stride = np.where(panels_outside, inner, inner * panels)
    panel_stride = np.where(panels_outside, inner * groups, inner)
    overlapping = unaligned & random.chance(0.1, cases)
    group_stride = np.where(overlapping, random.between(0, period // chunk, cases) * chunk, group_stride)
    # A stride that nothing steps over may hold anything.
    panel_stride = np.where(panels == 1, random.bits(14, cases).astype(np.int64) * chunk, panel_stride)
    group_stride = np.where(groups == 1, random.bits(14, cases).astype(np.int64) * chunk, group_stride)
    start = lowest + -lowest % grain + gap(spare // 2)
    end = start + (groups - 1) * group_stride + (panels - 1) * panel_stride + period

    traded = np.array([shared.strides_trade_places(each, extent.mn_major) for each in swizzles])[which]
    raw = {
        "start_address": start // chunk,
        "leading_byte_offset": np.where(traded, group_stride, panel_stride) // chunk,
        "stride_byte_offset": np.where(traded, panel_stride, group_stride) // chunk,
        "base_offset": random.bits(3, cases) * unaligned,
    }
    words = np.array([table.encode(swizzle=each.name) for each in swizzles], np.uint64)[which]
    for name, values in raw.items():
        words |= values.astype(np.uint64) << table[name].lsb
    return Placement(words, end + -end % 128)
