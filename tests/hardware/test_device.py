"""Tests on the real GPU."""

import numpy as np
import pytest

import mmasim
from mmasim import golden, hardware, ptx
from mmasim.hardware.campaign import Campaign
from mmasim.hardware.trial import Plan, trial
from tests.hardware.stand_ins import Sabotaged, with_arithmetic

pytestmark = pytest.mark.gpu
EVERYWHERE = "mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32"
FUSED = "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"


def test_execute_mirrors_the_model_with_broadcasting(gpu):
    op = mmasim.instruction(EVERYWHERE, arch=gpu.arch)
    inputs = golden.generate(op, cases=6).inputs
    operands = {"a": inputs["a"].reshape(2, 3, 32, 2), "b": inputs["b"][0]}
    np.testing.assert_array_equal(hardware.execute(op, **operands), op.execute(**operands), strict=True)


def test_a_wrong_model_is_reported(gpu):
    op = mmasim.instruction(FUSED, arch=gpu.arch)
    wrong = with_arithmetic(op, fraction_bits=op.arithmetic.fraction_bits - 1)
    plan = Plan(0, 28, None, save_captures=False)
    assert (trial(op, gpu, plan).status, trial(wrong, gpu, plan).status) == ("passed", "mismatch")


def test_a_result_that_is_never_written_stays_poisoned(gpu):
    op = mmasim.instruction(EVERYWHERE, arch=gpu.arch)
    lines = ptx.kernel(op).text.splitlines()
    result, zeros = np.zeros((32, 8), np.uint32), np.zeros((32, 8), np.uint32)
    gpu.launch("\n".join(line for line in lines if "st.global" not in line), [zeros] * 3, result, blocks=1, threads=32)
    assert (result == 0xA5A5A5A5).all()


def test_a_real_fault_and_a_real_hang_cost_only_their_forms(gpu):
    campaign = Campaign(Sabotaged, Plan(0, 8, None, save_captures=False), r"ldmatrix.*m8n8\.x.\.shared", timeout=5)
    assert [outcome.status for outcome in sorted(campaign, key=lambda each: each.name)] == ["fault", "hang", "passed"]


@pytest.mark.parametrize("atom", ["SM80_8x8x4_C64C64C64C64_TN", "SM80_8x8x4_GC64C64C64GC64_TN"])
def test_complex_atoms(gpu, atom):
    fixture = golden.generate(mmasim.instruction(atom, arch=gpu.arch), cases=280)
    assert fixture.check(lambda **operands: gpu.execute(fixture.instruction, **operands)).equal


def test_placed_tiles_are_read_as_placed(gpu):
    if gpu.arch != "sm_90a":
        pytest.skip("wgmma needs Hopper")
    op = mmasim.instruction("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16", arch=gpu.arch)
    random = np.random.default_rng(0)
    A, B = random.integers(-8, 8, (64, 16)), random.integers(-8, 8, (16, 64))
    for swizzle in ("none", "32B", "64B", "128B"):
        for major in ("K", "MN"):
            operands = op.to_operands(A, B, swizzle=swizzle, major_a=major, major_b=major)
            np.testing.assert_array_equal(op.to_matrix(hardware.execute(op, **operands)), A @ B)


def test_another_chip_is_refused(gpu):
    other = "sm_80" if gpu.arch != "sm_80" else "sm_86"
    with pytest.raises(mmasim.NoGpuError, match=f"needs an {other} GPU"):
        hardware.execute(mmasim.instruction(EVERYWHERE, arch=other), a=0, b=0)


def test_run_and_check_on_the_gpu(gpu, command):
    random = np.random.default_rng(0)
    np.savez("in.npz", A=random.normal(size=(16, 8)).astype("f2"), B=random.normal(size=(8, 8)).astype("f2"))
    ran = command("run", FUSED, "in.npz", "--arch", gpu.arch, "--gpu")
    assert (ran.status, ran.out.endswith("all 128 outputs are equal\n")) == (0, True)

    command("golden", FUSED, "--arch", gpu.arch, "-o", "golden.npz")
    assert command("check", "golden.npz", "--gpu").status == 0
    fixture = golden.load("golden.npz")
    fixture.result[0, 5, 1] ^= 1
    golden.save(fixture, "golden.npz")
    checked = command("check", "golden.npz", "--gpu")
    assert (checked.status, "lane 5, register 1, row 1, column 3" in checked.out) == (1, True)
