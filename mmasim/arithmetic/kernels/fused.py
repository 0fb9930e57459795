"""The fused sum, a vector of columns at a time.

A step finds the largest exponent in 16-bit lanes. If every lane's is moderate, float32 holds each product exactly,
and the step is a sum of int32(a * b * scale). Any other step scales the significands of each product by itself.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from mmasim.arithmetic import reference
from mmasim.arithmetic.kernels.floats import (
    SPECIAL,
    ZERO,
    Fields,
    canonical,
    f16_code,
    power_of_two,
    power_of_two_64,
    round_sum,
    take_apart,
    value_of,
    with_sign,
)
from mmasim.arithmetic.kernels.jit import aligned, inline, kernel, lanes_for, padded_columns, readable
from mmasim.arithmetic.kernels.simd import (
    Vec,
    absolute,
    any_lane,
    convert,
    load,
    maximum,
    pointer,
    splat,
    store,
    view,
    where,
)
from mmasim.arithmetic.rules import FusedSum
from mmasim.arithmetic.terms import Terms
from mmasim.arrays import Array
from mmasim.formats.table import F16, UE8M0

_RUN = 16  # products that one int32 can sum
_MOST_FRACTION_BITS = 25  # with more, a run overflows
_MODERATE = 70  # with the largest exponent within this of 0, what float32 cannot hold is truncated anyway
_ROW_GROUP = 8  # rows that take each step together, so that the CPU can overlap them
_SCALE_BIAS, _SCALE_NAN = UE8M0.bias, UE8M0.nan_code


class _Sum(NamedTuple):
    fraction_bits: int
    floor: int
    min_exponent: int
    max_exponent: int
    result_bits: int
    nearest: bool
    half: bool  # C and D are f16


@inline
def _scaled(significand: Vec, exponent: Vec, scale: Vec) -> tuple[Vec, Vec]:
    nan = scale == _SCALE_NAN
    return where(nan, np.nan, significand), where(nan, SPECIAL, exponent + scale - _SCALE_BIAS)


@inline
def _extreme(exponent: Vec) -> Vec:
    """Lanes of finite, nonzero numbers that are not normal in float32, or nearly so."""
    return (absolute(exponent) > 110) & (absolute(exponent) < 1000)


@inline
def _truncated(total: Vec, top: Vec, s: _Sum) -> Vec:
    """total * 2^(top - F) cut to the result's bits. Clearing the first bit that float32 drops rounds down."""
    magnitude = absolute(total)
    kept = view(convert(magnitude & (magnitude >> 24 ^ -1), np.float32), np.int32) & -1 << 23 - s.result_bits
    return with_sign(view(kept, np.float32), total) * power_of_two(top - s.fraction_bits)


@inline
def _rounded(total: Vec, top: Vec, s: _Sum) -> Vec:
    exact = total * power_of_two_64(top - s.fraction_bits)
    return round_sum(exact, s.min_exponent, s.max_exponent, s.result_bits, s.nearest)


@cache
def _compile(block: int, lanes: int, sparse: bool) -> Callable[..., None]:
    pairs, run = lanes // 2, min(block, _RUN)

    def fused(
        a: Array, b: Array, d: Array, rows: Array, sf_a: Array, sf_b: Array, floats: Array, shorts: Array,
        fa: Fields, fb: Fields, fd: Fields, s: _Sum, k_stored: int,
    ) -> None:  # fmt: skip
        cases, m, n = d.shape
        k_rows, a_size, scaled = b.shape[1], a.shape[1], sf_a.size > 0
        a_codes, b_codes, d_codes, b_row = pointer(a), pointer(b), pointer(d), pointer(rows)
        a_value, a_significand, b_value = pointer(floats[0]), pointer(floats[1]), pointer(floats[2])
        b_significand, sums = pointer(floats[3]), pointer(floats[4])
        a_exponent, b_exponent = pointer(shorts[0].view(np.int32)), pointer(shorts[1])

        for case in range(cases):
            a_extreme = False
            for i in range(0, a_size, lanes):
                significand, exponent = take_apart(load(a_codes, case * a_size + i, lanes), fa)
                if scaled:
                    significand, exponent = _scaled(
                        significand, exponent, load(pointer(sf_a), case * a_size + i, lanes)
                    )
                a_extreme |= any_lane(_extreme(exponent))
                store(a_value, i, value_of(significand, exponent))
                store(a_significand, i, significand)
                store(a_exponent, i, exponent & 0xFFFF | exponent << 16)  # twice: a 32-bit broadcast is free

            for j in range(0, n, lanes):
                extreme = a_extreme
                for k in range(k_rows):
                    source = (case * k_rows + k) * n + j
                    significand, exponent = take_apart(load(b_codes, source, lanes), fb)
                    if scaled:
                        significand, exponent = _scaled(significand, exponent, load(pointer(sf_b), source, lanes))
                    extreme |= any_lane(_extreme(exponent))
                    store(b_value, k * lanes, value_of(significand, exponent))
                    store(b_significand, k * lanes, significand)
                    store(b_exponent, k * lanes, convert(exponent, np.int16))
                for i in range(m):
                    codes = load(d_codes, (case * m + i) * n + j, lanes)
                    store(
                        sums,
                        i * lanes,
                        value_of(*take_apart(codes, fd)) if s.half else view(codes, np.float32),
                    )

                for group in range(0, m, _ROW_GROUP):
                    for start in range(0, k_stored, block):
                        for i in range(group, min(group + _ROW_GROUP, m)):
                            at, at_row = i * k_stored + start, (case * m + i) * k_stored + start
                            c = load(sums, i * lanes, lanes)
                            largest = splat(np.int16(ZERO), lanes)
                            for k in range(block):
                                bk = (b_row[at_row + k] if sparse else start + k) * lanes
                                ea = view(splat(a_exponent[at + k], pairs), np.int16)
                                largest = maximum(largest, ea + load(b_exponent, bk, lanes))
                            c_bits = view(absolute(c), np.int32)
                            c_exponent = maximum((c_bits >> 23) - 127, s.min_exponent)
                            found = maximum(convert(largest, np.int32), where(c_bits == 0, ZERO, c_exponent))
                            top = where(found < ZERO // 2, 0, maximum(found, s.floor))  # any will do for zeros

                            if not (extreme or any_lane(absolute(top) > _MODERATE)):
                                scale = power_of_two(s.fraction_bits - top)
                                total = convert(c * scale, np.int32)
                                seen = splat(np.int32(0), lanes)
                                for first in range(0, block, run):
                                    for k in range(first, first + run):
                                        bk = (b_row[at_row + k] if sparse else start + k) * lanes
                                        total += convert(load(b_value, bk, lanes) * a_value[at + k] * scale, np.int32)
                                    seen |= absolute(total)
                                # A run adds less than 2^31, so a sum that wrapped is still large.
                                if block < _RUN or not any_lane(seen >> 30 > 0):
                                    if s.nearest or s.half:
                                        store(sums, i * lanes, _rounded(convert(total, np.float64), top, s))
                                    else:
                                        store(sums, i * lanes, _truncated(total, top, s))
                                    continue

                            special = where(absolute(c) < np.inf, 0.0, c)  # stays finite unless a term is not
                            top = where(top > SPECIAL // 2, 0, top)
                            base = convert(top - s.fraction_bits, np.int16)
                            c_units = convert(c, np.float64) * power_of_two_64(s.fraction_bits - top)
                            wide = convert(convert(c_units, np.int32), np.float64)
                            for first in range(0, block, run):
                                total = splat(np.int32(0), lanes)
                                for k in range(first, first + run):
                                    bk = (b_row[at_row + k] if sparse else start + k) * lanes
                                    ea = view(splat(a_exponent[at + k], pairs), np.int16)
                                    shift = maximum(ea + load(b_exponent, bk, lanes) - base, -8)
                                    product = load(b_significand, bk, lanes) * a_significand[at + k]
                                    special += product
                                    total += convert(product * power_of_two(convert(shift, np.int32)), np.int32)
                                wide += convert(total, np.float64)
                            store(
                                sums,
                                i * lanes,
                                where(absolute(special) < np.inf, _rounded(wide, top, s), special),
                            )

                for i in range(m):
                    result = load(sums, i * lanes, lanes)
                    store(d_codes, (case * m + i) * n + j, f16_code(result) if s.half else canonical(result))

    return kernel(fused, block, lanes, sparse)


def fused_sum(rule: FusedSum, terms: Terms) -> Array:
    cases, m, k = terms.a.shape
    uneven = k % rule.block or rule.block % min(rule.block, _RUN)
    if rule.fraction_bits > _MOST_FRACTION_BITS or uneven or not terms.products:
        return reference.fused_sum(rule, terms)  # only hypothetical adders get here
    n, k_rows = terms.c.shape[2], terms.b.shape[1]
    lanes = lanes_for(n)

    def like_a(array: Array) -> Array:
        return readable(padded_columns(array.reshape(cases, m * k), lanes, np.int32), np.int32)

    def like_b(array: Array) -> Array:
        return readable(padded_columns(array, lanes, np.int32), np.int32)

    a, b, d = like_a(terms.a), like_b(terms.b), padded_columns(terms.c, lanes, np.int32)
    rows = readable(np.empty((0, 0, 0)) if terms.rows is None else terms.rows, np.int32)
    if terms.sf_a is None or terms.sf_b is None:
        sf_a, sf_b = a[:0], b[:0]
    else:
        sf_a = like_a(np.repeat(terms.sf_a, k // terms.sf_a.shape[2], axis=2))
        sf_b = like_b(np.repeat(terms.sf_b, k_rows // terms.sf_b.shape[1], axis=1))
    room = max(a.shape[1], k_rows * lanes, m * lanes) + 80  # the excess keeps the rows in different cache sets
    settings = _Sum(
        rule.fraction_bits,
        rule.exponent_floor,
        rule.d.min_exponent,
        rule.d.max_exponent,
        rule.result_bits,
        rule.rounding == "rn",
        rule.d is F16,
    )
    scratch = aligned((5, room), np.float32), aligned((2, 2 * room), np.int16)
    formats = map(Fields.of, (rule.a, rule.b, rule.d))
    _compile(rule.block, lanes, terms.rows is not None)(a, b, d, rows, sf_a, sf_b, *scratch, *formats, settings, k)
    return d[:, :, :n].view(np.uint32).astype(rule.d.bits_dtype, copy=False)
