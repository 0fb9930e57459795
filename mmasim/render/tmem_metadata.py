"""Sparse metadata in tensor memory, cell by cell."""

from typing import Any

import numpy as np

from mmasim.arrays import Array
from mmasim.instructions.tcgen05 import Tcgen05Mma
from mmasim.layouts.tensor_memory import COLUMNS, LANES
from mmasim.render.text import table


def cell_indices(op: Tcgen05Mma) -> Array:
    """The flat index of every cell that holds metadata, in order, for an address of 0."""
    return np.unique(op.tmem_layout("e").index)


def describe(op: Tcgen05Mma, tmem: Array | None) -> dict[str, Any]:
    """What each cell describes and, given tensor memory with metadata at 0, which columns each row stores."""
    layout, group, cells = op.tmem_layout("e"), op.pattern.group, []
    for index in cell_indices(op).tolist():
        _, rows, groups = np.nonzero(layout.index == index)
        cell = {"cta": index // COLUMNS // LANES, "lane": index // COLUMNS % LANES, "column": index % COLUMNS}
        cell |= {
            "rows": np.unique(rows).tolist(),
            "columns": [int(groups.min()) * group, int(groups.max() + 1) * group - 1],
        }
        cells.append(cell if tmem is None else cell | {"word": f"{tmem.flat[index]:#010x}"})
    selector = op.fields.get("sparsity_selector", 0)
    described = {"instruction": op.name, "pattern": op.pattern.name, "selector": selector, "cells": cells}
    if tmem is None:
        return described
    nibbles = op.read_tmem("e", tmem).view(np.uint8)
    undefined = np.argwhere(~np.isin(nibbles, op.defined_nibbles)).tolist()
    return described | {
        "nibbles": nibbles.tolist(),
        "stored_columns": op.pattern.columns(nibbles).tolist(),
        "undefined": [{"row": row, "group": at, "lane": layout.locate(row, at)[0].lane} for row, at in undefined],
    }


def text(described: dict[str, Any]) -> str:
    """All but the words are comments, so that the listing can be read back."""
    cells, lines = described["cells"], []
    for each in cells:
        place = f"CTA {each['cta']}, " * cells[-1]["cta"] + f"lane {each['lane']}, column {each['column']}"
        rows = ("rows " if len(each["rows"]) > 1 else "row ") + " and ".join(map(str, each["rows"]))
        what = f"{rows}, columns {each['columns'][0]}-{each['columns'][1]}"
        lines.append([each["word"], f"# {place}", what] if "word" in each else [place, what])
    return f"# {described['pattern']} metadata of {described['instruction']}, counted from e_tmem\n{table(lines)}"
