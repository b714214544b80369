"""Batched tridiagonal solves."""

import numpy as np

from voxlace import _core
from voxlace._types import Array


def tridiagonal_solve(
    dl: Array,
    d: Array,
    du: Array,
    b: Array,
    *,
    transpose: bool = False,
    overwrite_b: bool = False,
    check: bool = False,
) -> Array:
    """Solves A x = b for each system, where row i of A holds dl[i], d[i] and du[i].

    The diagonals are (..., m), and `dl[..., 0]` and `du[..., -1]` are ignored. `b` is (..., m, k)
    if it has more axes than every diagonal, else (..., m). Leading axes broadcast. All four are
    float32, or all float64.

    A singular system gives NaN; `check` waits for the device and raises with its index instead.
    `overwrite_b` lets the result take the memory of `b`.
    """
    in_place = overwrite_b and isinstance(b, np.ndarray) and b.flags.writeable
    return _core.tridiagonal_solve(dl, d, du, b, bool(transpose), bool(in_place), bool(check))
