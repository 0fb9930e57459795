"""Evaluate a rule with the reference or with the compiled kernels, whichever suits the amount of work."""

import os
from functools import partial

from mmasim.arithmetic import expansions, reference
from mmasim.arithmetic.rules import FmaChain, FusedSum, GroupedSum, IntegerSum, Rule, ScalarF32, ThroughF32, WidenedFp8
from mmasim.arithmetic.terms import Terms
from mmasim.arrays import Array
from mmasim.errors import Error, either

ENGINES = ("reference", "numba")
# Below this many products the reference has finished before Numba has loaded.
_BULK = 1 << 19
_BULK_F64 = 1 << 15


def choose(rule: Rule, products: int) -> str:
    """The engine for a job of this many products."""
    bulk = products >= (_BULK_F64 if isinstance(rule, FmaChain) else _BULK)
    engine = os.environ.get("MMASIM_ENGINE") or ENGINES[bulk]
    if engine not in ENGINES:
        raise Error(f"MMASIM_ENGINE is {engine!r}; set it to {either(ENGINES)}, or unset it")
    return engine


def multiply(rule: Rule, terms: Terms, engine: str | None = None) -> Array:
    """Return the raw codes of D, [batch, M, N]. A K of several instructions chains them."""
    engine = engine or choose(rule, terms.products)
    if isinstance(rule, WidenedFp8):
        return expansions.widened_fp8(rule, terms, partial(multiply, engine=engine))
    if isinstance(rule, ThroughF32):
        return expansions.through_f32(rule, terms, partial(multiply, engine=engine))
    if isinstance(rule, ScalarF32):
        return expansions.scalar_f32(rule, terms)
    if engine == "numba":
        from mmasim.arithmetic import kernels
    if isinstance(rule, FusedSum):
        return (kernels.fused_sum if engine == "numba" else reference.fused_sum)(rule, terms)
    if isinstance(rule, GroupedSum):
        return (kernels.grouped_sum if engine == "numba" else reference.fused_sum)(rule, terms)
    if isinstance(rule, IntegerSum):
        return (kernels.integer_sum if engine == "numba" else reference.integer_sum)(rule, terms)
    return (kernels.fma_chain if engine == "numba" else reference.fma_chain)(rule, terms)
