"""MMA-Sim's half of instructions.py. In this script's environment, `mmasim` is Microsoft's package."""

import sys
import time

import numpy as np
import torch
from mmasim.nv_ptx import MMA

TRIAL = 4096  # instructions on which to find the batch size that suits MMA-Sim best


def main(form: str, source: str, target: str) -> None:
    torch.set_num_threads(1)
    model = MMA("Hopper", form)
    with np.load(source) as arrays:
        A, B, C = (torch.from_numpy(arrays[name]) for name in "ABC")
    rows, columns = torch.broadcast_tensors(A[:, :, None, :], B.transpose(1, 2)[:, None, :, :])

    def timed(count: int, batch: int) -> tuple[float, torch.Tensor]:
        start = time.perf_counter()
        parts = [model.dpa(*(x[i : i + batch] for x in (rows, columns, C))) for i in range(0, count, batch)]
        return time.perf_counter() - start, torch.cat(parts)

    batch = min((16, 64, 256, 1024), key=lambda size: timed(min(TRIAL, len(C)), size)[0])
    seconds, D = timed(len(C), batch)
    np.savez(target, D=D.numpy(), seconds=seconds, batch=batch)


if __name__ == "__main__":
    main(*sys.argv[1:])
