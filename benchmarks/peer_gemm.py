"""The peers' half of gemm.py. In this script's environment, `mmasim` is Microsoft's MMA-Sim."""

import sys
import time

import numpy as np
import torch

TYPES = {"f16": (torch.float16, 16), "e4m3": (torch.float8_e4m3fn, 32)}  # with the instruction's K
ROWS_A_CALL = (2, 8, 32)


def mmaemu_product(A: torch.Tensor, B: torch.Tensor, name: str, rows: int) -> torch.Tensor:
    import mmaemu

    one = torch.ones(())
    return mmaemu.scaled_mm(A, B, one, one, out_dtype=torch.float32, use_fast_accum=True, profile="hopper", splitk=1)


def mma_sim_product(A: torch.Tensor, B: torch.Tensor, name: str, rows: int) -> torch.Tensor:
    from mmasim.nv_ptx import WGMMA

    step = TYPES[name][1]
    model, parts = WGMMA("Hopper", f"m64n64k{step}.f32.{name}.{name}"), []
    for some in A.split(rows):
        a, b = torch.broadcast_tensors(some[:, None, :], B.t()[None])
        total = torch.zeros(a.shape[:2])
        for k in range(0, A.shape[1], step):
            total = model.dpa(a[..., k : k + step], b[..., k : k + step], total)
        parts.append(total)
    return torch.cat(parts)


def main(peer: str, name: str, source: str, target: str) -> None:
    torch.set_num_threads(1)
    with np.load(source) as arrays:
        A, B = (torch.from_numpy(arrays[each]).to(TYPES[name][0]) for each in "AB")
    B = B.t().contiguous().t()
    product, tries = (mmaemu_product, (len(A),) * 2) if peer == "mmaemu" else (mma_sim_product, ROWS_A_CALL)
    times = []
    for rows in tries:
        start = time.process_time()
        D = product(A, B, name, rows)
        times.append(time.process_time() - start)
    np.savez(target, D=D.numpy(), seconds=min(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
