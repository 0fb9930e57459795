import itertools

import numpy as np
import pytest

import mmasim
from mmasim import DescriptorError, NotModelledError, OperandError, UndefinedBehaviorWarning
from mmasim.descriptors import TCGEN05, ZERO_COLUMN_MASK
from mmasim.formats import from_bits
from mmasim.layouts import compress, prune

SCALED = {"mxf8f6f4": "", "mxf4": "", "mxf4nvf4": ".block16"}
KINDS = ("f16", "tf32", "f8f6f4", "i8", *SCALED)
# Layout: qualifier, CTA group, M, and whether A must be dense or sparse.
LAYOUTS = {
    "A": ("", 2, 256, None),
    "B": ("", 2, 128, False),
    "C": ("", 2, 128, True),
    "D": ("", 1, 128, None),
    "E": (".ws", 1, 64, None),
    "F": ("", 1, 64, None),
    "G": (".ws", 1, 32, None),
}


def mma(kind="f16", qualifiers="", *, group=1, arch="B200", a_from=None, size=None, m=128, n=8, **fields):
    scaling = f".block_scale{SCALED[kind] if size is None else size}" if kind in SCALED else ""
    op = mmasim.instruction(
        f"tcgen05.mma{qualifiers}.cta_group::{group}.kind::{kind}{scaling}", arch=arch, a_from=a_from
    )
    return op.bind(op.table.encode(m=m, n=n, **fields))


def matrices(op, seed=0):
    """Finite values with every sign and many exponents, and scales that differ from their neighbours."""
    random, p = np.random.default_rng(seed), op.product

    def values(fmt, *shape):
        if not fmt.is_float:
            return random.integers(0, 256, shape).astype(fmt.dtype)
        return random.uniform(-6, 6, shape).astype(fmt.dtype)

    a = values(p.a, p.m, p.k)
    if p.sparse:
        a = prune(a, p.a, pairs=op.pattern.unit == 2 if p.a.bits == 4 else None)
    given = {"A": a, "B": values(p.b, p.k, p.n), "C": values(p.d, p.m, p.n)}
    for name, shape in {"sf_a": (p.m, p.scales), "sf_b": (p.scales, p.n)}.items() if p.scale else ():
        middle = 120 if p.scale.name == "ue8m0" else 48
        given[name] = from_bits(middle + random.integers(0, 16, shape), p.scale)
    return given


def through_memory(op, given, **more):
    return op.to_matrix(op.execute(**op.to_operands(**given) | more))


def same(x, y):
    return x.shape == y.shape and x.tobytes() == y.tobytes()


def every_form():
    for kind, (name, (ws, group, m, only)), sparse in itertools.product(KINDS, LAYOUTS.items(), (False, True)):
        if only in (None, sparse) and not (kind in SCALED and name in "CEFG"):
            yield pytest.param(kind, name, ws + ".sp" * sparse, group, m, id=f"{kind}-{name}{'-sp' * sparse}")


@pytest.mark.parametrize(("kind", "layout", "qualifiers", "group", "m"), list(every_form()))
def test_execute_equals_the_matrix_call(kind, layout, qualifiers, group, m):
    types = {"atype": "e3m2", "btype": "e2m1"} if "f6" in kind else {}
    for source in ("smem", "tmem"):
        op = mma(kind, qualifiers, group=group, m=m, n=64 if "ws" in qualifiers else 32, a_from=source, **types)
        given = matrices(op)
        assert op.data_path.name == layout
        assert same(through_memory(op, given), op(**given))


@pytest.mark.parametrize(("a", "b"), list(itertools.product(["e4m3", "e5m2", "e2m3", "e3m2", "e2m1"], repeat=2)))
def test_every_pair_of_narrow_types_gives_the_exact_product_of_small_integers(a, b):
    op, random = mma("f8f6f4", m=64, atype=a, btype=b), np.random.default_rng(1)
    A, B = random.integers(-4, 5, (64, 32)), random.integers(-4, 5, (32, 8))
    assert np.array_equal(through_memory(op, {"A": A, "B": B}), A @ B)


@pytest.mark.parametrize("kind", ["f16", "tf32", "f8f6f4", "i8"])
@pytest.mark.parametrize("swizzle", ["none", "32B", "64B", "128B"])
def test_mn_major_operands(kind, swizzle):
    op = mma(kind, group=2, n=32, transpose_a=1, transpose_b=1)
    given = matrices(op)
    if kind == "tf32" and swizzle != "128B":
        with pytest.raises(DescriptorError, match="needs swizzle 128B_ATOM_32B"):
            op.to_operands(**given, swizzle=swizzle)
    else:
        assert same(op.to_matrix(op.execute(**op.to_operands(**given, swizzle=swizzle))), op(**given))


def test_negation_reaches_both_levels():
    plain, negating = mma(), mma(negate_b=1)
    given = matrices(plain)
    expected = plain(**given | {"B": -given["B"]})
    assert same(negating(**given), expected)
    assert same(negating.to_matrix(negating.execute(**plain.to_operands(**given))), expected)
    assert same(through_memory(negating, given), expected)


def test_saturation():
    given = {"A": np.full((64, 32), 255), "B": np.full((32, 8), 255), "C": np.full((64, 8), 2**31 - 1)}
    assert through_memory(mma("i8", m=64, saturate=1), given)[0, 0] == 2**31 - 1
    assert through_memory(mma("i8", m=64), given)[0, 0] == -(2**31) + 32 * 255 * 255 - 1


def test_input_d_is_ignored_or_scaled():
    op = mma()
    given = matrices(op)
    assert same(through_memory(op, given | {"C": given["C"] * np.nan}, enable_input_d=0), op(given["A"], given["B"]))
    assert same(through_memory(op, given, scale_input_d=5), op(**given | {"C": given["C"] / 32}))
    with pytest.raises(NotModelledError, match=r"takes D\[0, 0\] below"):
        through_memory(op, given | {"C": np.full((128, 8), 2.0**-149)}, scale_input_d=1)
    assert "scale_input_d" not in mma(arch="Thor").operands | mma("f8f6f4").operands


def test_disabled_lanes_are_lanes_and_not_rows():
    op = mma(group=2, n=16)  # layout B: lane 64 of the second CTA is the right half of row 64
    given = matrices(op)
    expected = op(**given)
    expected[3, :8], expected[64, 8:] = given["C"][3, :8], given["C"][64, 8:]
    assert same(through_memory(op, given, disable_output_lane=[1 << 3, 0, 0, 0, 0, 0, 1, 0]), expected)


def test_half_layouts_take_lane_16_and_leave_the_rest():
    op = mma(m=64, qualifiers=".sp", a_from="tmem", sparsity_selector=1)
    given, lane = matrices(op), 16 << 16
    stored = compress(given["A"], "f16")
    tmem = op.write_tmem("d", given["C"], np.full((128, 512), 7, np.uint32), lane + 40)
    tmem = op.write_tmem("e", stored.metadata, op.write_tmem("a", stored.values, tmem, lane + 8), lane + 2)
    smem, descriptors = op.place("b", given["B"], address=1024)
    operands = {"tmem": tmem, "smem": smem, "desc_b": descriptors[0, 0], "a_tmem": lane + 8, "e_tmem": lane + 2}
    after = op.execute(**operands, d_tmem=lane + 40)
    assert same(after[np.arange(128) % 32 >= 16, 40:48], op(**given).view(np.uint32))
    assert (after != tmem).sum() == 64 * 8
    assert (tmem[:, 2] == 7).all()  # selector 1 reads column 3
    with pytest.raises(OperandError, match="must name the same lane"):
        op.execute(**operands, d_tmem=40)


def test_ashift_multiplies_and_then_moves_a_within_each_quarter():
    op = mma(qualifiers=".ashift")
    given = matrices(op)
    operands = op.to_operands(**given)
    after = op.execute(**operands)
    rows = [row if row % 32 == 31 else row + 1 for row in range(128)]
    assert same(op.to_matrix(after), op(**given))
    assert same(op.read_tmem("a", after, operands["a_tmem"]), given["A"][rows])


def test_column_mask_and_shift():
    op, wide = mma(qualifiers=".ws", m=64, n=64, max_shift=8), mma(qualifiers=".ws", m=64, n=128)
    given = matrices(wide)
    operands = op.to_operands(given["A"], given["B"][:, :64]) | {
        name: wide.to_operands(**given)[name] for name in ("smem", "desc_a", "desc_b")
    }
    mask = ZERO_COLUMN_MASK.encode(non_zero_mask=1, fs0=1, skip_span=0, use_span=30, column_shift=2)
    B = given["B"][:, 2:66].copy()
    B[:, [0, 63]] = 0
    assert same(op.to_matrix(op.execute(**operands, zero_column_mask=mask)), op(given["A"], B))
    with pytest.raises(DescriptorError, match="column_shift: is 33"):
        op.execute(**operands, zero_column_mask=33 << 56)


def test_each_block_of_ws_reads_its_own_copy_of_a():
    op = mma(qualifiers=".ws", m=64, n=64, a_from="tmem")
    first, second = matrices(op), matrices(op) | {"A": matrices(op, seed=1)["A"]}
    operands = op.to_operands(**first)
    operands["tmem"] = np.concatenate([operands["tmem"][:64], op.to_operands(**second)["tmem"][64:]])
    assert same(op.to_matrix(op.execute(**operands)), np.hstack([op(**first)[:, :32], op(**second)[:, 32:]]))


@pytest.mark.parametrize(("size", "count"), [(".block16", 6), (".block32", 3)])
def test_k96_walks_a_tile_with_absolute_lbos_and_scale_ids(size, count):
    op, random = mma("mxf4nvf4", arch="B300", size=size, k96=1, scale_type="ue8m0"), np.random.default_rng(2)
    A, B = random.integers(-4, 5, (128, 768)), random.integers(-4, 5, (768, 8))
    scales = random.integers(126, 129, (128, 8 * count)).astype(np.uint8)
    smem, desc_a = op.place("a", A)
    smem, desc_b = op.place("b", B, smem=smem, address=len(smem))
    tmem = np.zeros((128, 512), np.uint32)
    tiles = mmasim.layouts.tile_scales(scales).view(np.uint32).reshape(-1, 32, 4)
    tmem[:, 64 : 64 + 4 * len(tiles)] = np.tile(np.hstack(tiles), (4, 1))
    tmem[:, 256:264] = 0x7F7F7F7F
    for step in range(8):
        tile, byte = divmod(step * count, 4)
        bound = op.bind(op.idesc | byte << 29)
        described = {"smem": smem, "desc_a": desc_a[0, step], "desc_b": desc_b[0, step]}
        tmem = bound.execute(tmem=tmem, d_tmem=0, sf_a_tmem=64 + 4 * tile, sf_b_tmem=256, **described)
    assert [step for step in range(8) if TCGEN05.decode(desc_a[0, step])["lbo_mode"] == "absolute"] == [2, 5]
    assert np.array_equal(op.read_tmem("d", tmem), A * np.repeat(2.0 ** (scales - 127.0), 96 // count, axis=1) @ B)
    with pytest.raises(NotModelledError, match="use swizzle 128B with an absolute LBO"):
        op.execute(**op.to_operands(**matrices(op)) | {"desc_a": int(desc_a[0, 2]) ^ 1 << 52})


def test_narrow_types_in_memory():
    op = mma("f8f6f4", m=64, atype="e2m1", btype="e2m3", a_from="tmem")
    operands = op.to_operands(np.ones((64, 32)), np.ones((32, 8)), swizzle="none")
    assert operands["tmem"][0, 256] == 0x08080808  # 1.0 is 0b0010, in bits 2-5
    assert operands["smem"][:16].tobytes().hex() == "088220" * 4 + "00" * 4  # 1.0 is 0b001000
    operands["smem"][15] = 1
    with pytest.warns(UndefinedBehaviorWarning, match="address 0 whose last 4 are not zero"):
        assert (op.to_matrix(op.execute(**operands)) == 32).all()
    operands["tmem"][0, 256] = 0x22222222
    with pytest.raises(NotModelledError, match=r"a\[0, 0\], at lane 0, column 256 .* e2m1 belongs in bits 2-5"):
        op.execute(**operands)


def test_scales_must_be_in_every_quarter():
    op = mma("mxf4nvf4")
    operands = op.to_operands(**matrices(op))
    operands["tmem"][96:, operands["sf_b_tmem"]] = 0
    with pytest.raises(NotModelledError, match=r"sf_b\[0, 0\], at lane 96.* needs 4 equal copies"):
        op.execute(**operands)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"desc_a": 0x4000004000010000}, DescriptorError, "bit 46 is missing"),
        ({"desc_a": 0x2000404000010000}, NotModelledError, "K-major layout for swizzle 128B_ATOM_32B"),
        ({"desc_a": 0x4010404000010000}, DescriptorError, "only for K=96"),
        ({"desc_b": 0x4000404000013000}, DescriptorError, r"reads B\[0, 0\] .* outside"),
        ({"d_tmem": 508}, OperandError, "needs columns 508 to 515"),
        ({"d_tmem": 16 << 16}, OperandError, "names lane 16; here it must be 0"),
        ({"d_tmem": 268}, OperandError, "e_tmem reads column 272, which D overwrites"),
        ({"e_tmem": 273}, NotModelledError, "odd column 273"),
        ({"e_tmem": 100}, NotModelledError, "nibble 0x0 of row 0"),
        ({"scale_input_d": 16}, OperandError, "pass 0 to 15"),
    ],
)
def test_bad_operands_are_named(change, error, message):
    op = mma(qualifiers=".sp")
    with pytest.raises(error, match=message):
        op.execute(**op.to_operands(**matrices(op)) | change)


def test_batches_broadcast_and_inputs_stay_as_they_were():
    op = mma(group=2, n=16)
    given = matrices(op) | {"B": np.stack([matrices(op, seed)["B"] for seed in range(3)])}
    operands = op.to_operands(**given)
    tmem = operands["tmem"][0].copy()
    after = op.execute(**operands | {"tmem": tmem, "d_tmem": 0})
    assert after.shape == (3, 2, 128, 512)
    assert same(op.to_matrix(after), op(**given))
    assert same(tmem, operands["tmem"][0])


def test_a_pair_takes_half_of_each_slice_of_a_tile():
    op, A = mma("i8", group=2, n=32), np.repeat(np.arange(256), 32).reshape(256, 32)
    smem, descriptors = op.place("a", A, swizzle="32B")
    assert descriptors.shape == (2, 1)
    assert smem[:, ::32].tolist() == [[*range(64), *range(128, 192)], [*range(64, 128), *range(192, 256)]]


def test_an_empty_batch():
    op = mma("mxf4", ".sp", group=2, m=256, n=16)
    assert through_memory(op, {name: each[None][:0] for name, each in matrices(op).items()}).shape == (0, 256, 16)
    assert op.read_tmem("d", op.write_tmem("d", np.zeros((0, 256, 16)))).shape == (0, 256, 16)
