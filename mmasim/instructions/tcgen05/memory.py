"""What the tcgen05 instructions share: their memories, and the checks of addresses and descriptors."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mmasim.arrays import Array
from mmasim.descriptors import TCGEN05, TMEM_ADDRESS
from mmasim.descriptors.tiles import Extent
from mmasim.errors import DescriptorError, NotModelledError, OperandError, either
from mmasim.instructions.described import K96_ROW_BYTES, read_operand
from mmasim.instructions.operands import SMEM, Operand, State
from mmasim.layouts import shared
from mmasim.layouts.tensor_memory import COLUMNS, LANES, QUARTER

TARGETS = ("sm_100a", "sm_103a", "sm_110a")
ROW_COLUMNS = 8  # of the 32 bytes that a shift moves


def tmem_operand(cta_group: int) -> Operand:
    shape = (*(2,) * (cta_group - 1), LANES, COLUMNS)
    return Operand("tmem", "memory", f"tensor memory, by {'CTA, ' * (cta_group - 1)}lane and column", shape=shape)


def smem_operand(cta_group: int) -> Operand:
    return SMEM if cta_group == 1 else replace(SMEM, about="shared memory, by CTA and address", shape=(2, None))


def address_operand(name: str, of: str) -> Operand:
    return Operand(name, "scalar", f"the address of {of} in tensor memory: lane << 16 | column")


def flat(tmem: Array) -> Array:
    return tmem.reshape(len(tmem), math.prod(tmem.shape[1:]))


def origin(state: State, name: str, lanes: Sequence[int], columns: int) -> Array:
    """[cases]: the flat index of an address, which must name one of `lanes` and have `columns` from there on."""
    words = state[name].astype(np.int64)
    # CuTe leaves the scale id in the top bits of a scale address, and passes it to the hardware like that.
    lane = TMEM_ADDRESS["lane"].raw(words) if name.startswith("sf_") else words >> TMEM_ADDRESS["lane"].lsb
    column = TMEM_ADDRESS["column"].raw(words)
    for case in np.flatnonzero(~np.isin(lane, lanes) | (column + columns > COLUMNS))[:1]:
        problem = (
            f"names lane {lane[case]}; here it must be {either(lanes)}"
            if lane[case] not in lanes
            else f"needs columns {column[case]} to {column[case] + columns - 1}; tensor memory has {COLUMNS}"
        )
        raise OperandError(f"{name} = {words[case]:#010x}{state.where(case)} {problem}")
    return np.asarray(lane * COLUMNS + column)


def shift_down(images: Array, origins: Array, columns: int) -> None:
    """In place: in each quarter of each CTA, every lane but the last takes what the next lane held."""
    quarters = images.reshape(len(images), -1, QUARTER, COLUMNS)
    for case, first in enumerate(origins % COLUMNS):
        rows = quarters[case, :, :, first : first + columns]
        rows[:, :-1] = rows[:, 1:]


def check_swizzle(swizzle: shared.Swizzle, extent: Extent, subject: str) -> None:
    needs_wide_atoms = extent.mn_major and extent.container.bits == 32
    if needs_wide_atoms and swizzle is not shared.WIDE_ATOMS:
        raise DescriptorError(f"{subject}: MN-major tf32 needs swizzle {shared.WIDE_ATOMS.name}, not {swizzle.name}")
    if swizzle is shared.WIDE_ATOMS and not needs_wide_atoms:
        if extent.mn_major:
            raise DescriptorError(f"{subject}: of MN-major operands, only tf32 may have swizzle {swizzle.name}")
        raise NotModelledError(f"{subject}: no source gives a K-major layout for swizzle {swizzle.name}")


def check_descriptor(word: int, extent: Extent, subject: str) -> None:
    for problem in TCGEN05.validate(word):
        if problem.severity == "error" or problem.unsettled:
            raise (NotModelledError if problem.unsettled else DescriptorError)(f"{subject}: {problem}")
    values = TCGEN05.decode(word)
    swizzle = shared.find_swizzle(values["swizzle"])
    check_swizzle(swizzle, extent, subject)
    k96 = extent.line_bytes == K96_ROW_BYTES and not extent.mn_major
    if values["lbo_mode"] == "absolute" and not k96:
        raise DescriptorError(f"{subject}: an absolute LBO (bit 52) is only for K=96, on sm_103a")
    crosses = values["start_address"] % swizzle.width + extent.line_bytes > swizzle.width
    if k96 and crosses and swizzle is not shared.NO_SWIZZLE and values["lbo_mode"] == "relative":
        raise NotModelledError(
            f"{subject}: no source says where a K=96 row continues past the end of a {swizzle.name} swizzle row; "
            "use swizzle 128B with an absolute LBO"
        )


def read_shares(name: str, extent: Extent, state: State, cta_group: int) -> Array:
    """Raw codes [cases, CTAs, rows, k]: what a descriptor reads in the shared memory of each CTA."""
    for word, case in zip(*np.unique(state[name], return_index=True)):
        check_descriptor(int(word), extent, f"{name} = {word:#018x}{state.where(case)}")
    images = [state["smem"]] if cta_group == 1 else list(state["smem"].swapaxes(0, 1))
    return np.stack([read_operand(name, TCGEN05, extent, image, state) for image in images], axis=1)
