"""A fragment, both ways: where each element lives, and what each register holds."""

from typing import Any

import numpy as np

from mmasim.layouts import Fragment
from mmasim.render.text import table


def entries(fragment: Fragment) -> list[dict[str, Any]]:
    """One record for each slot of each lane."""
    used = fragment.used
    return [
        {
            "element": list(fragment.element(lane, slot)),
            **fragment.slot(lane, slot)._asdict(),
            "used": bool(used[lane, slot]),
        }
        for lane, slot in np.ndindex(used.shape)
    ]


def entry_line(name: str, entry: dict[str, Any]) -> str:
    low, high = entry["bits"]
    note = "" if entry["used"] else " (a copy that the hardware ignores)"
    return f"{name}{entry['element']}  lane {entry['lane']}, register {entry['register']}, bits {low}-{high}{note}"


def grid(name: str, fragment: Fragment) -> str:
    """The matrix, with the holder of each element."""

    def holder(*position: int) -> str:
        lane, register, (low, _) = fragment.locate(*position)
        return f"{lane}:{register}" + (f".{low // fragment.container.bits}" if fragment.per_register > 1 else "")

    key = "lane:register" + (
        f".slot, in slots of {fragment.container.bits} bits from bit 0" if fragment.per_register > 1 else ""
    )
    parts = [f"{name}, {' x '.join(map(str, fragment.shape))} {fragment.format}, as {key}"]
    *outer, rows, columns = fragment.shape
    for index in np.ndindex(*outer):
        body = ([row, *(holder(*index, row, column) for column in range(columns))] for row in range(rows))
        parts.append(table([[list(index) or "", *range(columns)], *body], right=True))
    return "\n".join(parts)
