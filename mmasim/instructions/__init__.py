"""The instruction families, their catalogue, and the parsing of their names."""

from mmasim.instructions.base import Instruction
from mmasim.instructions.catalogue import catalog
from mmasim.instructions.evidence import Evidence
from mmasim.instructions.multiply import Multiply
from mmasim.instructions.naming import instruction, select
from mmasim.instructions.operands import Operand

__all__ = ["Evidence", "Instruction", "Multiply", "Operand", "catalog", "instruction", "select"]
