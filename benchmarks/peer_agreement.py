"""MMA-Sim's half of agreement.py. In this script's environment, `mmasim` is Microsoft's package.

For each line of input, which names a model, it turns the raw codes in in.npz into out.npy.
"""

import sys

import numpy as np
import torch
from mmasim.nv_ptx import sim

BATCH = 64  # instructions a call


def compute(name: str, chip: str, form: str) -> np.ndarray:
    model = getattr(sim, name)(chip, form)
    with np.load("in.npz") as arrays:
        codes = {key: torch.from_numpy(np.ascontiguousarray(array)) for key, array in arrays.items()}

    def pairs(rows: torch.Tensor, columns: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return torch.broadcast_tensors(rows[:, :, None], columns[:, None])

    operands = [*pairs(codes["a"].view(model.a_type), codes["b"].view(model.b_type)), codes["c"].view(model.c_type)]
    if "sf_a" in codes:
        operands += pairs(codes["sf_a"].view(model.s_type), codes["sf_b"].view(model.s_type))
    starts = range(0, len(codes["c"]), BATCH)
    return torch.cat([model.dpa(*(each[i : i + BATCH] for each in operands)) for i in starts]).numpy()


if __name__ == "__main__":
    torch.set_num_threads(1)
    for line in sys.stdin:
        np.save("out.npy", compute(*line.strip().split(",")))
        print("done", flush=True)
