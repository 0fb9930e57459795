"""GPUs, real and simulated, that misbehave on purpose. Worker processes import them by name."""

import os
import time
from dataclasses import dataclass, replace

import numpy as np

import mmasim
from mmasim.golden import Origin
from mmasim.hardware.device import Device


def with_arithmetic(op, **changes):
    changed = replace(op)
    changed.__dict__["arithmetic"] = replace(op.arithmetic, **changes)
    return changed


@dataclass
class Simulated:
    """The model in a GPU's place, except on forms whose name contains one of the given texts."""

    arch: str = "sm_90a"
    one_bit_short: str = "-"
    swapped_lanes: str = "-"
    faults: str = "-"
    crashes: str = "-"
    hangs: str = "-"
    origin = Origin("gpu", "a simulated GPU", "none", "none")
    most_processes = 1

    def execute(self, op, /, **operands):
        if self.faults in op.name:
            raise mmasim.KernelError("an illegal memory access was encountered")
        if self.crashes in op.name:
            os._exit(70)
        if self.hangs in op.name:
            time.sleep(600)
        if self.one_bit_short in op.name:
            op = with_arithmetic(op, fraction_bits=op.arithmetic.fraction_bits - 1)
        result = op.execute(**operands)
        return result[:, np.arange(32) ^ 1] if self.swapped_lanes in op.name else result


SLEEP = """.version 6.4
.target sm_70
.address_size 64
.visible .entry run(.param .u64 out, .param .u32 bytes)
{
    .reg .b64 %now, %end;
    .reg .pred %early;
    mov.u64 %end, %globaltimer;
    add.u64 %end, %end, 15000000000;
wait:
    nanosleep.u32 1000000;
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %end;
    @%early bra wait;
    ret;
}
"""


class Sabotaged(Device):
    """A real GPU whose ldmatrix.x1 reads outside shared memory, and whose ldmatrix.x2 sleeps for 15 seconds."""

    def execute(self, op, /, **operands):
        if ".x1." in op.name:
            operands["addr"] = operands["addr"] + (1 << 20)
        if ".x2." in op.name:
            self.launch(SLEEP, [], np.empty(1, np.uint32), blocks=1, threads=1)
        return super().execute(op, **operands)
