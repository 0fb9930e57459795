import numpy as np
import pytest

import mmasim
from mmasim.descriptors import WGMMA

OP = mmasim.instruction("wgmma.mma_async.m64n16k16.f32.f16.f16", arch="sm_90a")
RANDOM = np.random.default_rng(0)
A, B = RANDOM.integers(-9, 10, (128, 128)), RANDOM.integers(-9, 10, (128, 32))


def test_descriptor_fields():
    fields = {
        "start_address": 0x400,
        "leading_byte_offset": 16,
        "stride_byte_offset": 1024,
        "base_offset": 3,
        "swizzle": "128B",
    }
    assert WGMMA.encode(**fields) == 0x4006_0040_0001_0040
    assert WGMMA.decode(0x4006_0040_0001_0040) == fields
    assert [WGMMA.encode(swizzle=each) >> 62 for each in (None, 0, 128, "64b", "32B")] == [0, 0, 1, 2, 3]
    assert WGMMA.decode(-(1 << 62))["swizzle"] == "32B"


def test_descriptor_problems():
    assert WGMMA.validate(0x4000_0040_0001_0000) == []
    assert [str(each) for each in WGMMA.validate(1 << 46)] == ["reserved: bit 46 is set, and must be zero"]
    assert [(each.field, each.severity) for each in WGMMA.validate(1 << 49)] == [("base_offset", "warning")]
    for fields, message in (
        ({"stride_byte_offset": 72}, "not a multiple of 16.*64 or 80"),
        ({"start_address": 1 << 18}, "out of range"),
        ({"swizzle": 16}, "unknown swizzle"),
        ({"lbo": 16}, "no lbo; choose start_address"),
    ):
        with pytest.raises(mmasim.DescriptorError, match=message):
            WGMMA.encode(**fields)


@pytest.mark.parametrize("major", ["K", "MN"])
@pytest.mark.parametrize("swizzle", ["none", "32B", "64B", "128B"])
def test_placed_tiles_drive_a_loop_over_rows_columns_and_k(swizzle, major):
    smem, desc_a = OP.place("a", A, swizzle=swizzle, major=major, address=128)
    smem, desc_b = OP.place("b", B, swizzle=swizzle, major=major, address=len(smem), smem=smem)
    assert (desc_a.shape, desc_b.shape) == ((2, 8), (2, 8))
    d, trans = None, int(major == "MN")
    for step in range(8):
        d = OP.execute(
            desc_a=desc_a[:, step, None], desc_b=desc_b[:, step], smem=smem, c=d, trans_a=trans, trans_b=trans
        )
    np.testing.assert_array_equal(np.block([list(row) for row in OP.to_matrix(d)]), A @ B)


def test_a_placed_tile_has_the_usual_swizzle():
    smem, descriptors = OP.place("a", A[:64, :64], swizzle="128B")
    for row, k in ((0, 0), (1, 0), (5, 17), (63, 63)):
        assert smem.view(np.float16)[row * 64 + ((k // 8) ^ (row % 8)) * 8 + k % 8] == A[row, k]
    assert descriptors.tolist() == [[0x4000_0040_0001_0000 + 2 * step for step in range(4)]]


def test_immediates_may_vary_across_a_batch():
    a, b, c = A[:64, :16], B[:16, :16], A[:64, 16:32]
    d = OP.execute(**OP.to_operands(a, b, c), scale_a=[1, -1, -1], scale_b=[1, 1, -1], scale_d=[1, 1, 0])
    np.testing.assert_array_equal(OP.to_matrix(d), [a @ b + c, c - a @ b, a @ b])


def test_scale_d_ignores_even_a_nan():
    operands = OP.to_operands(A[:64, :16], B[:16, :16], np.full((64, 16), np.nan))
    np.testing.assert_array_equal(OP.to_matrix(OP.execute(**operands, scale_d=0)), A[:64, :16] @ B[:16, :16])


def test_a_read_outside_the_image_names_the_element_and_the_address():
    operands = {"a": np.zeros((128, 4), "u4"), "smem": np.zeros(1024, "u1")}
    far = WGMMA.encode(stride_byte_offset=1024, swizzle=128)
    with pytest.raises(
        mmasim.DescriptorError, match=r"in case \[1\] reads B\[0, 8\] .* address 1024 .* outside the 1024 bytes"
    ):
        OP.execute(**operands, desc_b=[0, far])
    # A stride cannot step backwards by wrapping: an H100 faults.
    backwards = WGMMA.encode(start_address=512, stride_byte_offset=(1 << 18) - 128)
    with pytest.raises(mmasim.DescriptorError, match="address 262528"):
        OP.execute(**operands, desc_b=backwards)


def test_reserved_bits_warn_and_change_nothing():
    operands = OP.to_operands(A[:64, :16], B[:16, :16])
    with pytest.warns(mmasim.UndefinedBehaviorWarning, match="bit 46"):
        d = OP.execute(**operands | {"desc_b": operands["desc_b"] | 1 << 46})
    np.testing.assert_array_equal(d, OP.execute(**operands))


def test_immediates_that_a_form_lacks():
    op = mmasim.instruction("wgmma.mma_async.m64n8k32.s32.s8.s8", arch="sm_90a")
    operands = op.to_operands(A[:64, :32], B[:32, :8])
    np.testing.assert_array_equal(op.execute(**operands, scale_a=1, trans_b=0), op.execute(**operands))
    for extra, message in (
        ({"scale_a": -1}, "no operand scale_a"),
        ({"trans_b": 1}, "no operand trans_b"),
        ({"scale_d": 2}, "1 or 0"),
        ({"a": 0}, "only one of"),
    ):
        with pytest.raises(mmasim.OperandError, match=message):
            op.execute(**operands, **extra)


def test_a_second_tile_follows_the_first_unless_told_otherwise():
    smem, _ = OP.place("a", A[:64, :16], swizzle="32B")
    assert WGMMA.decode(OP.place("b", B[:16, :16], smem=smem).descriptors[0, 0])["start_address"] == 2048
    assert len(OP.place("b", B[:16, :16], address=np.uint16(64512)).smem) == 64512 + 2048
    for address, message in (("0x400", "must be an integer"), (240 << 10, "a block on sm_90a has 232448")):
        with pytest.raises(mmasim.OperandError, match=message):
            OP.place("b", B[:16, :16], address=address)


def test_words_narrower_than_their_operand_are_refused():
    operands = OP.to_operands(A[:64, :16], B[:16, :16])
    with pytest.raises(mmasim.OperandError, match="desc_a is uint32, but its words have 64 bits"):
        OP.execute(**operands | {"desc_a": np.uint32(0)})
    with pytest.raises(mmasim.OperandError, match="words have 32 bits"):
        mmasim.formats.unpack(np.uint16([0x3C00, 0x3C00]), "f16")
    assert (OP.execute(**operands | {"smem": operands["smem"].tobytes()}) == OP.execute(**operands)).all()
