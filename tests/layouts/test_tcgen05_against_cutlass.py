"""Placement against tables that the layouts of CUTLASS 4.7 printed.

A tensor-memory entry is CuTe's bit address, lane << 21 | bit of the lane, for one CTA; a leading axis numbers copies.
"""

import numpy as np
import pytest

import mmasim
from mmasim.layouts import tile_scales, untile_scales
from tests.instructions.test_tcgen05_mma import LAYOUTS, matrices, mma, same
from tests.support import DATA

TABLES = {  # those of addresses are stored as differences, which compress
    name: table.cumsum().reshape(table.shape) if table.dtype == np.int32 else table
    for name, table in np.load(DATA / "cutlass-tcgen05-tables.npz").items()
}


def named(prefix):
    names = [name for name in TABLES if name.startswith(prefix + "/")]
    assert names
    return pytest.mark.parametrize("name", names)


def bit_addresses(op, operand, cta=0):
    cells = op.tmem_layout(operand)
    addresses = cells.lane << 21 | cells.slot * cells.container.bits
    if operand == "sf_b":
        return addresses[cells.cta[:, 0, 0] == cta].swapaxes(1, 2)
    return addresses[:, cells.cta[0, :, 0] == cta]


def on_layout(layout, kind="f16", sparse=False, **fields):
    ws, group, m, _ = LAYOUTS[layout]
    return mma(kind, ws + ".sp" * sparse, group=group, m=m, **{"n": 64} | fields)


def byte_index(table):
    """Into a flat image of bytes."""
    return (table >> 21) * 2048 + (table & (1 << 21) - 1) // 8


def random_tmem():
    return np.random.default_rng(0).integers(0, 1 << 32, (128, 512), np.uint32)


@named("smem")
def test_cutlass_descriptor_reads_cutlass_tile(name):
    _, kind, major, _ = name.split("/")
    op = mma(kind, transpose_a=int(major == "MN"))
    given = matrices(op)
    smem = np.zeros(1 << 16, np.uint8)
    smem.view(given["A"].dtype)[TABLES[name] // given["A"].itemsize] = given["A"]
    smem, desc_b = op.place("b", given["B"], smem=smem, address=1 << 16)
    operands = {"smem": smem, "desc_a": TABLES[name.replace("smem", "smem_descriptor")], "desc_b": desc_b[0, 0]}
    assert same(op.to_matrix(op.execute(tmem=op.write_tmem("d", given["C"]), d_tmem=0, **operands)), op(**given))


@named("d")
def test_accumulator(name):
    op = on_layout(name[-1])
    for cta in range(op.cta_group):
        assert np.array_equal(bit_addresses(op, "d", cta), TABLES[name])


def test_f16_accumulator_takes_the_low_half_of_a_cell():
    op = on_layout("D", dtype="f16")
    assert np.array_equal(bit_addresses(op, "d"), TABLES["d16/D"])
    assert op.tmem_layout("d").locate(1, 2) == [(0, 1, 2, (0, 15))]


@named("a")
def test_a(name):
    _, layout, kind = name.split("/")
    assert np.array_equal(bit_addresses(on_layout(layout, kind), "a"), TABLES[name])


@named("e")
def test_metadata(name):
    _, layout, kind = name.split("/")
    op = on_layout(layout, kind, sparse=True)
    table = TABLES[name][..., :: op.pattern.group] // (2 if kind == "mxf4" else 1)  # it counts half bits for fp4
    assert np.array_equal(bit_addresses(op, "e"), table)


@pytest.mark.parametrize(("kind", "count"), [("mxf8f6f4", 1), ("mxf4", 2), ("mxf4nvf4", 4)])
def test_scales_of_a_for_each_id(kind, count):
    for first in range(0, 4, count):
        found = bit_addresses(mma(kind, sf_a_id=first), "sf_a")
        assert np.array_equal(found, TABLES[f"sf_a/{count}"][..., first : first + count])


@pytest.mark.parametrize(("layout", "table"), [("D", "sf_b/D"), ("A", "sf_b/D"), ("B", "sf_b/B")])
def test_scales_of_b(layout, table):
    op = on_layout(layout, "mxf4nvf4", n=256)
    assert np.array_equal(bit_addresses(op, "sf_b", op.cta_group - 1), TABLES[table])


@pytest.mark.parametrize("n", [128, 256])
@pytest.mark.parametrize(("size", "count", "first"), [(".block32", 3, 3), (".block32", 3, 1), (".block16", 6, 2)])
def test_k96_scales_continue_in_the_next_tile(n, size, count, first):
    op = mma("mxf4nvf4", arch="B300", size=size, n=n, k96=1, sf_a_id=first, sf_b_id=first)
    assert np.array_equal(bit_addresses(op, "sf_a"), TABLES["sf_a/k96"][..., first : first + count])
    assert np.array_equal(bit_addresses(op, "sf_b"), TABLES[f"sf_b/k96/{n}"][..., first : first + count])


@named("ld")
def test_load(name):
    op, tmem = mmasim.instruction(f"tcgen05.ld.{name[3:].replace('-', '::')}.b32", arch="B200"), random_tmem()
    expected = tmem[64:, 0:].reshape(-1).view(np.uint16)[byte_index(TABLES[name]) // 2 + 2 * 24]
    assert np.array_equal(op.execute(tmem=tmem, addr=64 << 16 | 24).view(np.uint16), expected)


@named("st")
def test_store(name):
    op, tmem = mmasim.instruction(f"tcgen05.st.{name[3:].replace('-', '::')}.b32", arch="B200"), random_tmem()
    halves = np.random.default_rng(1).integers(0, 1 << 16, TABLES[name].shape, np.uint16)
    expected, index = tmem.copy(), byte_index(TABLES[name]) // 2
    expected[32:].reshape(-1)[index // 2] = 0  # an unpacking store clears the upper halves
    expected[32:].reshape(-1).view(np.uint16)[index] = halves
    assert np.array_equal(op.execute(tmem=tmem, addr=32 << 16, r=halves.view(np.uint32)), expected)


@named("cp")
def test_copy(name):
    op = mmasim.instruction(f"tcgen05.cp.cta_group::2.{name[3:].replace('-', '::')}", arch="B200")
    smem, tmem = np.random.default_rng(1).integers(0, 256, (2, 1 << 14), np.uint8), np.stack([random_tmem()] * 2)
    _, rows, row_bytes = TABLES[name].shape
    expected = tmem.copy()
    for cta in range(2):
        source = smem[cta, TABLES["smem/i8/K/64B"][:rows, :row_bytes]]
        expected[cta].reshape(-1).view(np.uint8)[byte_index(TABLES[name]) + 4 * 8] = source
    assert np.array_equal(op.execute(tmem=tmem, smem=smem, addr=8, desc=TABLES["smem_descriptor/i8/K/64B"]), expected)


def test_tiled_scales():
    scales = np.random.default_rng(0).integers(1, 256, (200, 10), np.uint8)
    expected = np.zeros(2 * 3 * 512, np.uint8)
    expected[TABLES["tiled"]] = scales
    assert np.array_equal(tile_scales(scales), expected)
    assert np.array_equal(untile_scales(expected, 200, 10), scales)
    with pytest.raises(mmasim.OperandError, match=r"expected \[..., 1536\]"):
        untile_scales(expected, 128, 10)
    with pytest.raises(mmasim.OperandError, match="one-byte type"):
        tile_scales(np.ones((4, 4)))
