import io
import json
import zipfile

import numpy as np
import pytest

import mmasim
from mmasim import files, golden

OP = mmasim.instruction("mma.sp.m16n8k32.row.col.f32.bf16.bf16.f32", arch="sm_80")
FIXTURE = golden.generate(OP, seed=5, cases=3)


@pytest.fixture
def path(tmp_path):
    golden.save(FIXTURE, tmp_path / "fixture.npz")
    return tmp_path / "fixture.npz"


def rewrite(path, header=None, **arrays):
    with np.load(path) as old:
        members = dict(old) | arrays
    members["header"] = np.frombuffer(
        json.dumps(json.loads(members["header"].tobytes()) | (header or {})).encode(), "u1"
    )
    np.savez(path, **{name: array for name, array in members.items() if array is not None})


def test_a_fixture_opens_with_numpy_alone(path):
    with np.load(path, allow_pickle=False) as arrays:
        header = json.loads(arrays["header"].tobytes())
        assert sorted(arrays) == ["header", "in/a", "in/b", "in/c", "in/e", "in/selector", "result"]
        assert (arrays["in/a"].shape, arrays["in/a"].dtype, arrays["result"].shape) == (
            (3, 32, 4),
            np.uint32,
            (3, 32, 4),
        )
    assert (
        header.items()
        >= {"format": "mmasim-fixture", "version": 1, "instruction": OP.ptx, "arch": "sm_80", "seed": 5}.items()
    )
    assert (header["origin"]["kind"], header["evidence"]["arithmetic"], header["formats"]["in/a"]) == (
        "model",
        "derived",
        "bf16",
    )


def test_everything_comes_back(path):
    loaded = golden.load(path)
    assert vars(loaded).keys() == vars(FIXTURE).keys()
    for name, value in vars(FIXTURE).items():
        np.testing.assert_equal(getattr(loaded, name), value)


def test_the_same_seed_gives_the_same_file(path, tmp_path):
    golden.save(golden.generate(OP, seed=5, cases=3), tmp_path / "again.npz")
    golden.save(golden.generate(OP, seed=6, cases=3), tmp_path / "other.npz")
    assert path.read_bytes() == (tmp_path / "again.npz").read_bytes()
    assert (golden.load(tmp_path / "other.npz").inputs["a"] != FIXTURE.inputs["a"]).any()


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"version": 2}, {}, "format version 2.*upgrade"),
        ({"format": "other"}, {}, "does not say"),
        ({"seed": "5"}, {}, "seed is '5'"),
        ({"origin": {"kind": "gpu", "gpu": "\x1b[2J"}}, {}, "gpu is"),
        ({"instruction": "mma.m1n1k1"}, {}, "not an instruction"),
        ({}, {"in/c": None}, "lacks the input c"),
        ({}, {"result": None}, "lacks a header or a result"),
        ({}, {"result": np.zeros((2, 32, 4), "u4")}, r"result of shape \[2, 32, 4\]"),
        ({}, {"in/a": np.zeros((3, 32, 4))}, "must be integers"),
        ({}, {"in/a": np.array([{}], object)}, "pickled"),
    ],
)
def test_wrong_contents_are_refused(path, header, arrays, message):
    rewrite(path, header, **arrays)
    with pytest.raises(mmasim.FileError, match=message):
        golden.load(path)


def test_damage_is_refused_or_harmless(path):
    whole, random = path.read_bytes(), np.random.default_rng(0)
    places = [*random.integers(0, len(whole), 150), *range(0, 60), *range(len(whole) - 120, len(whole))]
    damaged = [whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :] for at in places] + [
        whole[:at] for at in places[:20]
    ]
    refused = 0
    for contents in [*damaged, b"", b"text"]:
        path.write_bytes(contents)
        try:
            loaded = golden.load(path)
        except mmasim.FileError:
            refused += 1
        else:
            np.testing.assert_equal((loaded.inputs, loaded.result), (FIXTURE.inputs, FIXTURE.result))
    assert refused > 200


def test_declared_sizes_are_refused_before_anything_is_read(path, monkeypatch):
    lying = io.BytesIO()
    np.lib.format.write_array_header_1_0(lying, {"descr": "<u4", "fortran_order": False, "shape": (1 << 40,)})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("extra.npy", lying.getvalue())
    with pytest.raises(mmasim.FileError, match=r"declares an array of shape \[1099511627776\]"):
        golden.load(path)
    monkeypatch.setattr(files, "MOST_BYTES", 1000)
    with pytest.raises(mmasim.FileError, match="the limit is"):
        golden.load(path)


@pytest.mark.parametrize(
    ("interruption", "raised"),
    [(OSError(28, "No space left on device"), mmasim.FileError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_write_leaves_the_old_file_and_no_other(path, monkeypatch, interruption, raised):
    def half_way(stream, **arrays):
        stream.write(b"PK")
        raise interruption

    before = path.read_bytes()
    monkeypatch.setattr(np, "savez_compressed", half_way)
    with pytest.raises(raised):
        golden.save(FIXTURE, path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])
