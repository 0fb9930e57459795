"""Number formats: decode, round, quantise in blocks, and pack into registers."""

from mmasim.formats.blocks import dequantize, quantize
from mmasim.formats.codes import decode, from_bits
from mmasim.formats.packing import pack, unpack
from mmasim.formats.rounding import round_to, to_bits
from mmasim.formats.table import FORMATS, Format, get

__all__ = [
    "FORMATS",
    "Format",
    "decode",
    "dequantize",
    "from_bits",
    "get",
    "pack",
    "quantize",
    "round_to",
    "to_bits",
    "unpack",
]
