"""Twenty shapes on a Hopper GPU: whole f32 results of Triton and cuBLAS, against `gemm`. Needs PyTorch and Triton.

    python benchmarks/libraries.py [--samples FILE.npz]

Triton must equal the default schedule. For cuBLAS the schedule is searched for. Every output is compared.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import mmasim
from mmasim.products import find_schedule

SHAPES = {  # M, N, K
    "square": [(64, 64, 64), (128, 128, 128), (256, 256, 256), (512, 512, 512), (1024, 1024, 1024),
               (2048, 2048, 2048), (4096, 4096, 4096)],
    "skinny": [(1, 4096, 4096), (16, 4096, 4096), (4096, 16, 4096), (32, 11008, 4096), (4096, 4096, 64)],
    "long": [(64, 64, 16384), (128, 128, 65536), (256, 512, 8192), (16, 16, 32768)],
    "ragged": [(1000, 1008, 1040), (333, 784, 2000), (127, 129, 131), (1023, 517, 4099)],
}  # fmt: skip
TYPES = {"f16": 16, "bf16": 16, "tf32": 8, "e4m3": 32}  # with the instruction's K
SAMPLE = 16


def wgmma(name: str) -> mmasim.Instruction:
    return mmasim.instruction(f"wgmma.mma_async.sync.aligned.m64n64k{TYPES[name]}.f32.{name}.{name}", arch="sm_90a")


def explain(A: np.ndarray, B: np.ndarray, D: np.ndarray, name: str) -> str | None:
    """For unaligned operands, cuBLAS may use a kernel for older chips, whose instructions have half the K."""
    if found := find_schedule(A, B, D=D, instruction=wgmma(name)).schedule:
        return str(found)
    if name == "e4m3":
        return None
    shape = f"m16n8k{TYPES[name] // 2}"
    older = mmasim.instruction(f"mma.sync.aligned.{shape}.row.col.f32.{name}.{name}.f32", arch="sm_90a")
    found = find_schedule(A, B, D=D, instruction=older).schedule
    return f"{shape}, {found}" if found else None


def normal_matrices(m: int, n: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng([m, n, k])
    return random.standard_normal((m, k), np.float32), random.standard_normal((n, k), np.float32).T


def sample(size: int) -> np.ndarray:
    return np.unique(np.linspace(0, size - 1, SAMPLE).astype(int))


def main() -> int:
    from gpu_libraries import results

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--samples", type=Path, help=f"save {SAMPLE} rows by {SAMPLE} columns of every result")
    arguments = parser.parse_args()
    samples, matched = {}, {}
    for m, n, k in (shape for shapes in SHAPES.values() for shape in shapes):
        normal = normal_matrices(m, n, k)
        for name in TYPES:
            A, B = (each.astype(mmasim.formats.get(name).dtype) for each in normal)
            plain = mmasim.gemm(A, B, instruction=wgmma(name))
            for library, D in results(A, B, name).items():
                samples[f"{library}/{name}/{m}x{n}x{k}"] = D[np.ix_(sample(m), sample(n))].view(np.uint32)
                schedule = "Schedule()" if D.tobytes() == plain.tobytes() else None
                if not schedule and library != "triton":
                    schedule = explain(A, B, D, name)
                matched.setdefault((library, name), []).append(schedule is not None)
                print(f"{m} x {n} x {k} {name} {library}: {schedule or 'unexplained'}", flush=True)
        if arguments.samples:
            np.savez_compressed(arguments.samples, **samples)
    for (library, name), outcomes in matched.items():
        print(f"{library} {name}: {sum(outcomes)} of {len(outcomes)} shapes reproduced")
    return not all(all(outcomes) for (library, _), outcomes in matched.items() if library == "triton")


if __name__ == "__main__":
    sys.exit(main())
