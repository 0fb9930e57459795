"""100,000 m16n8k16 f16 instructions from registers, against MMA-Sim on the same dot products, one thread each.

MMA-Sim shares this project's import name, so it runs from its own environment:

    python benchmarks/instructions.py --peer PEER_ENVIRONMENT/bin/python
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import mmasim

SHAPE_AND_TYPES = "m16n8k16.{0}.f16.f16.{0}"
REPEATS = 5


def measure(accumulator: str, count: int, peer: str) -> None:
    form = SHAPE_AND_TYPES.format(accumulator)
    op = mmasim.instruction(f"mma.sync.aligned.row.col.{form}", arch="sm_90a")
    random = np.random.default_rng(0)
    A, B = (random.standard_normal((count, *shape), np.float32).astype(np.float16) for shape in ((16, 16), (16, 8)))
    C = random.standard_normal((count, 16, 8), np.float32).astype(mmasim.formats.get(accumulator).dtype)
    registers = op.to_operands(A, B, C)

    d, times = op.execute(**registers), []
    for _ in range(REPEATS):
        start = time.perf_counter()
        op.execute(**registers)
        times.append(time.perf_counter() - start)

    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "in.npz"), A=A, B=B, C=C)
        script = Path(__file__).with_name("peer_instructions.py").resolve()
        subprocess.run([Path(peer).absolute(), "-E", script, form, "in.npz", "out.npz"], cwd=folder, check=True)
        with np.load(Path(folder, "out.npz")) as theirs:
            if theirs["D"].tobytes() != op.to_matrix(d).tobytes():
                sys.exit("the results differ")
            ours, peers, batch = min(times), float(theirs["seconds"]), int(theirs["batch"])
    print(
        f"{form}: mmasim {ours:.3f} s, MMA-Sim {peers:.2f} s (best at {batch} instructions a call), "
        f"ratio {peers / ours:.0f}; results equal"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer", required=True, help="the Python of an environment that has MMA-Sim 2.1.1")
    parser.add_argument("--count", type=int, default=100_000)
    arguments = parser.parse_args()
    for accumulator in ("f32", "f16"):
        measure(accumulator, arguments.count, arguments.peer)


if __name__ == "__main__":
    main()
