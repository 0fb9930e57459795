"""The GPU's half of libraries.py: a plain Triton kernel, and cuBLAS through PyTorch."""

import numpy as np
import torch
import triton
import triton.language as tl

TORCH_TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "tf32": torch.float32, "e4m3": torch.float8_e4m3fn}
TILE, DEPTH = 64, 64


@triton.jit(do_not_specialize=["m", "n"])
def plain_kernel(a, b, d, m, n, k, TILE: tl.constexpr, DEPTH: tl.constexpr):  # noqa: ANN001, ANN201
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, DEPTH):
        at = start + tl.arange(0, DEPTH)
        x = tl.load(a + rows * k + at[None, :], (rows < m) & (at[None, :] < k), other=0.0)
        y = tl.load(b + columns * k + at[:, None], (columns < n) & (at[:, None] < k), other=0.0)
        total = tl.dot(x, y, total)
    tl.store(d + rows * n + columns, total, (rows < m) & (columns < n))


def upload(matrix: np.ndarray, name: str) -> torch.Tensor:
    return torch.from_numpy(np.ascontiguousarray(matrix).view(np.uint8)).cuda().view(TORCH_TYPES[name])


def results(A: np.ndarray, B: np.ndarray, name: str) -> dict[str, np.ndarray]:
    """The f32 product from each library that takes this shape. A is row-major and B column-major."""
    (m, k), n = A.shape, B.shape[1]
    a, b = upload(A, name), upload(B.T, name).t()
    found = {"triton": torch.empty((m, n), device="cuda")}
    plain_kernel[triton.cdiv(m, TILE), triton.cdiv(n, TILE)](a, b, found["triton"], m, n, k, TILE, DEPTH)
    if name == "tf32":
        torch.backends.cuda.matmul.allow_tf32 = True
        found["mm"] = torch.mm(a, b)
    elif name != "e4m3":
        found["mm"] = torch.mm(a, b, out_dtype=torch.float32)
    elif n % 16 == k % 16 == 0:
        one = torch.ones((), device="cuda")
        for library, fast in (("scaled_mm", False), ("scaled_mm_fast", True)):
            found[library] = torch._scaled_mm(a, b, one, one, out_dtype=torch.float32, use_fast_accum=fast)
    return {library: each.cpu().numpy() for library, each in found.items()}
