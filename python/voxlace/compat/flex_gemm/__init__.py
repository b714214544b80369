"""A drop-in for the part of FlexGEMM that TRELLIS.2 uses."""

from voxlace.compat._missing import not_provided
from voxlace.compat.flex_gemm import ops

__all__ = ["ops"]
__getattr__ = not_provided(__name__)
