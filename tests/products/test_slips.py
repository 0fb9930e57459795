"""Arguments that are easy to get wrong, and corners where two options meet."""

import numpy as np
import pytest

import mmasim
from mmasim.products import Schedule, find_schedule

F32 = mmasim.instruction("mma.m16n8k16.row.col.f32.f16.f16.f32", arch="H100")
F16 = mmasim.instruction("mma.m16n8k16.row.col.f16.f16.f16.f16", arch="H100")
S32 = mmasim.instruction("mma.m16n8k32.row.col.s32.s8.s8.s32", arch="H100")
ONES = np.ones((2, 2), np.int8)


def normal(k):
    random = np.random.default_rng(0)
    A, B = (random.standard_normal(shape).astype(np.float16) for shape in ((4, k), (k, 8)))
    return A, B, random.standard_normal((4, 8), np.float32)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"C": ONES, "beta": 0}, "C only seeds the accumulator"),
        ({"beta": [[0], [1]], "rows": [0]}, "addend, which is missing"),
        ({"schedule": Schedule(partial_type="bf16")}, "use out_type"),
        ({"rows": slice(0, 2 / 2)}, "a slice takes whole numbers"),
        ({"columns": slice(0, 2, 0)}, "a step other than 0"),
        ({"instruction": S32, "alpha": 0.5}, "choose a float out_type"),
        ({"instruction": S32, "C": np.float16("-inf")}, "-inf"),
    ],
)
def test_a_slip_is_refused(arguments, message):
    with pytest.raises(mmasim.Error, match=message):
        mmasim.gemm(ONES, ONES, **{"instruction": F32} | arguments)


def test_each_zero_of_beta_hides_its_addend_whichever_rows_are_chosen():
    arguments = {"instruction": F32, "beta": [[0], [3]], "addend": [[np.nan, np.inf], [1, 2]]}
    assert mmasim.gemm(ONES, ONES, **arguments).tolist() == [[2, 2], [5, 8]]
    assert mmasim.gemm(ONES, ONES, rows=[0], **arguments).tolist() == [[2, 2]]


def test_a_schedule_takes_narrow_numpy_integers():
    schedule = Schedule(promote_every=np.uint8(32), block_k=np.int8(64), split_k=np.uint8(2))
    assert mmasim.gemm(np.ones((1, 300)), np.ones((300, 1)), instruction=F32, schedule=schedule).item() == 300


@pytest.mark.parametrize(("op", "k", "every"), [(F32, 64, 64), (F16, 64, 64), (F16, 160, 32)])
def test_the_search_finds_a_promotion_that_starts_from_c(op, k, every):
    A, B, C = normal(k)
    D = mmasim.gemm(A, B, C, instruction=op, promote_every=every)
    assert find_schedule(A, B, C, D=D, instruction=op).schedule == Schedule(promote_every=every)


def test_the_search_takes_the_float_type_of_an_integer_product_from_d():
    A = np.full((1, 33), 11, np.int8)
    D = np.float16([[3992]])  # 33 * 121 is 3993, a tie in f16
    assert find_schedule(A, A.T, D=D, instruction=S32).schedule == Schedule()


@pytest.mark.parametrize(
    ("arguments", "message"), [({"rows": [1, 0]}, "whole or their part"), ({"promote_every": 32}, "call gemm")]
)
def test_the_search_refuses_a_slip(arguments, message):
    with pytest.raises(mmasim.Error, match=message):
        find_schedule(ONES, ONES, D=2 * ONES, instruction=F32, **arguments)


def test_the_command_says_when_it_saves_a_result_that_is_only_the_closest(command):
    np.savez("product.npz", A=ONES, B=ONES, D=ONES)
    done = command("gemm", F32.ptx, "product.npz", "--arch", "H100", "-o", "closest.npy")
    assert done.status == 1 and "does not equal D" in done.out


def test_the_command_notices_a_result_that_was_widened_to_be_saved(command):
    np.savez("product.npz", A=[[257]], B=[[1]], D=np.float32([[256]]))
    search = ("gemm", F32.ptx, "product.npz", "--arch", "H100")
    assert "pass --out-type bf16" in command(*search).out
    assert command(*search, "--out-type", "bf16").status == 0


def test_the_command_compares_doubles_in_the_type_of_the_schedule(command):
    np.savez("product.npz", A=[[1.0]], B=[[1.0]], C=[[2048.0]], D=[[2049.0]])  # f16 has no 2049
    assert command("gemm", F16.ptx, "product.npz", "--arch", "H100", "--promote-every", 16).status == 0


def test_the_command_asks_for_both_layouts(command):
    assert "as in row,col" in command("gemm", "wmma", "--arch", "H100", "--layouts", "row").err
