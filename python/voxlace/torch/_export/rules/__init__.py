"""What each step of a network is in the operators of a model file."""

from voxlace.torch._export.rules import (  # noqa: F401
    elementwise,
    indexing,
    layers,
    points,
    reductions,
    row_maps,
    shapes,
)
from voxlace.torch._export.rules.primitives import of_primitive
from voxlace.torch._export.rules.reads import READS
from voxlace.torch._export.rules.table import CALLS, RULES
from voxlace.torch._export.rules.topology import MAKERS

__all__ = ["CALLS", "MAKERS", "READS", "RULES", "of_primitive"]
