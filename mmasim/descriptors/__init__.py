"""Descriptors, as bitfield tables that encode, decode and validate."""

from mmasim.descriptors.addresses import TMEM_ADDRESS
from mmasim.descriptors.bitfields import Field, Problem, Table
from mmasim.descriptors.idesc import CUTE_IDESC, IDESC, instruction_table
from mmasim.descriptors.masks import ZERO_COLUMN_MASK, convolution_mask, zeroed_columns
from mmasim.descriptors.smem import TCGEN05, WGMMA

__all__ = [
    "CUTE_IDESC",
    "IDESC",
    "TCGEN05",
    "TMEM_ADDRESS",
    "WGMMA",
    "ZERO_COLUMN_MASK",
    "Field",
    "Problem",
    "Table",
    "convolution_mask",
    "instruction_table",
    "zeroed_columns",
]
