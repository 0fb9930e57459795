"""Fragments, against the formulas of the PTX manual and the properties that any layout has."""

import numpy as np
import pytest

import mmasim

F16 = "m16n8k16.row.col.f32.f16.f16.f32"
# For lane = 4g + t and element i of the lane: (row, column).
MANUAL = {
    (F16, "a"): lambda g, t, i: (g + 8 * (i in (2, 3, 6, 7)), 2 * t + (i & 1) + 8 * (i >= 4)),
    (F16, "b"): lambda g, t, i: (2 * t + (i & 1) + 8 * (i >= 2), g),
    (F16, "c"): lambda g, t, i: (g + 8 * (i >= 2), 2 * t + (i & 1)),
    ("m16n8k8.row.col.f32.tf32.tf32.f32", "a"): lambda g, t, i: (g + 8 * (i in (1, 3)), t + 4 * (i >= 2)),
    ("m8n8k4.row.col.f64.f64.f64.f64", "d"): lambda g, t, i: (g, 2 * t + i),
    # One release of CUTLASS has this wrong, and the manual has the next one wrong.
    ("m16n8k32.row.col.s32.s4.s4.s32", "b"): lambda g, t, i: (8 * t + i, g),
    ("m16n8k256.row.col.s32.b1.b1.s32.and.popc", "a"): lambda g, t, i: (
        g + 8 * (i // 32 % 2),
        32 * t + (i & 31) + 128 * (i >= 64),
    ),
}


@pytest.mark.parametrize(("text", "operand"), MANUAL)
def test_the_manuals_formulas(text, operand):
    fragment = mmasim.instruction(f"mma.{text}", arch="sm_80").fragment(operand)
    for lane, i in np.ndindex(fragment.index.shape):
        assert fragment.element(lane, i) == MANUAL[text, operand](*divmod(lane, 4), i)


def test_an_element_is_found_in_its_bits():
    fragment = mmasim.instruction(f"mma.{F16}", arch="sm_80").fragment("a")
    assert fragment.locate(9, 3) == (5, 1, (16, 31))
    matrix = np.zeros((16, 16))
    matrix[9, 3] = 1
    registers = fragment.pack(matrix)
    assert (np.argwhere(registers).tolist(), registers[5, 1]) == ([[5, 1]], 0x3C000000)
    np.testing.assert_array_equal(fragment.unpack(registers), matrix)
    with pytest.raises(mmasim.OperandError, match="not an element of a 16 x 16"):
        fragment.locate(16, 0)


def test_every_fragment_covers_its_matrix_evenly():
    fragments = {op.fragment(name) for op in mmasim.catalog("sm_90a") for name in op.fragment_names}
    assert len(fragments) > 100
    for fragment in fragments:
        counts = np.bincount(fragment.index.ravel(), minlength=np.prod(fragment.shape))
        assert (counts == fragment.copies).all()
        np.testing.assert_array_equal(np.sort(fragment.index[fragment.used]), np.arange(len(counts)))


@pytest.mark.parametrize(
    ("text", "lanes_of_a_quad"),
    [
        (F16, [[0], [1], [2], [3]]),
        ("m16n8k32.row.col.f32.f16.f16.f32", [[0, 1], [2, 3]]),
        ("m16n8k32.row.col.s32.s8.s8.s32", [[0, 1], [2, 3]]),
        ("m16n8k128.row.col.s32.s4.s4.s32", [[0, 1, 2, 3]]),
    ],
)
def test_the_selector_chooses_the_lanes_of_metadata(text, lanes_of_a_quad):
    op = mmasim.instruction(f"mma.sp.{text}", arch="sm_80")
    used = [op.fragment("e", selector=selector).used[:4, 0] for selector in op.operands["selector"].choices]
    assert [np.flatnonzero(each).tolist() for each in used] == lanes_of_a_quad
