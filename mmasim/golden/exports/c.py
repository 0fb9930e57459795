"""A header for C99 and C++."""

import numpy as np

from mmasim.arrays import Array
from mmasim.golden.exports.common import Export, hex_digits, quoted

_WORDS_PER_LINE = 16


def _initialiser(items: Array, indent: str = "") -> str:
    inner = indent + "  "
    if items.ndim > 1:
        lines = [_initialiser(row, inner) for row in items]
    else:
        words = items.tolist()
        lines = [", ".join(words[i : i + _WORDS_PER_LINE]) for i in range(0, len(words), _WORDS_PER_LINE)]
        if len(lines) == 1:
            return "{" + lines[0] + "}"
    return "{\n" + "".join(f"{inner}{line},\n" for line in lines) + indent + "}"


def array(name: str, words: Array) -> str:
    items = words.astype(str) if words.dtype.kind == "i" else np.char.add("0x", hex_digits(words).astype(str))
    sizes = "".join(f"[{size}]" for size in words.shape)
    return f"static const {words.dtype.name}_t {name}{sizes} = {_initialiser(items)};"


def declarations(source: Export, skip: frozenset[str] = frozenset()) -> list[str]:
    upper = source.prefix.upper()
    lines = [f"#define {upper}_{key.upper()} {quoted(text)}" for key, text in source.facts.items()]
    lines.append(f"#define {upper}_CASES {len(source.view.cases)}")
    for name, words in source.view.arrays.items():
        lines += [] if name in skip else ["", f"/* {source.describe(name)} */", array(f"{source.prefix}_{name}", words)]
    return lines


def header(source: Export) -> str:
    guard = f"{source.prefix.upper()}_MMASIM_H"
    opening = ["/* Test vectors from mmasim. All numbers are raw bits. */", f"#ifndef {guard}", f"#define {guard}", ""]
    return "\n".join([*opening, "#include <stdint.h>", "", *declarations(source), "", "#endif", ""])
