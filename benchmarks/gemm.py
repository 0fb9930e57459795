"""A 1024-cubed product on one thread: `gemm` against float32 matmul, against two exact peers, and across instructions.

    python benchmarks/gemm.py --peer PEER_ENVIRONMENT/bin/python [--plot docs/gemm-speed.svg]

The peer environment holds MMA-Sim 2.1.1 and mmaemu 0.1.0. Contenders take turns, and each keeps its best CPU time.
"""

import os

os.environ.update(OPENBLAS_CORETYPE="Haswell", OPENBLAS_NUM_THREADS="1")  # NumPy reads these as it loads

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import mmasim
from mmasim import formats
from mmasim.layouts.sparsity import prune

SIZE = 1024
HOPPER = {"f16": 16, "bf16": 16, "tf32": 8, "e4m3": 32}  # with the instruction's K
OTHERS = {
    "Volta f16": ("mma.m8n8k4.row.col.f32.f16.f16.f32", "sm_70"),
    "Ampere bf16": ("mma.m16n8k16.row.col.f32.bf16.bf16.f32", "sm_80"),
    "Ampere tf32": ("mma.m16n8k8.row.col.f32.tf32.tf32.f32", "sm_80"),
    "Ada e4m3": ("mma.m16n8k32.row.col.f32.e4m3.e4m3.f32", "sm_89"),
    "Hopper e4m3, mma": ("mma.m16n8k32.row.col.f32.e4m3.e4m3.f32", "sm_90a"),
    "f16 accumulator": ("mma.m16n8k16.row.col.f16.f16.f16.f16", "sm_90a"),
    "sparse bf16": ("wgmma.mma_async.sp.m64n64k32.f32.bf16.bf16", "sm_90a"),
    "int8": ("wgmma.mma_async.m64n64k32.s32.s8.s8", "sm_90a"),
    "MXFP8": ("mma.m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32.e4m3.e4m3.f32.ue8m0", "sm_120a"),
    "NVFP4": ("mma.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3", "sm_120a"),
}
PEERS = {"mmaemu": (("e4m3",), 256), "MMA-Sim": (("f16", "e4m3"), 32)}  # types, and the rows of the result computed
Call = partial[np.ndarray]


def call(text: str, arch: str, A: np.ndarray, B: np.ndarray, scheme: str = "") -> Call:
    op, scales = mmasim.instruction(text, arch=arch), {}
    p = op.product
    if p.scale:
        (A, scales["sf_a"]), (B, scales["sf_b"]) = formats.quantize(A, scheme), formats.quantize(B, scheme, axis=-2)
    else:
        A, B = (formats.round_to(x if p.a.is_float else 30 * x, p.a, satfinite=True) for x in (A, B))
    return partial(mmasim.gemm, prune(A, p.a) if p.sparse else A, B, instruction=op, threads=1, **scales)


def hostile(plain: Call, random: np.random.Generator, kinds: list[int]) -> Call:
    """A quarter of the bf16 elements keep only their sign and fraction, and get one of these exponent fields."""
    matrices = []
    for matrix in plain.args:
        codes = matrix.view(np.uint16)
        odd = codes & random.choice([0x807F, 0x8000], codes.shape) | random.choice(kinds, codes.shape) << 7
        matrices.append(formats.from_bits(np.where(random.random(codes.shape) < 0.25, odd, codes), "bf16"))
    return partial(plain.func, *matrices, **plain.keywords)


def check(name: str, contender: Call) -> None:
    """Some rows and columns must equal the NumPy reference's."""
    chosen = np.arange(0, SIZE, 93)
    whole = contender()[np.ix_(chosen, chosen)]
    os.environ["MMASIM_ENGINE"] = "reference"
    part = contender(rows=chosen, columns=chosen)
    del os.environ["MMASIM_ENGINE"]
    if whole.tobytes() != part.tobytes():
        sys.exit(f"{name}: the result differs from the reference")


def best_times(contenders: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    best = dict.fromkeys(contenders, np.inf)
    for _ in range(rounds):
        for name, contender in contenders.items():
            start = time.thread_time()
            contender()
            best[name] = min(best[name], time.thread_time() - start)
    return best


def peer_time(python: str, peer: str, name: str, rows: int, ours: Call) -> float:
    """For the whole product, at the rate of its first rows."""
    A, B = ours.args
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "in.npz"), A=A[:rows].astype(np.float32), B=B.astype(np.float32))
        script = Path(__file__).with_name("peer_gemm.py").resolve()
        command = [Path(python).absolute(), "-E", script, peer, name, "in.npz", "out.npz"]  # -E: no PYTHONPATH
        subprocess.run(command, cwd=folder, check=True)
        with np.load(Path(folder, "out.npz")) as theirs:
            if theirs["D"].tobytes() != ours()[:rows].tobytes():
                sys.exit(f"{peer} {name}: the results differ")
            return float(theirs["seconds"]) * SIZE / rows


def plot(times: dict[str, float]) -> str:
    def x(seconds: float) -> int:
        return round(170 + 95 * (np.log10(seconds) + 2))

    bottom = 22 * len(times) + 34
    parts = [f'<text x="8" y="18">Seconds for a {SIZE}-cubed product on one thread, on a log scale</text>']
    for tick in (0.01, 0.1, 1, 10, 100):
        parts.append(f'<path d="M{x(tick)} 28V{bottom}" stroke="#ddd"/>')
        parts.append(f'<text x="{x(tick)}" y="{bottom + 14}" text-anchor="middle">{tick}</text>')
    for row, (name, seconds) in enumerate(times.items()):
        y, colour = 34 + 22 * row, "#2a6fbb" if name.startswith("mmasim") else "#999"
        parts.append(f'<text x="162" y="{y + 12}" text-anchor="end">{name}</text>')
        parts.append(f'<rect x="170" y="{y}" width="{max(x(seconds) - 170, 1)}" height="16" fill="{colour}"/>')
        parts.append(f'<text x="{x(seconds) + 5}" y="{y + 12}">{seconds:.3g}</text>')
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="660" height="{bottom + 22}" font-family="sans-serif"'
    return "\n".join([f'{head} font-size="12">', '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer", help="the Python of an environment that has the peers; without it they are left out")
    parser.add_argument("--plot", type=Path, help="write a chart to this SVG file")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    random = np.random.default_rng(0)
    A, B = random.standard_normal((2, SIZE, SIZE), np.float32)
    ours = {name: call(f"wgmma.mma_async.m64n64k{k}.f32.{name}.{name}", "sm_90a", A, B) for name, k in HOPPER.items()}
    ours |= {name: call(*where, A, B, scheme=name.lower()) for name, where in OTHERS.items()}
    ours["e4m3, promoted every 128"] = partial(ours["e4m3"], promote_every=128)
    ours["bf16 with subnormals"] = hostile(ours["bf16"], random, [0])
    ours["bf16 with NaNs, infinities and subnormals"] = hostile(ours["bf16"], random, [0, 255])
    for name, contender in ours.items():
        check(name, contender)
    times = best_times({"matmul": partial(np.matmul, A, B), **ours}, arguments.rounds)

    chart = {"NumPy float32 (inexact)": times["matmul"]} | {f"mmasim {name}": times[name] for name in HOPPER}
    print(f"| Product | Seconds | Compared |\n|---|---|---|\n| NumPy float32 matmul | {times['matmul']:.4f} | |")
    for name in ours:
        label, base = (f"Hopper {name}", "matmul") if name in HOPPER else (name, "bf16")
        print(f"| {label} | {times[name]:.3f} | {times[name] / times[base]:.1f} times {base} |", flush=True)
    for peer, (names, rows) in PEERS.items() if arguments.peer else ():
        for name in names:
            chart[f"{peer} {name}"] = seconds = peer_time(arguments.peer, peer, name, rows, ours[name])
            print(f"| {peer} {name} | {seconds:.3g} | {seconds / times[name]:.0f} times mmasim |", flush=True)
    if arguments.plot:
        arguments.plot.write_text(plot(chart))


if __name__ == "__main__":
    main()
