"""Results that another implementation produced for a fixture's inputs."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmasim import files
from mmasim.arrays import Array
from mmasim.errors import FileError, OperandError
from mmasim.files import PathLike
from mmasim.golden.comparison import Comparison, compare
from mmasim.golden.fixture import Fixture
from mmasim.golden.views import VIEWS, View, view
from mmasim.instructions import Multiply, Operand
from mmasim.mistakes.scene import scenes_of_operands

BINARY_SUFFIXES = (".bin", ".raw")
_COMMENT = re.compile(r"/\*.*?\*/|(?://|#)[^\n]*", re.DOTALL)
_TOKEN = re.compile(r'[^\s,;{}\[\]"]+')
_WORD = re.compile(r"(@)?(?:0x|\d*'h)?([0-9a-f][0-9a-f_]*)(?:u?l{0,2})", re.IGNORECASE)


def _refuse_token(token: str, bits: int) -> str:
    if re.fullmatch(r"(\d*'h)?[0-9a-f_]*[xz][0-9a-fxz_]*", token, re.IGNORECASE) and token[:2].lower() != "0x":
        return "has unknown bits, so the simulator never drove it"
    if re.fullmatch(r"[-+]?(\d*\.\d*(e[-+]?\d+)?|\d+|inf|nan)", token, re.IGNORECASE):
        return f"looks like a decimal number; print raw bits, as with %0{bits // 4}x"
    return "is not a hex word; labels and other text need // or # before them"


def parse_hex(text: str, bits: int, source: PathLike) -> Array:
    """Hex words as printf, $display and $writememh write them."""
    words: list[int] = []
    uncommented = _COMMENT.sub(lambda comment: " " + "\n" * comment[0].count("\n"), text)
    for line, contents in enumerate(uncommented.splitlines(), start=1):
        for token in _TOKEN.findall(contents):
            if not (match := _WORD.fullmatch(token)):
                raise FileError(f"{source}, line {line}: {token[:40]!r} {_refuse_token(token, bits)}")
            number = int(match[2].replace("_", ""), 16)
            if match[1] and number != len(words):
                raise FileError(f"{source}, line {line}: {token[:40]} skips or repeats words; {len(words)} came before")
            if not match[1] and number >> bits:
                raise FileError(f"{source}, line {line}: {token[:40]} is wider than the {bits} bits of a hex word here")
            words += [] if match[1] else [number]
    return np.array(words, f"u{bits // 8}")


def _read(path: PathLike, result: Operand) -> Array:
    suffix = Path(path).suffix.lower()
    if suffix == ".npy":
        return files.read_npy(path)
    with files.reading(path, f"UTF-8 hex text (binary needs a name that ends in {' or '.join(BINARY_SUFFIXES)})"):
        size = Path(path).stat().st_size
        files.require_size(size, path)
        if suffix not in BINARY_SUFFIXES:
            return parse_hex(Path(path).read_text(encoding="utf-8-sig"), result.bits, path)
        if size % result.dtype.itemsize:
            raise FileError(f"{path} has {size} bytes, which is not a whole number of {result.bits}-bit words")
        return np.fromfile(path, result.dtype.newbyteorder("<"))


def _words(results: object, seen: View) -> Array:
    """Raw words in the shape of the view's result."""
    expected, operand = seen.arrays[seen.result], replace(seen.operands[seen.result], name="the results")
    array = _read(results, operand) if isinstance(results, str | Path) else results
    words = operand.convert(array)
    if words.size != expected.size or (words.ndim > 1 and np.squeeze(words).shape != np.squeeze(expected).shape):
        raise OperandError(
            f"the results hold {words.size:,} words{f' as {list(words.shape)}' if words.ndim > 1 else ''}, and the "
            f"fixture's {seen.name} hold {expected.size:,} of {operand.bits} bits as {list(expected.shape)}"
        )
    return words.reshape(expected.shape)


def _in_place(fixture: Fixture, results: object, name: str) -> Array:
    seen = view(fixture, name)
    words = _words(results, seen)
    if name == "registers":
        return words
    op, placed = fixture.instruction, fixture.result.copy()
    assert isinstance(op, Multiply)
    d = words.reshape(-1, op.products_per_execution, op.m, op.n)
    cases = seen.cases[:: op.products_per_execution]
    for scene in scenes_of_operands(op, {x: array[cases] for x, array in fixture.inputs.items()}):
        assert scene.state is not None
        chosen = scene.state.cases
        placed[cases[chosen]] = op.scatter(d[chosen].reshape(-1, op.m, op.n), scene.state)
    return placed


def as_result(fixture: Fixture, results: object, name: str) -> Array:
    """Results given in the view `name`, as `execute` would have returned them.

    A flat file does not say what it holds, so results that are right in the other view are refused as a slip.
    """
    try:
        placed = _in_place(fixture, results, name)
    except OperandError:
        _refuse_other_view(fixture, results, name)
        raise
    if not np.array_equal(placed, fixture.result):
        _refuse_other_view(fixture, results, name)
    return placed


def _refuse_other_view(fixture: Fixture, results: object, given: str) -> None:
    for other in (name for name in VIEWS if name != given and given in VIEWS):
        right = False
        with suppress(OperandError, FileError):
            right = np.array_equal(_in_place(fixture, results, other), fixture.result)
        if right:
            raise OperandError(f"the results are wrong as {given}, but exactly right as {other}; pass --as {other}")


def check_results(fixture: Fixture, results: object, *, view: str = "registers") -> Comparison:
    """Compare a fixture with your results for its inputs: an array, or a .npy, .bin, .raw or hex text file.

    `view` says whether they are "registers" or "matrices", in the order that `export` gives them.
    """
    return compare(fixture.instruction, fixture.result, as_result(fixture, results, view))
