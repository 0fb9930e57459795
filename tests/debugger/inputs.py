"""Seeded matrices for any multiply, and a few instructions of every kind."""

import numpy as np

import mmasim
from mmasim.descriptors import IDESC
from mmasim.formats import round_to
from mmasim.layouts import prune

MMA = "mma.m16n8k16.row.col.f32.f16.f16.f32"
WGMMA = "wgmma.mma_async.m64n8k16.f32.f16.f16"
FP4 = "mma.m16n8k32.row.col.kind::f8f6f4.f32.e2m1.e2m1.f32"
NVFP4 = "mma.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3"


def hopper(text):
    return mmasim.instruction(text, arch="H100")


def tcgen05(qualifiers, a, **fields):
    kind = qualifiers.split("kind::")[1].replace(":", ".").split(".")[0]
    idesc = IDESC[kind].encode(**{"atype": a, "btype": a, "sparse": int("sp." in qualifiers)} | fields)
    return mmasim.instruction(f"tcgen05.mma.{qualifiers}", arch="B200", idesc=idesc)


def mxfp8(n=8):
    return tcgen05("cta_group::1.kind::mxf8f6f4.block_scale:SS", "e4m3", m=128, n=n, scale_type="ue8m0")


def matrices(op, steps=1, seed=0):
    p, random = op.product, np.random.default_rng(seed)

    def draw(fmt, *shape):
        return round_to(random.normal(size=shape) * (1 if fmt.is_float else 5), fmt, satfinite=True)

    found = {"A": draw(p.a, p.m, steps * p.k), "B": draw(p.b, steps * p.k, p.n), "C": draw(p.c, p.m, p.n)}
    if p.sparse:
        found["A"] = prune(found["A"], p.a, pairs=op.pattern.unit == 2 if p.a.name == "e2m1" else None)
    if p.scale:
        shapes = {"sf_a": (p.m, steps * p.scales), "sf_b": (steps * p.scales, p.n)}
        found |= {name: 2.0 ** random.integers(-4, 5, shape) for name, shape in shapes.items()}
    return found


def bits(array):
    return array.view(f"u{array.itemsize}")
