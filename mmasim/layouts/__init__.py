"""Where an element lives: fragments, sparse metadata, block scales, shared memory and tensor memory."""

from mmasim.layouts.fragment import Fragment, Slot
from mmasim.layouts.scales import tile_scales, untile_scales
from mmasim.layouts.sparsity import Compressed, compress, decompress, prune

__all__ = ["Compressed", "Fragment", "Slot", "compress", "decompress", "prune", "tile_scales", "untile_scales"]
