"""How `gemm` scales with threads and size, what memory it takes, and how soon it starts and stops. bf16 on Hopper.

python benchmarks/scaling.py
"""

import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc

import ml_dtypes
import numpy as np

import mmasim
from mmasim.threads import cores

TEXT = "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16"
OP = mmasim.instruction(TEXT, arch="sm_90a")
SIZES = (512, 1024, 2048, 4096)
ROUNDS = 3
SECOND_PROCESS = f"""
import time, ml_dtypes, numpy
print(time.time())
import mmasim
x = numpy.ones((128, 128), ml_dtypes.bfloat16)
mmasim.gemm(x, x, instruction=mmasim.instruction({TEXT!r}, arch="sm_90a"))
print(time.time())
"""


def matrices(size: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((2, size, size), np.float32).astype(ml_dtypes.bfloat16)


def timed(operands: np.ndarray, threads: int) -> tuple[float, bytes]:
    start = time.perf_counter()
    D = mmasim.gemm(*operands, instruction=OP, threads=threads)
    return time.perf_counter() - start, D.tobytes()


def threads_table() -> None:
    counts = sorted({1, min(2, cores()), cores()})
    operands = matrices(3072 if cores() > 4 else 2048)
    rounds = [[timed(operands, count) for count in counts] for _ in range(ROUNDS)]
    if len({bits for runs in rounds for _, bits in runs}) > 1:
        sys.exit("the results differ")
    best = np.min([[seconds for seconds, _ in runs] for runs in rounds], axis=0)
    for count, seconds in zip(counts, best):
        print(f"{operands.shape[1]} cubed, threads={count}: {seconds:.2f} s, {best[0] / seconds:.2f} times one thread")


def sizes_table() -> None:
    for size in SIZES:
        operands = matrices(size)
        seconds = min(timed(operands, 1)[0] for _ in range(ROUNDS if size < SIZES[-1] else 1))
        print(
            f"{size} cubed, one thread: {seconds:.3f} s, {size**3 / seconds / 1e9:.1f} billion multiply-adds a second"
        )


def memory_and_interruption() -> None:
    operands = matrices(SIZES[-1])
    tracemalloc.start()
    mmasim.gemm(*operands, instruction=OP)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(
        f"{SIZES[-1]} cubed allocates at most {peak / 1e6:.0f} MB; A and B as f32 are {operands.size * 4 / 1e6:.0f} MB"
    )

    delay, start = 0.3, time.perf_counter()
    threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        mmasim.gemm(*np.broadcast_to(operands[:, None], (2, 8, *operands.shape[1:])), instruction=OP)
    except KeyboardInterrupt:
        print(f"Ctrl-C stops it in {time.perf_counter() - start - delay:.2f} s")


def start_up() -> None:
    runs = []
    for _ in range(ROUNDS):
        start = time.time()
        printed = subprocess.check_output([sys.executable, "-c", SECOND_PROCESS], text=True)
        runs.append([float(each) - start for each in printed.split()])
    imported, done = np.min(runs, axis=0)
    print(f"a second process has its first product after {done:.2f} s; NumPy and ml_dtypes load in {imported:.2f} s")


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    timed(matrices(SIZES[0]), 1)  # compile
    threads_table()
    sizes_table()
    memory_and_interruption()
    start_up()
