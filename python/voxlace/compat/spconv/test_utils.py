"""What spconv's own tests, and tests that were modelled on them, import."""

import itertools
import math
import unittest
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from voxlace._types import Array
from voxlace.compat._missing import not_provided


class TestCase(unittest.TestCase):
    def assertAllEqual(self, a: Array, b: Array) -> None:
        self.assertEqual(np.shape(a), np.shape(b))
        np.testing.assert_array_equal(a, b)

    def assertAllClose(
        self, a: Any, b: Any, rtol: float = 1e-6, atol: float = 1e-6, msg: str = ""
    ) -> None:
        """Of arrays, or of dictionaries of them."""
        if isinstance(a, dict):
            self.assertCountEqual(a, b, msg)
        for x, y in [(a[key], b[key]) for key in a] if isinstance(a, dict) else [(a, b)]:
            self.assertEqual(np.shape(x), np.shape(y), msg)
            np.testing.assert_allclose(x, y, rtol, atol, err_msg=msg)


def params_grid(*params: Iterable[Any]) -> list[list[Any]]:
    return [list(choice) for choice in itertools.product(*params)]


def generate_sparse_data(
    shape: Sequence[int],
    num_points: Sequence[int],
    num_channels: int,
    integer: bool = False,
    data_range: Sequence[Any] = (-1, 1),
    with_dense: bool = True,
    dtype: Any = np.float32,
    shape_scale: int = 1,
) -> dict[str, Array]:
    """Random "indices", batch index last, their "features", and a (B, C, *shape) "features_dense".

    They come from NumPy's global generator, which such tests seed.
    """
    sizes, items = [size // shape_scale for size in shape], []
    for item, count in enumerate(num_points):
        places = np.random.choice(math.prod(sizes), count, replace=False)
        cells = np.stack(np.unravel_index(places, sizes), axis=1) * shape_scale
        items.append(np.column_stack([cells, np.full(count, item)]))
    indices = np.concatenate(items).astype(np.int32)
    draw: Any = np.random.randint if integer else np.random.uniform
    features = draw(*data_range, (len(indices), num_channels)).astype(dtype)
    data = {"features": features, "indices": indices}
    if with_dense:
        grid = np.zeros((*shape, len(items), num_channels), dtype)
        grid[*indices.T] = features
        data["features_dense"] = np.ascontiguousarray(np.moveaxis(grid, (-2, -1), (0, 1)))
    return data


__getattr__ = not_provided(__name__)
