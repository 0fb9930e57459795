"""The lines that issue each family of instruction."""

from collections.abc import Iterable, Mapping
from functools import singledispatch

from mmasim.descriptors import WGMMA, Table
from mmasim.errors import NotModelledError
from mmasim.instructions import Instruction, Operand
from mmasim.instructions.complex import ComplexAtom
from mmasim.instructions.cvt import Cvt
from mmasim.instructions.mma import Mma
from mmasim.instructions.movers import Movmatrix, RowTransfer
from mmasim.instructions.wgmma import Wgmma
from mmasim.instructions.wmma import WmmaMma, WmmaTransfer
from mmasim.layouts import wmma
from mmasim.ptx.frame import pointer, register, vector

Immediates = Mapping[str, int]


def statement(ptx: str, *operands: object) -> str:
    return f"{ptx} {', '.join(map(str, operands))};"


def braced(names: Iterable[str]) -> str:
    return "{" + ", ".join(names) + "}"


@singledispatch
def body(op: Instruction, immediates: Immediates) -> list[str]:
    raise NotModelledError(f"there is no kernel for {op.name}")


def _metadata(op: Instruction, immediates: Immediates) -> list[object]:
    return [register(op.operands["e"]), immediates["selector"]] if "e" in op.operands else []


@body.register
def _mma(op: Mma, immediates: Immediates) -> list[str]:
    lines, operands = [], [vector(op.result), *(vector(op.operands[x]) for x in "abc"), *_metadata(op, immediates)]
    if op.product.scale:
        for x in "ab":
            selectors = [f"byte_id_{x}", f"thread_id_{x}"]
            for name in selectors:
                lines += [f".reg .b16 %{name};", f"cvt.u16.u32 %{name}, {register(op.operands[name])};"]
            operands += [register(op.operands[f"sf_{x}"]), braced(f"%{name}" for name in selectors)]
    return [*lines, statement(op.ptx, *operands)]


@body.register
def _wmma(op: WmmaMma, immediates: Immediates) -> list[str]:
    if op.a_from == "registers":
        return _mma(op, immediates)
    p = op.product
    held = {x: Operand.holding(x, "", wmma.fragment(x, p.m, p.n, p.k, getattr(p, x))) for x in "abcd"}
    suffix = {x: f"{x}.sync.aligned.{op.memory_layouts[x]}.{p.shape}.global.{getattr(p, x)}" for x in "abcd"}
    lines = [f".reg .b{each.bits} %{x}_<{each.shape[1]}>;" for x, each in held.items()]
    for x in "abc":
        lines.append(statement(f"wmma.load.{suffix[x]}", vector(held[x]), f"[{pointer(op.operands[x + '_mem'])}]"))
    lines.append(statement(op.ptx, *(vector(held[x]) for x in "dabc")))
    return [*lines, statement(f"wmma.store.{suffix['d']}", f"[{pointer(op.result)}]", vector(held["d"]))]


@body.register
def _wmma_transfer(op: WmmaTransfer, immediates: Immediates) -> list[str]:
    operands = ("[%far]", vector(op.operands["r"])) if op.matrix == "d" else (vector(op.result), "[%far]")
    return [
        f"add.u32 %near, %image, {register(op.operands['addr'])};",
        "cvt.u64.u32 %far, %near;",
        "cvta.shared.u64 %far, %far;",
        statement(op.ptx, *operands, register(op.operands["stride"])),
    ]


def relocate(table: Table, descriptor: str) -> list[str]:
    """Move a descriptor's start from an index into the image to where the image really is."""
    start = table["start_address"]
    return [
        "cvt.u64.u32 %far, %image;",
        f"shr.u64 %far, %far, {start.unit.bit_length() - 1};",
        f"add.u64 %far, %far, {descriptor};",
        f"bfi.b64 {descriptor}, %far, {descriptor}, 0, {start.width};",
    ]


@body.register
def _wgmma(op: Wgmma, immediates: Immediates) -> list[str]:
    descriptors = [register(op.operands[f"desc_{x}"]) for x in op.in_smem]
    a_and_b = [vector(op.operands["a"]), *descriptors] if "a" in op.operands else descriptors
    trailing = [immediates[name] for name in op.operands if name in immediates and name != "selector"]
    return [
        *(line for descriptor in descriptors for line in relocate(WGMMA, descriptor)),
        *(f"mov.b32 %d_{i}, %c_{i};" for i in range(op.result.shape[1] or 0)),
        f"setp.ne.u32 %more, {register(op.operands['scale_d'])}, 0;",
        "wgmma.fence.sync.aligned;",
        statement(op.ptx, vector(op.result), *a_and_b, *_metadata(op, immediates), "%more", *trailing),
        "wgmma.commit_group.sync.aligned;",
        "wgmma.wait_group.sync.aligned 0;",
    ]


@body.register
def _row_transfer(op: RowTransfer, immediates: Immediates) -> list[str]:
    operands = (vector(op.result), "[%near]") if op.family == "ldmatrix" else ("[%near]", vector(op.operands["r"]))
    return [f"add.u32 %near, %image, {register(op.operands['addr'])};", statement(op.ptx, *operands)]


@body.register
def _movmatrix(op: Movmatrix, immediates: Immediates) -> list[str]:
    return [statement(op.ptx, register(op.result), register(op.operands["a"]))]


@body.register
def _cvt(op: Cvt, immediates: Immediates) -> list[str]:
    inputs = [register(operand) for operand in op.operands.values()]
    if op.count == 4:
        inputs[:4] = [braced(inputs[:4])]
    return [statement(op.ptx, register(op.result), *inputs)]


@body.register
def _complex(op: ComplexAtom, immediates: Immediates) -> list[str]:
    counts = {x: op.real.operands[x].shape[1] or 0 for x in "abc"}
    lines = [f".reg .b64 %part_{x}<{counts[x]}>;" for x in "ab"]
    lines += [f"mov.b64 %d_{i}, %c_{i};" for i in range(counts["c"] * op.parts)]
    forming = {
        "re": "mov.b64 {0}, {1};",
        "im": "mov.b64 {0}, {2};",
        "-im": "neg.f64 {0}, {2};",
        "sum": "add.f64 {0}, {1}, {2};",
    }
    for stage in op.stages:
        parts = {x: [f"%part_{x}{i}" for i in range(counts[x])] for x in "ab"}
        for x, which in zip("ab", stage[1:]):
            lines += [
                forming[str(which)].format(part, f"%{x}_{2 * i}", f"%{x}_{2 * i + 1}")
                for i, part in enumerate(parts[x])
            ]
        sums = [f"%d_{i * op.parts + stage.part}" for i in range(counts["c"])]
        lines.append(statement(op.ptx, *map(braced, (sums, parts["a"], parts["b"], sums))))
    return lines
