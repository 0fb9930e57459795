"""Instructions chained into whole matrix products."""

from mmasim.products.schedules import Schedule
from mmasim.products.whole import gemm

__all__ = ["Schedule", "gemm"]
