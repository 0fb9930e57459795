"""Addresses in tensor memory (PTX manual, "Tensor Memory Addressing")."""

from collections.abc import Iterator, Mapping
from typing import Any

from mmasim.descriptors.bitfields import Field, Problem, Table
from mmasim.layouts.tensor_memory import COLUMNS, LANES


def _rules(values: Mapping[str, Any]) -> Iterator[Problem]:
    for name, size in (("lane", LANES), ("column", COLUMNS)):
        if values[name] >= size:
            yield Problem(name, f"is {values[name]}; tensor memory has {size} {name}s")
    if values["byte"]:
        yield Problem("byte", "only CuTe reads this; the hardware takes the scale id from the idesc", "warning")


TMEM_ADDRESS = Table(
    "tensor-memory address",
    32,
    (
        Field("column", 0, 16, "column"),
        Field("lane", 16, 14, "lane"),
        Field("byte", 30, 2, "byte within the cell, which CuTe keeps here for scales"),
    ),
    _rules,
)
