"""FlexGEMM's operators."""

from voxlace.compat._missing import not_provided
from voxlace.compat.flex_gemm.ops import grid_sample, spconv

__all__ = ["grid_sample", "spconv"]
__getattr__ = not_provided(__name__)
