"""A 128 x 128 x 256 NVFP4 tile on a simulated B200, step by step as a kernel does it."""

import numpy as np

import mmasim
from mmasim.descriptors import IDESC, TCGEN05, TMEM_ADDRESS
from mmasim.layouts import tile_scales

M, N, K = 128, 128, 256
D_TMEM, SF_A_TMEM, SF_B_TMEM = 0, 128, 144  # columns of tensor memory

mma = mmasim.instruction(
    "tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale.block16",
    arch="B200",
    idesc=IDESC["mxf4nvf4"].encode(m=M, n=N, scale_type="ue4m3"),
)
copy = mmasim.instruction("tcgen05.cp.cta_group::1.32x128b.warpx4", arch="B200")
load = mmasim.instruction("tcgen05.ld.sync.aligned.32x32b.x128.b32", arch="B200")

random = np.random.default_rng(0)
x, w = random.normal(size=(M, K)).astype(np.float32), random.normal(size=(K, N)).astype(np.float32)
A, sf_a = mmasim.formats.quantize(x, "nvfp4", axis=1)
B, sf_b = mmasim.formats.quantize(w, "nvfp4", axis=0)

# Shared memory, as TMA leaves it: A and B with a 128-byte swizzle, then the scales in 512-byte tiles.
smem, desc_a = mma.place("a", A, swizzle="128B")
smem, desc_b = mma.place("b", B, swizzle="128B", smem=smem, address=len(smem))
scales_at = {SF_A_TMEM: len(smem), SF_B_TMEM: len(smem) + sf_a.size}
smem = np.concatenate([smem, tile_scales(sf_a), tile_scales(sf_b.T)])

tmem = np.full((128, 512), 0xFFFFFFFF, np.uint32)  # a new allocation holds anything
for step in range(K // mma.k):
    for column, address in scales_at.items():  # one tile of scales takes four columns, and lasts one step
        desc = TCGEN05.encode(start_address=address + 512 * step, stride_byte_offset=128)
        tmem = copy.execute(tmem=tmem, smem=smem, addr=column + 4 * step, desc=desc)
    tmem = mma.execute(
        tmem=tmem,
        smem=smem,
        d_tmem=D_TMEM,
        desc_a=desc_a[0, step],
        desc_b=desc_b[0, step],
        sf_a_tmem=SF_A_TMEM + 4 * step,
        sf_b_tmem=SF_B_TMEM + 4 * step,
        enable_input_d=step > 0,
    )

# Each of four warps loads its 32 lanes, so thread t gets row t.
warps = [TMEM_ADDRESS.encode(lane=32 * warp, column=D_TMEM) for warp in range(4)]
D = load.execute(tmem=tmem, addr=warps).reshape(M, N).view(np.float32)

expected = np.zeros((M, N), np.float32)
for step in range(K // mma.k):
    ks, scales = slice(mma.k * step, mma.k * (step + 1)), slice(4 * step, 4 * (step + 1))
    expected = mma(A[:, ks], B[ks], expected, sf_a=sf_a[:, scales], sf_b=sf_b[scales])

assert D.tobytes() == expected.tobytes()
print(f"all {D.size} outputs equal the matrix-level result")
print(f"relative error against the unquantised product: {np.linalg.norm(D - x @ w) / np.linalg.norm(x @ w):.3f}")
