"""How a chip adds: a readable NumPy reference, and Numba kernels that equal it bit for bit."""

from mmasim.arithmetic.engines import multiply
from mmasim.arithmetic.rules import Rule, select
from mmasim.arithmetic.terms import Product, Terms

__all__ = ["Product", "Rule", "Terms", "multiply", "select"]
