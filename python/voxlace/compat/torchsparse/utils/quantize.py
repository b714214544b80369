"""From points to distinct cells, in NumPy."""

from typing import Any

import numpy as np

from voxlace._types import Array, RealAxes
from voxlace.compat._missing import not_provided
from voxlace.compat._points import as_tensor, at_least_float32, distinct_rows, floored, ravel_hash

__all__ = ["ravel_hash", "sparse_quantize"]


def sparse_quantize(
    coords: Array,
    voxel_size: RealAxes = 1,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
) -> Any:
    """The sorted cells floor(coords / voxel_size); if asked, their first points and the inverse."""
    points, sizes = at_least_float32(as_tensor(coords)).numpy(force=True), np.asarray(voxel_size)
    if points.shape[1:] != (3,) or sizes.shape not in ((), (3,)) or not (sizes > 0).all():
        raise ValueError(
            "[sparse_quantize] needs (N, 3) coords and a positive voxel_size, "
            f"but got {points.shape} and {voxel_size!r}"
        )
    cells = floored(as_tensor(points / np.broadcast_to(sizes, 3)))
    firsts, inverse = (rows.numpy() for rows in distinct_rows(cells))
    order = np.lexsort(cells.numpy()[firsts].T[::-1])
    results = [cells.numpy()[firsts[order]]]
    if return_index:
        results.append(firsts[order])
    if return_inverse:
        results.append(order.argsort()[inverse])
    return results[0] if len(results) == 1 else results


__getattr__ = not_provided(__name__)
