"""Block quantisation, and the containers of fp6 and fp4."""

import gfloat
import gfloat.formats
import numpy as np
import pytest

import mmasim
from mmasim import formats


def padded(values, length):
    return np.pad(np.array(values, float), (0, length - len(values)))


@pytest.mark.parametrize("scheme", ["mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp4"])
def test_mx_equals_gfloat(scheme):
    random = np.random.default_rng(0)
    matrix = random.standard_normal((24, 32)) * 2.0 ** random.integers(-135, 120, (24, 1))
    matrix[::3] = np.round(random.standard_normal((8, 32)) * 64) / 4  # many ties
    info = getattr(gfloat.formats, "format_info_" + scheme.replace("mxfp4", "mxfp4_e2m1"))
    expected = [gfloat.quantize_block(info, row, gfloat.compute_scale_amax) for row in matrix]
    np.testing.assert_array_equal(formats.dequantize(*formats.quantize(matrix, scheme), scheme), expected)


def test_nvfp4_worked():
    # 10 / 6 = 1.67 lies between the ue4m3 numbers 1.625 and 1.75.
    values = padded([10, -4, 0.4, 0.41, 8.125], 16)
    elements, scales = formats.quantize(values, "NVFP4")
    assert (scales.astype(float).tolist(), elements[:5].astype(float).tolist()) == ([1.625], [6, -2, 0, 0.5, 4])
    elements, scales = formats.quantize(values * 1024, "nvfp4", round_up=True, tensor_scale=1024)
    assert (scales.astype(float).tolist(), elements[:5].astype(float).tolist()) == ([1.75], [6, -2, 0, 0, 4])
    assert formats.dequantize(elements, scales, "nvfp4", tensor_scale=1024)[0] == 10.5 * 1024


@pytest.mark.parametrize(("round_up", "scale", "largest"), [(False, 1, 448), (True, 2, 256)])
def test_round_up_avoids_saturation(round_up, scale, largest):
    elements, scales = formats.quantize(padded([500], 32), "mxfp8", round_up=round_up)
    assert (float(scales[0]), float(elements[0])) == (scale, largest)


@pytest.mark.parametrize(("scheme", "nan"), [("mxfp4", 0xFF), ("nvfp4", 0x7F)])
def test_blocks_of_zeros_and_of_special_values(scheme, nan):
    elements, scales = formats.quantize([[0, -0.0], [1, np.inf], [np.nan, 1]], scheme, block=2)
    assert scales.view(np.uint8).ravel().tolist() == [0, nan, nan]
    np.testing.assert_array_equal(formats.dequantize(elements, scales, scheme), [[0, 0], [np.nan] * 2, [np.nan] * 2])


@pytest.mark.parametrize(
    ("scheme", "block", "text"),
    [
        ("nvfp4", None, "mma.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3"),
        ("mxfp6_e2m3", None, "mma.m16n8k32.row.col.kind::mxf8f6f4.block_scale.f32.e2m3.e2m3.f32.ue8m0"),
        ("mxfp4", 64, "mma.sp::ordered_metadata.m16n8k128.row.col.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0"),
    ],
)
def test_the_matrix_call_takes_the_result(scheme, block, text):
    op, random = mmasim.instruction(text, arch="RTX 5090"), np.random.default_rng(1)
    x = random.uniform(-8, 8, (3, op.m, op.k)) * (np.arange(op.k) % 8 >= 4)
    A, SA = formats.quantize(x, scheme, block=block)
    B, SB = formats.quantize(random.uniform(-8, 8, (op.k, op.n)), scheme, axis=-2, block=block)
    exact = formats.dequantize(A, SA, scheme) @ formats.dequantize(B, SB, scheme, axis=-2)  # fits f32 here
    np.testing.assert_array_equal(op(A, B, sf_a=SA, sf_b=SB), exact)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: formats.quantize(np.ones(32), "mxfp6"), "choose .*mxfp6_e2m3, mxfp6_e3m2"),
        (lambda: formats.quantize(np.ones(33), "mxfp8"), "33 elements along axis -1; pad that to a multiple of 32"),
        (lambda: formats.quantize(np.ones(32), "mxfp8", axis=-2), "no axis -2"),
        (lambda: formats.quantize(np.ones(32), "mxfp8", block=0), "block must be a positive integer"),
        (lambda: formats.quantize(np.ones(32, np.uint8), "mxfp8"), "raw bits"),
        (lambda: formats.quantize(np.ones(32), "nvfp4", tensor_scale=0), "tensor_scale must be"),
        (lambda: formats.quantize(padded([5376], 32)[::-1], "nvfp4"), r"block\[1\] .* at least 2.0,"),
        (lambda: formats.quantize(np.full(32, 1e300), "mxfp4"), "beyond the range of ue8m0"),
        (lambda: formats.dequantize(np.ones((2, 32)), np.ones((1, 2)), "nvfp4"), r"scales has shape \[1, 2\]"),
        (
            lambda: formats.unpack([0, 0x22222222], "e2m1", kind="f8f6f4"),
            r"byte 0 of registers\[1\] is 0x22.*1.0 is 0x08",
        ),
        (lambda: formats.unpack([0x00400000], "e3m2"), r"byte 2 of registers\[0\] is 0x40.*bits 0 to 5"),
        (lambda: formats.pack([1.0] * 8, "e2m3", kind="mxf4"), "kind::mxf4 has no e2m3"),
        (lambda: formats.pack([1.0] * 8, "e2m1", kind="fp4"), "unknown kind"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(mmasim.OperandError, match=message):
        call()


@pytest.mark.parametrize(
    ("fmt", "kind", "registers"),
    [
        ("e2m1", None, [0x0000F912]),
        ("e2m1", "mxf4nvf4", [0x0000F912]),
        ("e2m1", "kind::f8f6f4", [0x3C240408, 0]),
        ("e2m3", "mxf8f6f4", [0x3C240408, 0]),
        ("e3m2", None, [0x3628080C, 0]),
    ],
)
def test_containers(fmt, kind, registers):
    values = padded([1, 0.5, -0.5, -6], 8)
    assert formats.pack(values, fmt, kind=kind).tolist() == registers
    np.testing.assert_array_equal(formats.unpack(registers, fmt, kind=kind).astype(float), values)


def test_a_narrow_numpy_integer_is_a_block_length():
    assert formats.quantize(np.ones((1, 512)), "mxfp4", block=np.int8(64)).scales.shape == (1, 8)


def test_an_nvfp4_block_below_the_smallest_scale_is_zero_unless_rounded_up():
    tiny = np.full((1, 16), 6 * 2.0**-10)  # wants half of the smallest scale, which ties to zero
    assert not formats.dequantize(*formats.quantize(tiny, "nvfp4"), "nvfp4").any()
    assert np.array_equal(formats.dequantize(*formats.quantize(tiny, "nvfp4", round_up=True), "nvfp4"), tiny)
