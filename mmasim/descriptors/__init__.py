"""Descriptors, as bitfield tables that encode, decode and validate."""

from mmasim.descriptors.bitfields import Field, Problem, Table
from mmasim.descriptors.smem import WGMMA

__all__ = ["WGMMA", "Field", "Problem", "Table"]
