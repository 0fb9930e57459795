"""Where an element lives: fragments, sparse metadata and shared memory."""

from mmasim.layouts.fragment import Fragment, Slot
from mmasim.layouts.sparsity import Compressed, compress, decompress, prune

__all__ = ["Compressed", "Fragment", "Slot", "compress", "decompress", "prune"]
