"""The spellings of tcgen05.mma, and the rule that a near miss breaks."""

from collections.abc import Iterator
from itertools import product

from mmasim.chips import Chip
from mmasim.descriptors.idesc import KINDS, Kind, Qualifiers
from mmasim.errors import either
from mmasim.instructions import syntax
from mmasim.instructions.mma import spell
from mmasim.instructions.tcgen05.memory import TARGETS
from mmasim.instructions.tcgen05.transfers import MOST_REGISTERS, REDUCING_TARGETS
from mmasim.instructions.tcgen05.unbound import UnboundMma

I8_TARGETS = ("sm_100a", "sm_110a")
# The scale sizes that each kind may spell. None leaves it out, which means block32.
SCALE_SPELLINGS: dict[str, tuple[str | None, ...]] = {
    "mxf8f6f4": (None, "scale_vec::1X", "block32"),
    "mxf4": (None, "scale_vec::2X", "block32"),
    "mxf4nvf4": ("scale_vec::2X", "scale_vec::4X", "block16", "block32"),
}
_USES = ("fill", "use", "lastuse", "discard")  # of a collector buffer, which is a cache and changes no result
_USES_WITH_ASHIFT = _USES[2:]


def _collectors(ws: bool, ashift: bool) -> list[str | None]:
    buffers = ("b0", "b1", "b2", "b3") if ws else ("a",)
    return [
        None,
        *(f"collector::{each}::{use}" for each in buffers for use in (_USES_WITH_ASHIFT if ashift else _USES)),
    ]


def _forms(chip: Chip, kind: Kind, cta_group: int, ws: bool, sparse: bool) -> Iterator[UnboundMma]:
    scaled, opcode = bool(kind.scale_types), spell("tcgen05.mma", ws and "ws", sparse and "sp")
    for size, ashift in product(SCALE_SPELLINGS.get(kind.name, (None,)), (False,) if ws or scaled else (False, True)):
        scale_size = (size or "block32").removeprefix("scale_vec::") if scaled else None
        qualifiers = Qualifiers(kind, cta_group, ws, sparse, scale_size, ashift)
        stem = spell(opcode, f"cta_group::{cta_group}", f"kind::{kind.name}", scaled and "block_scale", size)
        for collector, source in product(_collectors(ws, ashift), ("tmem",) if ashift else ("smem", "tmem")):
            ptx, family = spell(stem, ashift and "ashift", collector), spell(opcode, scaled and "bs")
            yield UnboundMma(ptx=ptx, family=family, chip=chip, a_from=source, qualifiers=qualifiers)


def forms(chip: Chip) -> Iterator[UnboundMma]:
    for sparse, ws, cta_group, kind in product((False, True), (False, True), (1, 2), KINDS.values()):
        if (kind.name != "i8" or chip.target in I8_TARGETS) and not (ws and (cta_group == 2 or kind.scale_types)):
            yield from _forms(chip, kind, cta_group, ws, sparse)


def _mma_rules(parts: set[str]) -> Iterator[tuple[bool, str]]:
    kind = next((each for each in KINDS.values() if f"kind::{each.name}" in parts), None)
    yield kind is None, f"it needs a .kind: {either(KINDS)}"
    assert kind
    scaled, sizes = bool(kind.scale_types), SCALE_SPELLINGS.get(kind.name, (None,))
    size = next((part for part in parts if part.startswith(("scale_vec", "block1", "block3"))), None)
    yield "ws" in parts and (scaled or "cta_group::2" in parts), ".ws has neither block scaling nor cta_group::2"
    yield scaled and "block_scale" not in parts, f"kind::{kind.name} needs .block_scale"
    yield not scaled and bool(size or "block_scale" in parts), f"kind::{kind.name} has no block scaling"
    if scaled and size not in (each and each.lower() for each in sizes):
        yield True, f"kind::{kind.name} takes the scale size {either(filter(None, sizes))}"
    yield "ashift" in parts and (scaled or "ws" in parts), ".ashift goes with neither block scaling nor .ws"
    collector = next((part for part in parts if part.startswith("collector")), None)
    if collector not in _collectors("ws" in parts, "ashift" in parts):
        yield "ashift" in parts, f".ashift allows only collector::a::{either(_USES_WITH_ASHIFT)}"
        yield True, f"the collector is {'b0 to b3 under' if 'ws' in parts else 'a without'} .ws, with {either(_USES)}"
    yield any(syntax.key(f"x.{part}")[1] or part[1:2].isdigit() for part in parts), "shape and types go in the idesc"


def _rules(parts: set[str], chip: Chip) -> Iterator[tuple[bool, str]]:
    unit = (
        "wgmma" if chip.sm == 90 else "mma.sync, which has the fp6 and fp4 kinds too" if chip.sm >= 120 else "mma.sync"
    )
    yield (
        chip.target not in TARGETS,
        f"tcgen05 needs tensor memory, which {chip.target} lacks; its tensor cores take {unit}",
    )
    if not parts & {"mma", "ld", "st", "cp", "shift"}:
        yield True, "only mma, ld, st, cp and shift are modelled, since the others change no data"
    yield not parts & {"ld", "st", "cta_group::1", "cta_group::2"}, "it needs .cta_group::1 or .cta_group::2"
    yield "kind::i8" in parts and chip.target not in I8_TARGETS, "its tcgen05.mma has no integer kind"
    yield "red" in parts and chip.target not in REDUCING_TARGETS, "its tcgen05.ld cannot reduce"
    if "mma" in parts:
        yield from _mma_rules(parts)
    elif "cp" in parts:
        yield True, "64x128b needs a .warpx2 multicast, 32x128b needs .warpx4, and the other shapes take none"
    elif "red" in parts:
        yield True, ".red takes 32x32b or 16x32bx2, at least .x2, and .abs or .NaN only with .f32"
    elif parts & {"ld", "st"}:
        yield True, f"it needs a shape, .b32, and a count that moves at most {MOST_REGISTERS} registers"


def why_not(spelling: str, chip: Chip) -> str | None:
    """The first rule that speaks against a spelling on a chip."""
    return next((rule for broken, rule in _rules(set(syntax.qualifiers(spelling)), chip) if broken), None)
