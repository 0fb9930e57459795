import ml_dtypes
import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

import mmasim
from mmasim import descriptors, testing
from mmasim.testing import assert_bits_equal

OP = mmasim.instruction("mma.m16n8k16.row.col.f32.f16.f16.f32", arch="sm_80")
SCALED = "mma.sp::ordered_metadata.m16n8k128.row.col.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0"


def test_equal_bits_pass_whatever_they_are():
    for value in (np.float16([np.nan, -0.0]), np.ones((2, 3, 4), complex), np.int64(3), np.zeros((0, 2)), [True]):
        assert_bits_equal(value, np.copy(value, order="F"))


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        (
            np.float32([[1, -0.0]]),
            np.float32([[1, 0]]),
            r"row 0, column 1: expected 0x00000000 \(0.0\), got 0x80000000",
        ),
        (np.uint16([0x7FC1]).view(ml_dtypes.bfloat16), np.array([np.nan], ml_dtypes.bfloat16), r"got 0x7fc1 \(nan\)"),
        (np.float16([1.001]), np.float16([1]), "1 ulp apart"),
        (np.float32([1]), np.float64([1]), r"expected float64 \[1\], got float32 \[1\]"),
        (np.ones((2, 2)), np.ones(2), r"got float64 \[2, 2\]"),
        (np.int64([5]), np.int64([4]), "1 of 1 outputs differ"),
    ],
)
def test_failures_say_what_differs(actual, expected, message):
    with pytest.raises(AssertionError, match=message):
        assert_bits_equal(actual, expected)


def test_a_failure_of_registers_names_the_fragment():
    expected = np.zeros((32, 4), np.uint32)
    actual = expected.copy()
    actual[6, 3] = 1
    with pytest.raises(AssertionError, match="lane 6, register 3, row 9, column 5"):
        assert_bits_equal(actual, expected, OP)


@pytest.mark.parametrize(
    "op",
    [OP, mmasim.instruction(SCALED, arch="sm_120"), mmasim.instruction("SM80_8x8x32_S32S4U4S32_TN", arch="sm_80")],
    ids=range(3),
)
@settings(max_examples=8)
@given(data=st.data())
def test_matrices_are_arguments_of_both_levels(op, data):
    drawn = data.draw(testing.matrices(op))
    assert_bits_equal(op.to_matrix(op.execute(**op.to_operands(**drawn))), op(**drawn))


@pytest.mark.parametrize("text", ["wgmma.mma_async.sp.m64n8k32.f32.f16.f16", "ldmatrix.m8n8.x2.b16"])
@settings(max_examples=5)
@given(data=st.data())
def test_operands_are_those_of_one_execution(text, data):
    op = mmasim.instruction(text, arch="sm_90")
    assert op.execute(**data.draw(testing.operands(op))).shape == op.result.shape


@settings(max_examples=30)
@given(testing.elements("e5m2", (9,), finite=True), testing.elements("ue8m0", (9,), finite=True))
def test_finite_elements(x, y):
    assert np.isfinite(x.astype(np.float32)).all() and np.isfinite(y.astype(np.float32)).all()


def test_strategies_reach_the_corners():
    assert np.isnan(find(testing.elements("f16", (1,)), lambda x: np.isnan(x[0])))[0]
    assert find(testing.descriptors(), lambda word: word >> 62 == 2) >> 62 == 2


@pytest.mark.parametrize(
    "table",
    [descriptors.WGMMA, descriptors.TCGEN05, descriptors.ZERO_COLUMN_MASK, *descriptors.IDESC.values()],
    ids=repr,
)
@settings(max_examples=8)
@given(data=st.data())
def test_descriptors_are_valid(table, data):
    word = data.draw(testing.descriptors(table))
    assert table.encode(**table.decode(word)) == word
