"""Makes the same test data for any back end and framework."""

import numpy as np
import pytest

import voxlace as vl

try:
    import torch
except ImportError:  # The tests of JAX and MLX need none.
    torch = None

FEATURE_TYPES = ["float16", "bfloat16", "float32", "float64"]


class Target:
    def __init__(self, name):
        self.name = name
        self.device = "cuda" if name == "cuda" else "cpu"
        self.kind = np.ndarray if name == "numpy" else torch.Tensor

    def array(self, values, dtype="float32"):
        if self.kind is not np.ndarray:
            return torch.tensor(np.asarray(values), dtype=getattr(torch, dtype), device=self.device)
        if dtype == "bfloat16":
            dtype = pytest.importorskip("ml_dtypes").bfloat16
        return np.array(values, dtype=dtype)

    def ints(self, values):
        return self.array(values, "int32")

    def coords(self, x):
        """The rows (0, x, 0, 0)."""
        return self.ints(np.outer(x, [0, 1, 0, 0]))

    def column(self, f, dtype="float32"):
        return self.array(np.reshape(f, (-1, 1)), dtype)

    def line(self, x, f=None, dtype="float32", **options):
        """A tensor on the x axis with one channel, of ones unless given."""
        feats = self.column(np.ones(len(x)) if f is None else f, dtype)
        return vl.SparseTensor(self.coords(x), feats, **options)

    def taps(self, w, dtype="float32"):
        """One weight for each tap."""
        return self.array(np.reshape(w, (-1, 1, 1)), dtype)

    def points(self, x, dtype="float32"):
        return self.array([[position, 0, 0] for position in x], dtype)


class JaxTarget(Target):
    """Its arrays go to JAX's default device."""

    def __init__(self, device):
        self.name, self.device, self.kind = "jax", device, pytest.importorskip("jax").Array

    def array(self, values, dtype="float32"):
        return pytest.importorskip("jax.numpy").asarray(np.asarray(values), dtype)


class MlxTarget(Target):
    def __init__(self):
        self.name, self.device, self.kind = "mlx", "cpu", pytest.importorskip("mlx.core").array

    def array(self, values, dtype="float32"):
        mx = pytest.importorskip("mlx.core")
        return mx.array(np.asarray(values), getattr(mx, dtype))


def along_x(value):
    return (value, 1, 1)


def host(array):
    """A NumPy array, with half types widened."""
    if torch is None or not isinstance(array, torch.Tensor):
        array = np.asarray(array)
        return array.astype(np.float32) if array.dtype.name == "bfloat16" else array
    array = array.detach().cpu()
    return (array.float() if array.dtype == torch.bfloat16 else array).numpy()


def flat(array):
    return host(array).ravel().tolist()


def xs(coords):
    return flat(coords[:, 1])


def by_x(tensor):
    return dict(zip(xs(tensor.coords), flat(tensor.feats), strict=True))


def edges(relation):
    """(input row, output row, tap) for each edge."""
    return list(zip(*map(flat, relation.edges), strict=True))


def random_cells(rng, rows, dims=3, extent=6, batches=2, lowest=0):
    """Distinct cells in no order."""
    shape = (batches, *[extent] * dims)
    picked = rng.choice(np.prod(shape), rows, replace=False)
    cells = np.stack(np.unravel_index(picked, shape), axis=1)
    cells[:, 1:] += lowest
    return cells
