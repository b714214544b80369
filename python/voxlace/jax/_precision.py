"""What is lost when JAX narrows 64-bit types, as it does by default and without a word."""

from typing import Any

import jax
import numpy as np

from voxlace._types import Array
from voxlace.jax._ffi import check_integers

_FARTHEST_VOXEL = 2.0**19
"""Beyond it, float32 has 16 values or fewer in each voxel."""
_COARSEST_SHARE = 1e-5
"""Of an array's extent. A cloud around zero is rounded by under 1e-7 of it."""


def are_too_far(xp: Any, points: Array, active_rows: Array | None, voxel_size: Any) -> Array:
    """Whether a cloud lies too far out for float32. A few stray points do not count."""
    if jax.dtypes.canonicalize_dtype(np.float64) == np.float64 or points.dtype != np.float32:
        return xp.asarray(False)
    reach = np.reshape(np.asarray(voxel_size, np.float32), (1, -1)) * np.float32(_FARTHEST_VOXEL)
    is_real = xp.isfinite(points).all(1)
    if active_rows is not None:
        is_real &= xp.arange(len(points)) < xp.asarray(active_rows)
    return 2 * (is_real & (xp.abs(points) > reach).any(1)).sum() > is_real.sum()


def check_rows(array: Array, name: str) -> None:
    """Raises if NumPy's `array` holds values that JAX would wrap, or points that it would merge."""
    check_integers(array, name)
    narrow_type = jax.dtypes.canonicalize_dtype(array.dtype)
    if array.dtype != np.float64 or narrow_type == array.dtype or not array.size:
        return
    rows = array.reshape(len(array), -1)
    rows = rows[np.isfinite(rows).all(1)]
    if not len(rows):
        return
    with np.errstate(over="ignore"):
        narrow = rows.astype(narrow_type)
    is_coarse = np.abs(rows - narrow).max(0) > _COARSEST_SHARE * np.ptp(rows, axis=0).max()
    for column in np.flatnonzero(is_coarse):
        if len(np.unique(narrow[:, column])) < len(np.unique(rows[:, column])):
            raise ValueError(
                f"[{name}] JAX narrows float64 to float32, which merges values near "
                f"{rows[0, column]:.3f} in column {column}; subtract a nearby origin from them in "
                "NumPy, or set jax_enable_x64"
            )
