"""Linear maps that know their transposes, and solvers that need nothing else."""

from voxlace._primitives import Spec
from voxlace.linear._blocks import block_diagonal, stack
from voxlace.linear._custom import CustomTranspose as custom_transpose
from voxlace.linear._map import LinearMap, identity
from voxlace.linear._operators import as_map, convolution, gather, pooling, tridiagonal_inverse
from voxlace.linear._solvers import ConvergenceWarning, Solution, cg, check_transpose, lsqr

__all__ = [
    "ConvergenceWarning",
    "LinearMap",
    "Solution",
    "Spec",
    "as_map",
    "block_diagonal",
    "cg",
    "check_transpose",
    "convolution",
    "custom_transpose",
    "gather",
    "identity",
    "lsqr",
    "pooling",
    "stack",
    "tridiagonal_inverse",
]
