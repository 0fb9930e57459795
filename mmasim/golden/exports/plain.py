"""JSON. Raw words are hex strings, because many readers hold numbers as doubles."""

import json
from dataclasses import asdict, replace

import numpy as np

from mmasim.golden.exports.common import Export, hex_digits
from mmasim.golden.storage import Header

FORMAT, VERSION = "mmasim-export", 1


def text(source: Export) -> str:
    view = source.view
    formats = {name: each.format.name for name, each in view.operands.items() if each.format}
    # What a fixture catches was shown for its registers and descriptors, and for their case numbers.
    fixture = source.fixture if view.name == "registers" else replace(source.fixture, catches={}, misses=())
    head = {"format": FORMAT, "version": VERSION, **asdict(Header.of(fixture, formats))}
    head |= {"view": view.name, "cases": view.cases.tolist(), "result": view.result}
    lines = [f" {json.dumps(key)}: {json.dumps(value)}," for key, value in head.items()]
    arrays = []
    for name, array in view.arrays.items():
        spelt = array if array.dtype.kind == "i" else np.char.add("0x", hex_digits(array).astype(str))
        arrays.append(
            f"  {json.dumps(name)}: [\n" + ",\n".join(f"   {json.dumps(case)}" for case in spelt.tolist()) + "\n  ]"
        )
    return "\n".join(["{", *lines, ' "arrays": {', ",\n".join(arrays), " }", "}", ""])
