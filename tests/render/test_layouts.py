"""mmasim layout, for scales and for tensor memory."""

import pytest

SCALED = "mma.m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32.e4m3.e4m3.f32.ue8m0"
PAIR = ("tcgen05.mma.cta_group::2.kind::f16", "--arch", "B200")
IDESC = ("--idesc", "0x08080010")  # 128 x 32


def test_the_ids_choose_the_copy_of_a_scale_that_is_read(command):
    done = command("layout", SCALED, "sf_a", "--arch", "sm_120", "--element", "9,0", "--byte-id", 2, "--thread-id", 1)
    # Row g + 8 * (t % 2) comes from the lanes with t / 2 = thread-id.
    read = [line for line in done.out.splitlines() if "ignores" not in line]
    assert read == ["SF_A[9, 0]  lane 7, register 0, bits 16-23"]


def test_tensor_memory_is_mapped_both_ways(command):
    # Each CTA has 64 rows, and the second half of N goes to its upper 64 lanes.
    line = "D[70, 19]  cta 1, lane 70, column 3, bits 0-31"
    assert command("layout", *PAIR, *IDESC, "d", "--element", "70,19").out == f"{line}\n"
    assert command("layout", *PAIR, *IDESC, "d", "--lane", 70, "--column", 3).out.splitlines()[1] == line
    assert command("layout", *PAIR, *IDESC, "d").out.splitlines()[2 + 70].split()[1 + 19] == "1:70:3"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (PAIR, "--idesc"),
        ((*PAIR, *IDESC, "d", "--register", 0), "D takes 16 columns"),
        ((*PAIR, *IDESC, "--selector", 1), "in its instruction descriptor"),
        ((*PAIR, *IDESC, "b"), "no 'b' in tensor memory"),
        ((SCALED, "a", "--arch", "sm_120", "--byte-id", 1), "are for the scales"),
    ],
)
def test_what_has_no_place_is_refused(command, arguments, message):
    assert message in command("layout", *arguments).refusal()
