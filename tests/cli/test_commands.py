import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import mmasim
from mmasim import golden
from mmasim.cli import application
from mmasim.hardware.device import open_device
from tests.support import ROOT

F16 = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
SPARSE = "mma.sp.sync.aligned.m16n8k32.row.col.f32.f16.f16.f32"
OP = mmasim.instruction(F16, arch="A100")
A, B, C = (np.random.default_rng(0).integers(-9, 10, shape) for shape in ((16, 16), (16, 8), (16, 8)))


def leaves(group, *path):
    yield from ((*path, each.name or each.callback.__name__) for each in group.registered_commands)
    for each in group.registered_groups:
        yield from leaves(each.typer_instance, *path, each.name)


@pytest.mark.parametrize("path", list(leaves(application())), ids=" ".join)
def test_every_command_has_json_and_an_example(command, path):
    text = command(*path, "--help").out
    assert "--json" in text
    assert f"mmasim {' '.join(path)}" in text.split("Example")[1]


def test_bare_check_replays_real_captures():
    done = subprocess.run([sys.executable, "-m", "mmasim", "check"], capture_output=True, text=True, cwd=ROOT)
    assert (done.returncode, done.stderr) == (0, "")
    assert "13 of 13 fixtures bit-exact" in done.stdout
    assert "NVIDIA H" in done.stdout


def test_list_filters(command):
    assert len(command("list", "--arch", "H100", "--family", "mma", "--json").json) == 110
    assert (
        command("list", "--arch", "A100", "--type", "bf16", "--shape", "16x8x8").out
        == "mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32\n"
    )
    assert command("list", "SM80_16x8x16_F32F16F16F32_TN", "--json").json[0]["archs"][:2] == ["sm_80", "sm_86"]
    assert len(command("list", "wgmma.mma_async.m64n8k8.f32.tf32.tf32", "--json").json) == 2


def test_show(command):
    shown = command("show", SPARSE, "--arch", "A100", "--json").json
    assert (shown["k"], shown["sparsity"], shown["evidence"]["arithmetic"]) == (32, "2:4", "derived")
    assert [each["name"] for each in shown["operands"]] == ["a", "b", "c", "e", "selector", "d"]
    assert "is unknown" in command("show", "wmma.load.a.row.m16n16k16.f16", "--arch", "A100").out
    assert f"{F16} {{" in command("show", F16, "--arch", "A100", "--kernel").out


def test_layout_both_ways(command):
    line = "A[9, 3]  lane 5, register 1, bits 16-31\n"
    assert command("layout", F16, "a", "--arch", "A100", "--element", "9,3").out == line
    assert command("layout", F16, "A", "--arch", "A100", "--lane", 5, "--register", 1).out.endswith(line)
    assert command("layout", F16, "d", "--arch", "A100").out.splitlines()[11].split()[:4] == ["9", "4:2", "4:3", "5:2"]


def test_run_matrices_as_values_or_bits(command):
    np.savez("values.npz", A=A, b=B.astype(np.float32), C=C)
    assert command("run", F16, "values.npz", "--arch", "A100", "--json").json["result"] == (A @ B + C).tolist()
    np.save("A.npy", A.astype("f2").view("u2"))
    np.save("other.npy", B.astype("f2").view("u2"))
    assert command("run", F16, "A.npy", "B=other.npy", "--arch", "A100", "--bits", "-o", "D.npy").status == 0
    np.testing.assert_array_equal(np.load("D.npy"), (A @ B).astype("f4").view("u4"), strict=True)
    assert "pass --bits" in command("run", F16, "A.npy", "B=other.npy", "--arch", "A100").refusal()


def test_run_registers_as_values_or_bits(command):
    operands, expected = OP.to_operands(A, B, C), OP.fragment("d").pack(A @ B + C)
    np.savez("bits.npz", **operands)
    np.savez("values.npz", a=operands["a"].view("f2"), b=operands["b"].view("f2"), c=operands["c"].view("f4"))
    assert command("run", F16, "bits.npz", "--arch", "A100", "--bits").out.split()[0] == f"{expected[0, 0]:#010x}"
    assert command("run", F16, "values.npz", "--arch", "A100", "--json").json["result"] == expected.view("f4").tolist()


def test_run_with_memory_and_immediates(command):
    op = mmasim.instruction("wgmma.mma_async.m64n8k16.f32.f16.f16", arch="H100")
    operands = op.to_operands(np.tile(A, (4, 1)), B)
    np.save("smem.npy", operands["smem"])
    words = [f"desc_{x}={int(operands[f'desc_{x}']):#x}ULL" for x in "ab"]
    command("run", op.name, "smem.npy", *words, "scale_a=-1", "--arch", "H100", "-o", "d.npy")
    np.testing.assert_array_equal(op.to_matrix(np.load("d.npy").view("u4"))[:16], -A @ B)


def test_run_cvt_prints_valid_json(command):
    np.save("a.npy", np.float32([1.00390625, np.inf, np.nan]))
    assert command("run", "cvt.rn.bf16.f32", "a.npy", "--arch", "A100", "--json").json["result"] == [1.0, "inf", "nan"]


def test_golden_then_check(command):
    assert (
        command("golden", F16, "--arch", "A100", "--seed", 1, "--cases", 5, "-o", "new/a.npz", "--json").json["cases"]
        == 5
    )
    assert "expected: the model of mmasim" in command("check", "new").out
    fixture = golden.load("new/a.npz")
    fixture.result[4, 31, 3] ^= 4
    golden.save(fixture, "new/b.npz")
    done = command("check", "new", "--json")
    assert (done.status, [each["status"] for each in done.json["fixtures"]]) == (1, ["equal", "differs"])
    assert done.json["fixtures"][1]["first"][0]["place"] == {"lane": 31, "register": 3, "row": 15, "column": 7}


def test_sparse_words_are_shown_and_read_back(command, tmp_path):
    matrix = np.tile([1, 1, 0, 0], (16, 8))
    matrix[9, 20:24] = [0, 0, 1, 1]
    np.save("A.npy", matrix)
    listing = command("sparse", SPARSE, "A.npy", "--arch", "A100", "--selector", 1).out
    lines = listing.splitlines()[1:]
    assert [line.endswith("ignored") for line in lines] == [True, True, False, False] * 8
    assert lines[7].split(None, 1) == ["0x44e44444", "# lane 7   rows 1 and 9, columns 16-31"]
    (tmp_path / "words.txt").write_bytes(("\ufeff" + listing.replace("\n", "\r\n")).encode())
    for words in ("words.txt", "{" + ", ".join(line[2:10].upper() for line in lines) + "};"):
        read = command("sparse", SPARSE, "--words", words, "--arch", "A100", "--selector", 1, "--json").json
        assert read["stored_columns"] == [np.flatnonzero(row).tolist() for row in matrix]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nonsense"], "No such command"),
        (["show", F16], "--arch"),
        (["show", F16, "--arch", "blackwell"], "ambiguous"),
        (["show", "mma.m16n8k17", "--arch", "A100"], "the nearest are"),
        (["list", "--arch", "T4", "--type", "bf16"], "no instruction matches"),
        (["layout", F16, "q", "--arch", "A100"], "choose a, b, c or d"),
        (["layout", F16, "a", "--arch", "A100", "--element", "16,0"], "not an element"),
        (["layout", F16, "--arch", "A100", "--lane", 32], "nothing is held there"),
        (["run", F16, "missing.npz", "--arch", "A100"], "cannot read missing.npz"),
        (["run", F16, "A=ones.npy", "B=ones.npy", "--arch", "A100"], "expected [..., 16, 16]"),
        (["run", F16, "A=bf16.npy", "--arch", "A100"], "does not keep ml_dtypes"),
        (["run", F16, "A=ones.npy", "a=ones.npy", "--arch", "A100"], "given twice"),
        (["run", F16, "A.csv", "--arch", "A100"], "is not an input"),
        (["sparse", F16, "--arch", "A100"], "is not sparse"),
        (["sparse", SPARSE, "ones.npy", "--arch", "A100"], "row 0, group 0"),
        (["sparse", SPARSE, "--words", "1 2", "--arch", "A100"], "expected 32 words"),
        (["sparse", SPARSE, "--selector", 2, "--arch", "A100"], "pass 0 or 1"),
        (["golden", F16, "--arch", "A100", "--cases", "many", "-o", "x.npz"], "--cases"),
        (["golden", F16, "--arch", "A100", "-o", "ones.npy/x.npz"], "cannot write"),
        (["check", "ones.npy"], "not a usable .npz"),
        (["check", "."], "holds no .npz"),
        (["report", "ones.npy"], "not a valid mmasim-report"),
    ],
)
def test_bad_input_gets_one_line(command, arguments, message):
    np.save("ones.npy", np.ones((16, 32)))
    np.save("bf16.npy", np.ones((16, 16), ml_dtypes.bfloat16))
    assert message in command(*arguments).refusal()


@pytest.mark.parametrize(
    "arguments", [["verify"], ["check", "--gpu"], ["run", F16, "in.npz", "--arch", "A100", "--gpu"]]
)
def test_without_pycuda_the_status_is_3(command, monkeypatch, arguments):
    open_device.cache_clear()
    monkeypatch.setitem(sys.modules, "pycuda", None)
    monkeypatch.setitem(sys.modules, "pycuda.driver", None)
    np.savez("in.npz", A=A, B=B)
    assert "PyCUDA is not installed" in command(*arguments).refusal(3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["mma.m16n8k32.row.col.s32.s8.s8.s32", "A=32x16.npy", "B=32x8.npy"],
            "A has shape [32, 16]; expected [..., 16, 32]",
        ),
        ([F16, "a=16x16.npy"], "give the matrix B"),
        ([F16, "a=16x16.npy", "b=16x8.npy", "D=16x8.npy"], "d does not go with matrices"),
        ([F16, "A=A", "B=B"], "is not an input"),
        ([F16, "a=16x16.npy", "b=16x8.npy", "-o", "in.npz"], "must end in .npy"),
        (["cvt.rn.f16.f32", "a=40000000", "--bits"], "could be hex or decimal"),
    ],
)
def test_run_does_not_guess(command, arguments, message):
    for shape in ((32, 16), (32, 8), (16, 16), (16, 8)):
        np.save("{}x{}.npy".format(*shape), np.ones(shape, np.int8))
    assert message in command("run", *arguments, "--arch", "H100").refusal()


@pytest.mark.parametrize(
    ("word", "bits", "result"),
    [("-1e3", [], -1000), ("3", [], 3), ("3f800000", ["--bits"], "0x3c00"), ("3e800000", ["--bits"], "0x3400")],
)
def test_run_reads_numbers(command, word, bits, result):
    assert command("run", "cvt.rn.f16.f32", f"a={word}", *bits, "--arch", "H100", "--json").json["result"] == result


def test_run_negates_matrices_on_request(command):
    np.savez("in.npz", A=np.tile(A, (4, 1)), B=B)
    done = command("run", "wgmma.mma_async.m64n8k16.f32.f16.f16", "in.npz", "scale_a=-1", "--arch", "H100", "--json")
    assert done.json["result"][:16] == (-A @ B).tolist()


def test_sparse_notices_the_wrong_selector_and_undefined_nibbles(command):
    def read(word, *options):
        return command("sparse", SPARSE, "--words", f"0 0 {word} {word} " * 8, "--arch", "A100", *options)

    assert "pass --selector 1" in read("0x44444444").refusal()
    assert [read(word, "--selector", 1).status for word in ("0x44444444", "0x44444445")] == [0, 1]
