"""Sparse metadata in tensor memory, cell by cell."""

from typing import Any

import numpy as np

from mmasim.arrays import Array
from mmasim.instructions.tcgen05 import Tcgen05Mma
from mmasim.layouts.tensor_memory import COLUMNS, LANES
from mmasim.render.metadata import coverage, decoded, word_row
from mmasim.render.text import table


def cell_indices(op: Tcgen05Mma) -> Array:
    """The flat index of every cell that holds metadata, in order, for an address of 0."""
    return np.unique(op.tmem_layout("e").index)


def describe(op: Tcgen05Mma, tmem: Array | None) -> dict[str, Any]:
    """What each cell describes and, given tensor memory with metadata at 0, which columns each row stores."""
    layout, cells = op.tmem_layout("e"), []
    for index in cell_indices(op).tolist():
        _, rows, groups = np.nonzero(layout.index == index)
        place = {"cta": index // COLUMNS // LANES, "lane": index // COLUMNS % LANES, "column": index % COLUMNS}
        word = {} if tmem is None else {"word": f"{tmem.flat[index]:#010x}"}
        cells.append(place | coverage(op, rows, groups) | word)
    selector = op.fields.get("sparsity_selector", 0)
    described = {"instruction": op.name, "pattern": op.pattern.name, "selector": selector, "cells": cells}
    if tmem is None:
        return described
    return described | decoded(op, op.read_tmem("e", tmem).view(np.uint8), lambda *at: layout.locate(*at)[0].lane)


def text(described: dict[str, Any]) -> str:
    cells = described["cells"]
    place = "CTA {cta}, lane {lane}, column {column}" if cells[-1]["cta"] else "lane {lane}, column {column}"
    listing = table(word_row(each, place.format(**each)) for each in cells)
    return f"# {described['pattern']} metadata of {described['instruction']}, counted from e_tmem\n{listing}"
