"""Users' own results, as people save them."""

import numpy as np
import pytest

import mmasim
from mmasim import golden

OP = mmasim.instruction("mma.m16n8k8.row.col.f32.f16.f16.f32", arch="sm_80")
FIXTURE = golden.generate(OP, cases=2)
WORDS = FIXTURE.result.ravel().tolist()


def lines(spelling, separator="\n"):
    return separator.join(map(spelling.format, WORDS))


@pytest.mark.parametrize(
    "text",
    [
        lines("{:08x}") + "\n",
        "\ufeff" + lines("{:08X}", "\r\n\r\n"),
        lines("{:x}", "\r"),
        "// header\n# more\n/* over\nlines */ @0\n" + lines("  {:08x}  // a note"),
        "{" + lines("0X{:X}u", ", ") + "};",
        lines("32'h{:09_x}", "\t"),
        "".join(f"@{i:x} {word:08x}\n" for i, word in enumerate(WORDS)),
    ],
    ids=range(7),
)
def test_hex_text(text, tmp_path):
    (tmp_path / "out.hex").write_bytes(text.encode())
    assert golden.check_results(FIXTURE, tmp_path / "out.hex").equal


def test_arrays_and_binary(tmp_path):
    matrices = OP.to_matrix(FIXTURE.result)
    FIXTURE.result.tofile(tmp_path / "out.bin")
    np.save(tmp_path / "out.npy", np.asfortranarray(matrices.astype(">f4")))
    assert golden.check_results(FIXTURE, tmp_path / "out.bin").equal
    assert golden.check_results(FIXTURE, tmp_path / "out.npy", view="matrices").equal
    assert golden.check_results(FIXTURE, FIXTURE.result.view(np.int32)).equal
    assert golden.check_results(FIXTURE, matrices.astype(np.float64), view="matrices").equal
    with pytest.raises(mmasim.OperandError, match=r"as \[2, 8, 16\]"):
        golden.check_results(FIXTURE, matrices.swapaxes(1, 2), view="matrices")


def test_a_wrong_matrix_is_reported_by_fragment(command, tmp_path):
    matrices = OP.to_matrix(FIXTURE.result).copy()
    matrices[1, 9, 5] *= -1
    np.save("out.npy", matrices)
    golden.save(FIXTURE, "fixture.npz")
    done = command("check", "fixture.npz", "--results", "out.npy", "--as", "matrices", "--html", "page.html")
    assert (done.status, "case 1, lane 6, register 3, row 9, column 5" in done.out) == (1, True)
    assert "lane 6, register 3" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_matrices_of_tcgen05_and_of_four_products():
    for op in (
        mmasim.instruction("tcgen05.mma.cta_group::1.kind::f16", arch="B200", idesc=0x08022490),
        mmasim.instruction("mma.m8n8k4.row.col.f16.f16.f16.f16", arch="V100"),
    ):
        fixture = golden.generate(op)
        d = golden.views.view(fixture, "matrices").arrays["D"].copy()
        assert len(d) == fixture.cases * op.products_per_execution
        assert golden.check_results(fixture, d, view="matrices").equal
        d[-1, 3, 2] ^= 1
        found = golden.check_results(fixture, d.reshape(len(d), -1), view="matrices")
        assert (found.outputs, found.mismatches, found.first[0].case) == (d.size, 1, len(d) - 1)
        assert found.first[0].place.items() >= {"row": 3, "column": 2}.items()


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.hex", b"0\n/*\n*/ xxxxxxxx", "line 3: 'xxxxxxxx' has unknown bits"),
        ("a.hex", b"0x0xxxxxxx", "has unknown bits"),
        ("a.bin", FIXTURE.result.byteswap().tobytes(), "right as big-endian"),
        ("a.hex", b"1.5e-3", "looks like a decimal number"),
        ("a.hex", b"4294967295", "wider than the 32 bits"),
        ("a.hex", b"result: 0", "labels and other text"),
        ("a.hex", b"0 @5 0", "skips or repeats"),
        ("a.hex", b"", "hold 0 words, and the fixture's registers hold 256"),
        ("a.hex", lines("{:x}").encode("utf-16"), "not UTF-8 hex text"),
        ("a.dat", FIXTURE.result.tobytes(), "binary needs a name that ends in .bin"),
        ("a.bin", b"12345", "not a whole number of 32-bit words"),
        ("a.bin", FIXTURE.result.tobytes()[:-4], "hold 255 words"),
    ],
    ids=range(12),
)
def test_unclear_results_are_refused(name, contents, message, tmp_path):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(mmasim.Error, match=message):
        golden.check_results(FIXTURE, tmp_path / name)
