"""How long `mmasim desc decode` takes to answer, as a multiple of importing NumPy. The goal is at most 3."""

import statistics
import subprocess
import sys
import time

ROUNDS = 21
BASELINE = "import numpy"
DECODE = ("-m", "mmasim", "desc", "decode")
PROGRAMS = {
    BASELINE: ("-c", BASELINE),
    "desc decode --as wgmma": (*DECODE, "0x4000004000010040", "--as", "wgmma"),
    "desc decode --as idesc": (*DECODE, "0x08200490", "--as", "idesc"),
}


def seconds(arguments: tuple[str, ...]) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> None:
    # The programs take turns, so that a busy spell slows them alike.
    rounds = [{name: seconds(arguments) for name, arguments in PROGRAMS.items()} for _ in range(ROUNDS)]
    for name in PROGRAMS:
        median = statistics.median(each[name] for each in rounds)
        ratio = statistics.median(each[name] / each[BASELINE] for each in rounds)
        print(f"{name:24} {1000 * median:6.0f} ms {ratio:6.2f}x")


if __name__ == "__main__":
    main()
