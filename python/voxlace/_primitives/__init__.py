"""The operations that have derivatives, each stated once for all frameworks."""

from voxlace._primitives import sparse_products
from voxlace._primitives.base import TABLE, Primitive, Spec
from voxlace._primitives.batch_items import (
    broadcast,
    broadcast_add,
    broadcast_mul,
    global_pool,
    group_norm,
)
from voxlace._primitives.convolution import convolve, convolve_weight_grad, normalized_convolve
from voxlace._primitives.pooling import pool
from voxlace._primitives.rows import gather_rows, reduce_rows, without_padding
from voxlace._primitives.sampling import farthest_points
from voxlace._primitives.tridiagonal import tridiagonal_solve

__all__ = [
    "TABLE",
    "Primitive",
    "Spec",
    "broadcast",
    "broadcast_add",
    "broadcast_mul",
    "convolve",
    "convolve_weight_grad",
    "farthest_points",
    "gather_rows",
    "global_pool",
    "group_norm",
    "normalized_convolve",
    "pool",
    "reduce_rows",
    "sparse_products",
    "tridiagonal_solve",
    "without_padding",
]
