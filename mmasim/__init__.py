"""A bit-accurate simulator and correctness oracle for NVIDIA tensor cores."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mmasim.errors import (
    DescriptorError,
    Error,
    FileError,
    InstructionError,
    KernelError,
    NoGpuError,
    NotModelledError,
    OperandError,
    UndefinedBehaviorWarning,
)
from mmasim.version import __version__

if TYPE_CHECKING:
    from mmasim import descriptors, formats, golden, hardware, layouts
    from mmasim.instructions import Evidence, Instruction, Multiply, Operand, catalog, instruction

__all__ = [
    "DescriptorError",
    "Error",
    "Evidence",
    "FileError",
    "Instruction",
    "InstructionError",
    "KernelError",
    "Multiply",
    "NoGpuError",
    "NotModelledError",
    "Operand",
    "OperandError",
    "UndefinedBehaviorWarning",
    "__version__",
    "catalog",
    "descriptors",
    "formats",
    "golden",
    "hardware",
    "instruction",
    "layouts",
]

# The rest loads on first use, so that a command pays only for what it needs.
_MODULES = ("descriptors", "formats", "golden", "hardware", "layouts")
_HOMES = dict.fromkeys(("Evidence", "Instruction", "Multiply", "Operand", "catalog", "instruction"), "instructions")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return import_module(f"mmasim.{name}")
        if name in _HOMES:
            return getattr(import_module(f"mmasim.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'mmasim' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
