"""Configurations and inputs of the WMMA GEMM. `python -m tests.products.wmma_cases FILE.npz` records them on a GPU."""

import sys
from itertools import product

import numpy as np

import mmasim
from mmasim.products import WmmaGemm

LAYOUTS = list(product(("row", "col"), repeat=2))
TILINGS = {
    "default": {},
    "tall": {"block_tile": (32, 32, 128), "warp_tile": (32, 16, 64), "instruction_tile": (16, 8, 32), "b_per_load": 2},
    "wide": {"block_tile": (16, 64, 32), "warp_tile": (16, 32, 16), "instruction_tile": (16, 32, 8), "a_per_load": 1},
}
CASES = {
    f"{tiling}-{a}-{b}-{accumulator}": {"a_layout": a, "b_layout": b, "accumulator": accumulator, **TILINGS[tiling]}
    for tiling, (a, b), accumulator in product(TILINGS, LAYOUTS, ("f32", "f16"))
} | {
    "f32-to-f16": {"accumulator": "f32", "out_type": "f16", "a_per_load": 4},
    "f16-to-f32": {"accumulator": "f16", "out_type": "f32", "b_per_load": 4},
}
RECORDED = (19, 13, 83)  # M, N, K


def operands(config, m, n, k):
    random = np.random.RandomState(m)  # the legacy stream never changes
    A, B = (random.standard_normal(shape).astype(np.float16) for shape in ((m, k), (k, n)))
    addend = random.standard_normal((m, n)).astype(config.out.dtype)
    A[1, 2], A[2], B[5, 3], B[:, 4], addend[3, :3] = np.inf, -0.0, np.nan, B[:, 4] / 4096, (np.nan, -np.inf, -0.0)
    addend[2, ::2] = -0.0
    return (A, B), {"alpha": config.out.dtype.type(-0.7), "beta": config.out.dtype.type(1.3), "addend": addend}


if __name__ == "__main__":
    results = {}
    for name, settings in CASES.items():
        config = WmmaGemm(arch="sm_90a", **settings)
        matrices, scaling = operands(config, *RECORDED)
        results[name] = mmasim.hardware.wmma_gemm(config, *matrices, **scaling).view(config.out.bits_dtype)
    np.savez_compressed(sys.argv[1], **results)
