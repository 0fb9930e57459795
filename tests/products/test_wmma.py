import numpy as np
import pytest

import mmasim
from mmasim.products import Tile, WmmaGemm
from mmasim.ptx.tiled import wmma_gemm_kernel
from tests.products.wmma_cases import CASES, RECORDED, operands
from tests.support import DATA, assemble


@pytest.mark.parametrize("name", CASES)
def test_the_model_equals_what_a_hopper_gpu_gave(name):
    config = WmmaGemm(arch="H100", **CASES[name])
    matrices, scaling = operands(config, *RECORDED)
    with np.load(DATA / "wmma_gemm.npz") as recorded:
        np.testing.assert_array_equal(config(*matrices, **scaling).view(config.out.bits_dtype), recorded[name])


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("shape", "beta"), [((256, 384, 512), 0), ((301, 259, 1001), None)])
def test_the_model_equals_the_gpu(gpu, name, shape, beta):
    config = WmmaGemm(arch=gpu.arch, **CASES[name])
    matrices, scaling = operands(config, *shape)
    scaling["beta"] = scaling["beta"] if beta is None else beta
    real, bits = mmasim.hardware.wmma_gemm(config, *matrices, **scaling), config.out.bits_dtype
    np.testing.assert_array_equal(config(*matrices, **scaling).view(bits), real.view(bits))


@pytest.mark.ptxas
@pytest.mark.parametrize("arch", ["sm_75", "sm_90a"])
def test_kernels_assemble(arch, tmp_path):
    names = ["tall-row-row-f16", "wide-col-col-f32", "f32-to-f16"]
    kernels = [wmma_gemm_kernel(WmmaGemm(arch=arch, **CASES[name]), Tile(83, 13, 19), "f32" in name) for name in names]
    assert assemble(kernels, arch, tmp_path) == []


@pytest.mark.parametrize(
    ("a_layout", "b_layout", "a_tile", "b_tile"),
    [("row", "col", (256, 40), (64, 40)), ("col", "row", (32, 264), (32, 72))],
)
def test_tiles_are_k_n_m_and_each_line_is_skewed_by_16_bytes(a_layout, b_layout, a_tile, b_tile):
    config = WmmaGemm(arch="V100", a_layout=a_layout, b_layout=b_layout, block_tile=(32, 64, 256))
    assert [(tile.lines, tile.pitch) for tile in (config.a_tile, config.b_tile)] == [a_tile, b_tile]
    assert config.smem_bytes == 2 * (a_tile[0] * a_tile[1] + b_tile[0] * b_tile[1])
    assert config.padding_bytes == 16 * (a_tile[0] + b_tile[0])
    assert (config.tiles[1], config.warps, config.threads) == ((32, 32, 64), (1, 2, 4), 256)
    assert config.padded(k=33, n=64, m=1) == (64, 64, 256)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"instruction_tile": (32, 8, 16)}, "in the order K, N, M"),
        ({"block_tile": (128, 128, 64)}, r"make the warp tile \(128, 32, 64\)"),
        ({"block_tile": (64, 48, 128)}, "N of 48 is not a multiple of the warp tile's 32"),
        ({"warp_tile": (64, 8, 64)}, "N of 8 is not a multiple of the instruction tile's 16"),
        ({"warp_tile": (64, 16, 16)}, "2048 threads"),
        ({"block_tile": (16, 128, 64), "warp_tile": (16, 16, 32)}, "lower a_per_load"),
        ({"block_tile": (512, 128, 128), "warp_tile": (512, 32, 64)}, "266240 bytes of shared memory"),
        ({"block_tile": (64, 0, 128)}, "the N of block_tile is 0"),
        ({"block_tile": (64, 128)}, "three extents"),
        ({"accumulator": "bf16"}, "choose f32 or f16"),
    ],
)
def test_an_impossible_configuration_is_refused(settings, message):
    with pytest.raises(mmasim.OperandError, match=message):
        WmmaGemm(arch="H100", **settings)
