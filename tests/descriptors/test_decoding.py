import subprocess
import sys

import numpy as np
import pytest

import mmasim
from mmasim.descriptors.decoding import decode_descriptor
from tests.support import ROOT

WORD = 0xC000001000010042  # 32B swizzle, SBO 256, LBO 16, start 0x420


@pytest.mark.parametrize(
    "text",
    [
        "0xC000001000010042", "0Xc000001000010042", "c000001000010042", "0xC000001000010042ULL", "0xc000001000010042ul",
        "13835058124001706050", "13835058124001706050ull", "13,835,058,124,001,706,050", "-4611685949707845566",
        "-4,611,685,949,707,845,566", "\N{MINUS SIGN}4611685949707845566", "0xC000'0010'0001'0042",
        "0xC0000010_00010042", "c0000010`00010042", "C000 0010 0001 0042", "0xC0000010:0x00010042",
        "c0000010:00010042", "-1073741808:65602", "hi=0xc0000010 lo=0x10042", "lo: 0x10042, hi: 0xc0000010",
        "desc_lo=65602, desc_hi=3221225488", "$1 = 13835058124001706050", "step 3: desc_a=0xc000001000010042",
        "const uint64_t desc = (uint64_t)0xC000001000010042ULL;  // 32B", " 0xc000001000010042,\r\n",
    ],
)  # fmt: skip
def test_words_are_read_as_they_are_printed(command, text):
    (reading,) = command("desc", "decode", text, "--as", "wgmma", "--json").json["readings"]
    assert reading["word"] == "0xc000001000010042"
    assert [field["value"] for field in reading["fields"].values()] == [0x420, 16, 256, 0, "32B"]


@pytest.mark.parametrize("halves", [("0xc0000010", "0x00010042"), ("65602", "-1073741808"), ("{0x10042, 0xc0000010}",)])
def test_two_bare_halves_are_joined_aloud(command, halves):
    done = command("desc", "decode", *halves, "--as", "wgmma")
    assert done.out.startswith("0xc000001000010042 ")
    assert "as the halves of 0xc000001000010042" in done.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["0x10", "0x20", "--as", "wgmma"], "two words, or two halves"),
        (["4000004000010000", "--as", "wgmma"], "could be hex or decimal"),
        (["0x1ffffffffffffffff", "--as", "wgmma"], "does not fit in 64 bits"),
        (["0x100000000:0", "--as", "wgmma"], "does not fit in 32 bits"),
        (["0x4000004000010000", "--as", "idesc"], "32 bits"),
        (["4.6e18", "--as", "wgmma"], "not a number"),
        (["desc =", "--as", "wgmma"], "no descriptor"),
        (["--as", "wgmma"], "give the descriptors"),
        (["1", "--as", "wgmma", "--jsn"], "no option --jsn"),
        (["1", "--as", "mma"], "choose idesc, mask, tcgen05, tmem or wgmma"),
        (["1", "--as", "wgmma", "--kind", "f16"], "kind applies to idesc"),
        (["1", "--as", "idesc", "--kind", "f17"], "unknown kind"),
        (["1", "--as", "mask", "--shape", "big"], "such as 64x128"),
        (["1", "--as", "mask", "--shape", "48x64"], "not 48 x 64"),
        (["--as", "wgmma", "--file", "absent.txt"], "cannot read absent.txt"),
    ],
)
def test_bad_input_is_refused(command, arguments, message):
    assert message in command("desc", "decode", *arguments).refusal()


def test_a_log_is_read_from_a_file(command, tmp_path):
    log = "\ufeff# thread 0\r\nk=0 desc=0x4000004000010040\r\n\r\nk=1 desc=0x4000004000010042  /* next */\r\n"
    (tmp_path / "log.txt").write_bytes(log.encode())
    done = command("desc", "decode", "--file", "log.txt", "--as", "wgmma")
    assert "differs (by +32 bytes)" in done.out
    assert done.out.count("differs") == 1


def test_python_takes_numbers_arrays_and_text():
    for words in (WORD, WORD - 2**64, np.uint64(WORD), np.array(WORD, np.uint64), [[WORD]], hex(WORD)):
        assert [reading.word for reading in decode_descriptor(words, "wgmma").readings] == [WORD]
    for words in (float(WORD), [], None):
        with pytest.raises(mmasim.DescriptorError):
            decode_descriptor(words, "wgmma")


@pytest.mark.parametrize(
    ("word", "major", "lbo", "sbo"),
    [
        (0x0000001000080000, "K", "the next 16 bytes of K", "the next 8 rows"),
        (0x0000001000080000, "MN", "the next 8 values of k", "the next 16 bytes of M or N"),
        (0x8000002000010000, "K", "unused", "the next 8 rows"),
        (0x8000002000010000, "MN", "the next 64 bytes of M or N", "the next 8 values of k"),
        (0xC000001000010000, "K", "a sparse B steps by it to the next 32 bytes of K", "the next 8 rows"),
    ],
)
def test_lbo_and_sbo_are_explained_for_the_mode(word, major, lbo, sbo):
    (reading,) = decode_descriptor(word, "wgmma", major=major).readings
    assert reading.entries[1].meaning.endswith(lbo)
    assert reading.entries[2].meaning.endswith(sbo)
    assert not reading.problems


@pytest.mark.parametrize(
    ("word", "warning"),
    [
        (0x4000000400010000, "shifted right by 4 twice"),
        (0x4000040000010000, "store 1024 >> 4"),
        (0x0000000800080000, "equals SBO"),
        (0x0000000800010000, "core matrices overlap"),
        (0x4000004000010018, "set the base offset to 3"),
        (0x4000004000010007, "runs on into the next row"),
    ],
)
def test_well_formed_words_that_look_wrong_get_one_warning(word, warning):
    (reading,) = decode_descriptor(word, "wgmma", major="K").readings
    assert reading.valid
    assert [warning in problem.message for problem in reading.problems] == [True]


def test_an_invalid_word_is_mended_only_where_one_fix_exists(command):
    done = command("desc", "decode", "0x4000404000010000", "--as", "wgmma")
    assert done.status == 1
    assert "marks a tcgen05 descriptor" in done.out and "fix: use 0x4000004000010000" in done.out
    done = command("desc", "decode", "0x6000404000010000", "--as", "tcgen05")
    assert done.status == 1
    assert "code 3 is invalid" in done.out and "fix:" not in done.out


def test_instruction_descriptors_are_summarised():
    def summary(word, kind):
        return decode_descriptor(word, "idesc", kind=kind).readings[0].summary

    assert summary(0x08400480, "mxf4nvf4") == "128 x 256 x 64, e2m1 x e2m1 -> f32, ue4m3 scales"
    assert summary("0x0840001000000000", "kind::f16") == "128 x 256 x 16, f16 x f16 -> f32"
    assert summary(0x08412014, "f16") == "128 x 256 x 32, f16 x f16 -> f32, sparse, B MN-major, A negated"
    assert not decode_descriptor(0x04400010, "idesc", kind="f16", cta_group=2).valid


def test_a_word_that_suits_no_kind_says_why_for_each(command):
    done = command("desc", "decode", "0", "--as", "idesc")
    assert (done.status, done.out.count("invalid: ")) == (1, 7)


def test_a_mask_lists_its_zeroed_columns(command):
    word = hex(2 << 56 | 29 << 48 | 1 << 40 | 1 << 39 | 1 << 32)  # 2 zeroed, then 30 live
    done = command("desc", "decode", word, "--as", "mask", "--shape", "128x64")
    assert "zeroed columns: 0-1, 32-33; B is read from column 2 on" in done.out
    assert "lane 32, column 256" in command("desc", "decode", "0x200100", "--as", "tmem").out


def test_decode_loads_no_heavy_layer():
    program = (
        "import sys, mmasim.cli\nmmasim.cli.main(['desc', 'decode', '0x08200490', '--as', 'idesc'])\n"
        "heavy = ('mmasim.arithmetic', 'mmasim.instructions', 'mmasim.render.svg', 'ml_dtypes', 'rich')\n"
        "print([name for name in heavy if name in sys.modules])"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT)
    assert done.stdout.endswith("no problems\n[]\n")


def test_many_words_get_a_row_each(command):
    lines = command("desc", "decode", *(hex(WORD + 2 * i) for i in range(5)), "--as", "wgmma").out.splitlines()
    assert [line.split()[1] for line in lines[1:7]] == ["start_address", "1056", "1088", "1120", "1152", "1184"]
    assert "from 1 to 512" in command("desc", "decode", *[hex(WORD)] * 513, "--as", "wgmma").refusal()
