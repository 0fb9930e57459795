"""library-samples.npz holds what `benchmarks/libraries.py --samples` saved on an H200."""

import numpy as np
import pytest

import mmasim
from benchmarks.libraries import TYPES, normal_matrices, sample, wgmma
from mmasim.products import Schedule, find_schedule, search
from tests.support import DATA


@pytest.fixture(autouse=True)
def fewer_candidates(monkeypatch):
    monkeypatch.setattr(search, "SPLITS", range(1, 4))
    monkeypatch.setenv("MMASIM_ENGINE", "reference")


def inputs(name, shape):
    return tuple(each.astype(mmasim.formats.get(name).dtype) for each in normal_matrices(*shape))


def recorded(library, name, shape):
    with np.load(DATA / "library-samples.npz") as samples:
        D = samples[f"{library}/{name}/{'x'.join(map(str, shape))}"].view(np.float32)
    return inputs(name, shape), D, {"instruction": wgmma(name), "rows": sample(shape[0]), "columns": sample(shape[1])}


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("shape", [(127, 129, 131), (333, 784, 2000)])
def test_triton_is_one_chain(name, shape):
    matrices, D, options = recorded("triton", name, shape)
    assert mmasim.gemm(*matrices, **options).tobytes() == D.tobytes()


@pytest.mark.parametrize(
    ("library", "name", "shape", "schedule"),
    [
        ("scaled_mm", "e4m3", (512, 512, 512), Schedule(promote_every=128)),
        ("scaled_mm_fast", "e4m3", (512, 512, 512), Schedule()),
        ("mm", "tf32", (64, 64, 64), Schedule(promote_every=32, round_inputs="rn")),
        ("mm", "f16", (127, 129, 131), Schedule(residue="first")),
    ],
)
def test_the_search_names_the_schedule_of_cublas(library, name, shape, schedule):
    matrices, D, options = recorded(library, name, shape)
    assert find_schedule(*matrices, D=D, **options).schedule == schedule


def test_an_unaligned_bf16_product_takes_cutlass_2_slices_and_the_short_instruction():
    matrices, D, options = recorded("mm", "bf16", (127, 129, 131))
    options["instruction"] = mmasim.instruction("mma.m16n8k8.row.col.f32.bf16.bf16.f32", arch="H100")
    assert find_schedule(*matrices, D=D, **options).schedule == Schedule(block_k=32, residue="first", split_k=2)


def test_cublas_splits_a_long_k():
    matrices, D, options = recorded("scaled_mm_fast", "e4m3", (16, 16, 32768))
    assert mmasim.gemm(*matrices, schedule=Schedule(block_k=128, split_k=12), **options).tobytes() == D.tobytes()


@pytest.mark.parametrize(
    ("planted", "out_type"),
    [
        (Schedule(split_k=3, interleaved=True, block_k=32, order="reverse"), "f32"),
        (Schedule(split_k=2, partial_type="bf16"), "bf16"),
    ],
)
def test_a_planted_schedule_is_found_through_the_epilogue(planted, out_type):
    A, B = inputs("f16", (12, 20, 200))
    options = {"instruction": wgmma("f16"), "alpha": 0.75, "addend": np.arange(20)}
    D = mmasim.gemm(A, B, schedule=planted, out_type=out_type, **options)
    assert find_schedule(A, B, D=D, **options).schedule == planted


def test_one_wrong_bit_outside_the_sample_is_no_match():
    A, B = inputs("f16", (12, 20, 100))
    D = mmasim.gemm(A, B, instruction=wgmma("f16"))
    D.view(np.uint32)[1, 1] ^= 1 << 12
    found = find_schedule(A, B, D=D, instruction=wgmma("f16"))
    assert (found.schedule, found.closest, found.wrong, found.outputs) == (None, Schedule(), 1, 240)


def test_inputs_that_every_schedule_sums_exactly_are_said_to_prove_little():
    found = find_schedule(np.ones((2, 64)), np.ones((64, 2)), D=np.full((2, 2), 64.0), instruction=wgmma("f16"))
    assert found.schedule == Schedule()
    assert "cannot tell it from others, such as Schedule(promote_every=32)" in str(found)
