"""Aligned plain text, which never wraps and so survives grep and pasting."""

from collections.abc import Iterable, Sequence

import numpy as np

from mmasim.arrays import Array


def table(rows: Iterable[Sequence[object]], *, right: bool = False, indent: str = "") -> str:
    """Columns of text align left. Those with integers, or all if `right`, align right."""
    body = list(rows)
    cells = [[f"{cell:,}" if type(cell) is int else str(cell) for cell in row] for row in body]
    widths = [max(map(len, column)) for column in zip(*cells)]
    numeric = [right or any(type(cell) is int for cell in column) for column in zip(*body)]
    lines = (
        "  ".join(f"{cell:{'<>'[side]}{width}}" for cell, width, side in zip(row, widths, numeric)) for row in cells
    )
    return "\n".join((indent + line).rstrip() for line in lines)


def hexadecimal(words: Array) -> Array:
    return np.asarray(np.char.mod(f"0x%0{2 * words.itemsize}x", words.astype(object)))


def grids(cells: Array) -> str:
    """Each matrix of an array of strings, under its index in the batch."""
    cells = np.atleast_2d(cells)
    titled = ((f"{list(index)}\n" if index else "", cells[index]) for index in np.ndindex(cells.shape[:-2]))
    return "\n\n".join(title + table(matrix.tolist(), right=True) for title, matrix in titled)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('ch') else 's'}"
