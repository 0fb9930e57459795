"""Sparse metadata, lane by lane and row by row."""

from typing import Any

import numpy as np

from mmasim.arrays import Array
from mmasim.instructions import Multiply
from mmasim.layouts import Fragment
from mmasim.render.text import table


def describe(op: Multiply, fragment: Fragment, words: Array | None) -> dict[str, Any]:
    """What each lane's word describes and, given the words, which columns each row stores."""
    rows, groups = np.divmod(fragment.index, fragment.shape[1])
    used, group = fragment.used[:, 0], op.pattern.group
    lanes: list[dict[str, Any]] = [{"lane": lane, "used": bool(used[lane])} for lane in range(len(used))]
    for lane in np.flatnonzero(used):
        columns = [int(groups[lane].min()) * group, (int(groups[lane].max()) + 1) * group - 1]
        lanes[lane] |= {"rows": np.unique(rows[lane]).tolist(), "columns": columns}
    described = {
        "instruction": op.name,
        "pattern": op.pattern.name,
        "selector": fragment.copy,
        "lanes": lanes,
    }
    if words is None:
        return described
    for each, word in zip(lanes, words):
        each["word"] = f"{word:#010x}"
    nibbles = fragment.gather(words[None])[0]
    undefined = np.argwhere(~np.isin(nibbles, op.defined_nibbles))
    return described | {
        "nibbles": nibbles.tolist(),
        "stored_columns": op.pattern.columns(nibbles).tolist(),
        "undefined": [
            {"row": int(row), "group": int(at), "lane": fragment.locate(row, at).lane} for row, at in undefined
        ],
    }


def text(described: dict[str, Any], read_back: bool) -> str:
    """All but the words are comments, so that the listing can be read back."""
    title = f"# {described['pattern']} metadata of {described['instruction']}, selector {described['selector']}"
    if read_back:
        rows = [
            [row, " ".join(f"{nibble:x}" for nibble in nibbles), " ".join(map(str, columns))]
            for row, (nibbles, columns) in enumerate(zip(described["nibbles"], described["stored_columns"]))
        ]
        notes = [
            "undefined nibble: row {row}, group {group}, in lane {lane}".format(**each)
            for each in described["undefined"]
        ]
        return "\n".join([title, table([["row", "nibbles", "stored columns"], *rows]), *notes])
    lines = []
    for each in described["lanes"]:
        what = "ignored"
        if each["used"]:
            rows_named = ("rows " if len(each["rows"]) > 1 else "row ") + " and ".join(map(str, each["rows"]))
            what = f"{rows_named}, columns {each['columns'][0]}-{each['columns'][1]}"
        lines.append(
            [each["word"], f"# lane {each['lane']}", what] if "word" in each else [f"lane {each['lane']}", what]
        )
    return f"{title}\n{table(lines)}"
