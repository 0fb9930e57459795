"""How we know what an instruction does on a chip."""

from dataclasses import dataclass
from typing import Literal

from mmasim.arithmetic import Product, rules
from mmasim.chips import Chip

Level = Literal["captured", "published", "derived"]


@dataclass(frozen=True)
class Evidence:
    """`captured`: this project's fixtures from the chip. `published`: others' measurements, named in `source`.
    `derived`: the manual, papers or source code only."""

    arithmetic: Level
    placement: Level
    source: str

    def __str__(self) -> str:
        return f"arithmetic {self.arithmetic}, placement {self.placement} ({self.source})"


CAPTURED_CHIPS = ("sm_90a",)
KHATTAK = "F. A. Khattak and M. Mikaitis, north-numerical-computing/MATLAB-tensor-core"
_DOCUMENTS = "PTX manual and CUTLASS"
_MMA_SIM = "MMA-Sim, arXiv:2511.10909"
_BEYOND_MMA_SIM = ("sm_103a", "sm_110a", "sm_121a")  # taken to add as their neighbours do

_ONE_STEP = ("k8 f16.f16.f16", "k8 f32.f16.f16", "k8 f32.bf16.bf16", "k4 f32.tf32.tf32")
_FP8 = tuple(f"k32 {d}.{ab}.{ab}" for d in ("f16", "f32") for ab in ("e4m3", "e5m2"))
# The dense mma forms, as K and types of D, A and B, whose arithmetic reproduces a published set of dot products.
PUBLISHED = {
    "sm_70": ("k4 f16.f16.f16", "k4 f32.f16.f16"),
    "sm_80": _ONE_STEP,
    "sm_86": _ONE_STEP,
    "sm_89": (*_ONE_STEP, *_FP8),
    "sm_100a": ("k16 f16.f16.f16", "k16 f32.f16.f16", "k16 f32.bf16.bf16", "k4 f32.tf32.tf32", *_FP8),
}
SF_TENSOR = "sf-tensor/tcgen05"
# The dense tcgen05.mma products of that project's B200 results: K and types of D, A and B, then any scales.
PUBLISHED_TCGEN05 = (
    "k8 f32.tf32.tf32",
    *(f"k16 f32.{ab}.{ab}" for ab in ("f16", "bf16")),
    *(f"k32 f32.{ab}.{ab}" for ab in ("e4m3", "e5m2", "e2m3", "e3m2", "e2m1")),
    *(f"k32 s32.{a}.{b}" for a in ("s8", "u8") for b in ("s8", "u8")),
    "k32 f32.e2m1.e2m1 1 ue8m0",
    *(f"k64 f32.e2m1.e2m1 {scales}" for scales in ("2 ue8m0", "4 ue8m0", "4 ue4m3")),
)


def _signature(p: Product) -> str:
    return f"k{p.k} {p.d}.{p.a}.{p.b}" + (f" {p.scales} {p.scale}" if p.scale else "")


def _is_published(chip: Chip, p: Product) -> bool:
    same_unit = (p.m == 8) == (chip.sm == 70)  # later chips run m8n8k4 on other hardware
    return same_unit and p.c is p.d and _signature(p) in PUBLISHED.get(chip.target, ())


def _derivation(chip: Chip, family: str, p: Product | None) -> str:
    """What a form that nobody has measured rests on. MMA-Sim has only dense float products that the chip runs whole."""
    if p is None:
        return f"{_DOCUMENTS}; the arithmetic depends on the idesc" if family.startswith("tcgen05.mma") else _DOCUMENTS
    unit = family.split(".")[0]
    if not isinstance(rules.select(chip, unit, p), rules.FusedSum | rules.GroupedSum | rules.ThroughF32):
        return f"{_DOCUMENTS}; arithmetic taken to be Hopper's"
    beyond = p.sparse or p.k == 96 or unit == "wmma" or chip.target in _BEYOND_MMA_SIM
    return f"{_DOCUMENTS}; arithmetic {'extrapolated from' if beyond else 'from'} {_MMA_SIM}"


def assess(chip: Chip, family: str, product: Product | None = None) -> Evidence:
    if chip.target in CAPTURED_CHIPS:
        return Evidence("captured", "captured", "this project's fixtures")
    if product and family == "mma" and _is_published(chip, product):
        return Evidence("published", "derived", KHATTAK)
    plain_on_b200 = family in ("tcgen05.mma", "tcgen05.mma.bs") and chip.target == "sm_100a"
    if product and plain_on_b200 and _signature(product) in PUBLISHED_TCGEN05 and not product.satfinite:
        return Evidence("published", "derived", SF_TENSOR)  # none of its results saturates
    return Evidence("derived", "derived", _derivation(chip, family, product))
