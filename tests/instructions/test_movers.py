"""wmma.load and store, ldmatrix, stmatrix and movmatrix."""

import numpy as np
import pytest

import mmasim

RANDOM = np.random.default_rng(0)
LANE = np.arange(32)


def hopper(text):
    return mmasim.instruction(text, arch="sm_90a")


def test_ldmatrix_loads_the_fragments_of_mma():
    mma = hopper("mma.m16n8k16.row.col.f32.f16.f16.f32")
    A, B = (RANDOM.normal(size=shape).astype(np.float16) for shape in ((16, 16), (16, 8)))
    a = hopper("ldmatrix.m8n8.x4.b16").execute(smem=A.view(np.uint8).ravel(), addr=LANE % 16 * 32 + LANE // 16 * 16)
    b = hopper("ldmatrix.m8n8.x2.trans.b16").execute(smem=B.view(np.uint8).ravel(), addr=LANE * 16)
    np.testing.assert_array_equal(mma.to_matrix(mma.execute(a=a, b=b)), mma(A, B))


def test_stmatrix_writes_only_its_rows_of_a_new_image():
    before = np.full(400, 7, np.uint8)
    pairs = (2 * LANE | (2 * LANE + 1) << 16)[:, None]
    after = hopper("stmatrix.m8n8.x1.b16").execute(r=pairs, smem=before, addr=LANE * 32)
    rows = after[:256].view(np.uint16).reshape(8, 16)
    np.testing.assert_array_equal(rows[:, :8], np.arange(64).reshape(8, 8))
    assert (rows[:, 8:] == 0x0707).all() and (after[256:] == 7).all() and (before == 7).all()


def test_movmatrix_transposes():
    op, matrix = hopper("movmatrix.m8n8.trans.b16"), np.arange(64, dtype=np.uint16).reshape(8, 8)
    np.testing.assert_array_equal(op.fragment("d").unpack(op.execute(a=op.fragment("a").pack(matrix))), matrix.T)


@pytest.mark.parametrize(
    ("text", "arch", "addr", "message"),
    [
        ("ldmatrix.m8n8.x1.b16", "sm_80", LANE * 8, "address 8 of lane 1 is not a multiple of 16"),
        ("ldmatrix.m8n8.x2.b16", "sm_80", LANE * 16, "address 128 of lane 8 .* outside the 128 bytes"),
        ("ldmatrix.m8n8.x1.b16", "sm_75", LANE * 16, "lane 8 .* outside"),  # Turing reads every lane's
        ("stmatrix.m8n8.x1.b16", "sm_90", LANE // 2 * 16, "lane 1 repeats"),
    ],
)
def test_bad_row_addresses(text, arch, addr, message):
    extra = {"r": np.zeros((32, 1), "u4")} if "st" in text else {}
    with pytest.raises(mmasim.OperandError, match=message):
        mmasim.instruction(text, arch=arch).execute(smem=np.zeros(128, "u1"), addr=addr, **extra)


def test_wmma_from_memory_to_memory_with_strides():
    A, B = RANDOM.integers(-9, 10, (8, 16)), RANDOM.integers(-9, 10, (16, 32))
    wide_a, wide_b = np.zeros((8, 24), "f2"), np.zeros((33, 16), "f2")
    wide_a[:, :16], wide_b[1:] = A, B.T
    a = hopper("wmma.load.a.row.m8n32k16.f16").execute(smem=wide_a.view("u1").ravel(), stride=24)
    b = hopper("wmma.load.b.col.m8n32k16.f16").execute(smem=wide_b.view("u1").ravel(), addr=32)
    d = hopper("wmma.mma.row.col.m8n32k16.f32.f32").execute(a=a, b=b)
    image = hopper("wmma.store.d.col.m8n32k16.f32").execute(r=d, smem=np.zeros(32 * 48, "u1"), stride=12)
    np.testing.assert_array_equal(image.view("f4").reshape(32, 12)[:, :8].T, A @ B)


def test_wmma_addresses_that_cuda_forbids():
    load, smem = hopper("wmma.load.a.row.m16n16k16.f16"), np.zeros(1024, "u1")
    with pytest.warns(mmasim.UndefinedBehaviorWarning, match="not aligned to 32 bytes"):
        load.execute(smem=smem, addr=16)
    for options, message in (
        ({"addr": 8}, "misaligned"),
        ({"stride": 20}, "misaligned"),
        ({"stride": 40}, "outside the 1024 bytes"),
    ):
        with pytest.raises(mmasim.OperandError, match=message):
            load.execute(smem=smem, **options)


def test_other_chips_say_that_the_wmma_map_is_unknown():
    op = mmasim.instruction("wmma.mma.row.col.m16n16k16.f32.f32", arch="A100")
    ones = np.ones((16, 16), np.float16)
    assert (op(ones, ones) == 16).all()
    assert (op.execute(a_mem=ones, b_mem=ones).view(np.float32) == 16).all()
    load = mmasim.instruction("wmma.load.a.row.m16n16k16.f16", arch="A100")
    for call in (
        lambda: op.execute(a=0, b=0),
        lambda: op.fragment("a"),
        lambda: load.execute(smem=np.zeros(512, "u1")),
    ):
        with pytest.raises(mmasim.NotModelledError, match="map of sm_80 is unknown"):
            call()


def test_a_result_in_memory_is_never_taken_for_registers():
    a, b = np.tile(np.arange(32, dtype="f2")[:, None], 16), np.ones((8, 16), "f2")
    with pytest.raises(mmasim.OperandError, match="a_from='memory'"):
        hopper("wmma.mma.row.col.m32n8k16.f32.f32").execute(a_mem=a, b_mem=b)
    op = hopper("wmma.mma.row.col.m32n8k16.f32.f32:MM")
    assert op.to_matrix(op.execute(a_mem=a, b_mem=b))[:3, 0].tolist() == [0, 16, 32]
