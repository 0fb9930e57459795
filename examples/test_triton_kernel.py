"""A Triton kernel tested with ==, on a Hopper GPU: pytest examples/test_triton_kernel.py"""

import pytest

import mmasim
from mmasim.testing import assert_bits_equal

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language
pytestmark = pytest.mark.skipif(
    not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0), reason="needs a Hopper GPU"
)


@triton.jit
def multiply(a, b, d, N: tl.constexpr, K: tl.constexpr, TILE: tl.constexpr):  # noqa: ANN001, ANN201
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, K, TILE):
        k = start + tl.arange(0, TILE)
        total = tl.dot(tl.load(a + rows * K + k[None, :]), tl.load(b + k[:, None] * N + columns), total)
    tl.store(d + rows * N + columns, total)


def test_the_kernel_equals_the_model() -> None:
    m, n, k, tile = 256, 128, 1024, 64
    torch.manual_seed(0)
    a, b = (torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in ((m, k), (k, n)))
    d = torch.empty(m, n, device="cuda")
    multiply[m // tile, n // tile](a, b, d, n, k, tile)

    op = mmasim.instruction("wgmma.mma_async.m64n64k16.f32.bf16.bf16", arch="sm_90a")
    expected = mmasim.gemm(a, b, instruction=op)
    assert (d.cpu().numpy() == expected).all()
    assert_bits_equal(d, expected)  # the same, but it also tells -0 from +0 and explains a failure
