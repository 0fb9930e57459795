"""Sparse metadata, lane by lane and row by row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mmasim.arrays import Array
from mmasim.instructions import Multiply
from mmasim.layouts import Fragment
from mmasim.render.text import table


def coverage(op: Multiply, rows: Array, groups: Array) -> dict[str, list[int]]:
    """The rows of A that the nibbles of one word describe, and their first and last column."""
    size = op.pattern.group
    return {"rows": np.unique(rows).tolist(), "columns": [int(groups.min()) * size, (int(groups.max()) + 1) * size - 1]}


def decoded(op: Multiply, nibbles: Array, lane_of: Callable[[int, int], int]) -> dict[str, Any]:
    undefined = np.argwhere(~np.isin(nibbles, op.defined_nibbles)).tolist()
    return {
        "nibbles": nibbles.tolist(),
        "stored_columns": op.pattern.columns(nibbles).tolist(),
        "undefined": [{"row": row, "group": group, "lane": lane_of(row, group)} for row, group in undefined],
    }


def word_row(holder: dict[str, Any], place: str) -> list[str]:
    """A lane or a cell. All but its word is a comment, so that the listing can be read back."""
    what = "ignored"
    if rows := holder.get("rows"):
        first, last = holder["columns"]
        what = f"{'rows' if len(rows) > 1 else 'row'} {' and '.join(map(str, rows))}, columns {first}-{last}"
    return [holder["word"], f"# {place}", what] if "word" in holder else [place, what]


def describe(op: Multiply, fragment: Fragment, words: Array | None) -> dict[str, Any]:
    """What each lane's word describes and, given the words, which columns each row stores."""
    rows, groups = np.divmod(fragment.index, fragment.shape[1])
    lanes: list[dict[str, Any]] = [
        {"lane": lane, "used": used, **(coverage(op, rows[lane], groups[lane]) if used else {})}
        for lane, used in enumerate(fragment.used[:, 0].tolist())
    ]
    described = {"instruction": op.name, "pattern": op.pattern.name, "selector": fragment.copy, "lanes": lanes}
    if words is None:
        return described
    for each, word in zip(lanes, words):
        each["word"] = f"{word:#010x}"
    return described | decoded(op, fragment.gather(words[None])[0], lambda *at: fragment.locate(*at).lane)


def text(described: dict[str, Any], read_back: bool) -> str:
    title = f"# {described['pattern']} metadata of {described['instruction']}, selector {described['selector']}"
    if not read_back:
        return "\n".join([title, table(word_row(each, f"lane {each['lane']}") for each in described["lanes"])])
    rows = [
        [row, " ".join(f"{nibble:x}" for nibble in nibbles), " ".join(map(str, columns))]
        for row, (nibbles, columns) in enumerate(zip(described["nibbles"], described["stored_columns"]))
    ]
    note = "undefined nibble: row {row}, group {group}, in lane {lane}"
    notes = [note.format(**each) for each in described["undefined"]]
    return "\n".join([title, table([["row", "nibbles", "stored columns"], *rows]), *notes])
