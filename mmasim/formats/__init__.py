"""Number formats: decode, round, and pack into registers."""

from mmasim.formats.codes import decode, from_bits
from mmasim.formats.packing import pack, unpack
from mmasim.formats.rounding import round_to, to_bits
from mmasim.formats.table import FORMATS, Format, get

__all__ = ["FORMATS", "Format", "decode", "from_bits", "get", "pack", "round_to", "to_bits", "unpack"]
