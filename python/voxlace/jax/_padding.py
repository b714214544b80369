"""Scans of any size as arrays of one size, and the flag that tells when that was too small."""

from typing import Any, TypeVar

import jax
import numpy as np
from jax import numpy as jnp

from voxlace._arguments import as_integer
from voxlace._neighbors import NeighborRelation
from voxlace._relation import KernelRelation
from voxlace._sets import CoordinateSet
from voxlace._tensor import SparseTensor
from voxlace._types import Array
from voxlace.jax import _faults
from voxlace.jax._precision import check_rows
from voxlace.sparse import SparseMatrix

Tree = TypeVar("Tree")


def pad(arrays: Tree, capacity: int) -> tuple[Tree, Array]:
    """A tree of arrays of N rows, filled with zeros to `capacity` rows, and N as `active_rows`.

    NumPy arrays stay on the host, where a new size needs no compilation. Those that would
    not survive JAX's narrowing to 32 bits, such as map coordinates, are refused.
    """
    shapes = [np.shape(leaf) for leaf in jax.tree.leaves(arrays)]
    if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
        raise ValueError(f"[pad] needs arrays with one count of rows, but got shapes {shapes}")
    rows = shapes[0][0]
    if rows > as_integer(capacity, "capacity"):
        raise ValueError(f"[pad] overflow: the arrays have {rows} rows, but capacity is {capacity}")

    def padded(array: Array) -> Array:
        if isinstance(array, np.ndarray):
            check_rows(array, "pad")
        xp: Any = jnp if isinstance(array, jax.Array) else np
        return xp.pad(array, [(0, capacity - rows)] + [(0, 0)] * (np.ndim(array) - 1))

    return jax.tree.map(padded, arrays), np.array([rows], np.int32)


def has_fault(
    x: SparseTensor | KernelRelation | NeighborRelation | CoordinateSet | SparseMatrix,
) -> Array:
    """A bool on the device: whether `x.check()` would raise, for overflow or a bad row."""
    if isinstance(x, SparseMatrix):
        return jnp.asarray(x.has_fault)
    holders = jax.tree.leaves(x, is_leaf=lambda node: hasattr(node, "faults"))
    records = [holder.faults for holder in holders if hasattr(holder, "faults")]
    if not records:
        raise TypeError(
            f"[has_fault] needs a tensor, relation or matrix, but got {type(x).__name__}"
        )
    return _faults.is_raised(_faults.first(*records))
