"""mmasim probe"""

from mmasim.cli.common import DeviceIndex, Json, Seed, Status, emit


def command(device: DeviceIndex = 0, seed: Seed = 0, as_json: Json = False) -> Status:
    """Measure how the GPU adds, and name the model that fits.

    For each floating-point unit: the block length, the fraction bits, the rounding and the subnormals. The exit
    status is 1 unless the model of this GPU's own chip reproduces every output.

    \b
    Example: mmasim probe --device 0
    """
    from dataclasses import asdict

    from mmasim.debugger import probe

    found = probe(device, seed=seed)
    emit(as_json, asdict(found), str(found))
    return Status.FINE if found.arch in found.fits else Status.MISMATCH
