"""Batched tridiagonal solves."""

from voxlace import _core, _primitives
from voxlace._adapters import adapter_of
from voxlace._types import Array
from voxlace.sparse._arrays import alike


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
    `overwrite_b` lets the result take the memory of `b`, where no derivative is taken.
    """
    transpose, check = bool(transpose), bool(check)
    if not type(dl) is type(d) is type(du) is type(b) or isinstance(b, (list, tuple)):
        dl, d, du, b = alike(dl=dl, d=d, du=du, b=b)
    if overwrite_b and adapter_of(b, "b").claim_for_writing(b, (dl, d, du)):
        return _core.tridiagonal_solve_in_place(dl, d, du, b, transpose, check)
    return _primitives.tridiagonal_solve(None, b, dl, d, du, transpose, check)
