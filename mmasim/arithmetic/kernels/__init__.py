"""Compiled twins of the functions in `reference`. Importing this package loads Numba."""

from mmasim.arithmetic.kernels.float64 import fma_chain
from mmasim.arithmetic.kernels.fused import fused_sum
from mmasim.arithmetic.kernels.grouped import grouped_sum
from mmasim.arithmetic.kernels.integer import integer_sum

__all__ = ["fma_chain", "fused_sum", "grouped_sum", "integer_sum"]
