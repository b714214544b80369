"""Seeded sparse matrices, each with the dense matrix that it stands for."""

import numpy as np
from targets import host

from voxlace.sparse import COO, CSR

VALUE_TYPES = ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
TOLERANCES = dict(zip(VALUE_TYPES, [2e-3, 2e-2, 1e-5, 1e-13, 1e-5, 1e-13], strict=True))

# Rows, columns and entries: empty in every way, crowded with duplicates, and rectangular.
SIZES = [(0, 0, 0), (0, 3, 0), (3, 0, 0), (4, 5, 0), (1, 1, 3), (3, 2, 20), (37, 53, 150)]
# "coo items" has a pattern for each item of a batch.
FORMS = ["csr", "coo", "sorted coo", "csr batch", "coo batch", "coo items"]


def normal(on, rng, shape, dtype="float64"):
    real, imaginary = rng.normal(size=(2, *shape))
    return on.array(real + 1j * imaginary if "complex" in dtype else real, dtype)


def exact(array):
    values = host(array)
    return values.astype(np.promote_types(values.dtype, np.float64))


def assert_near(actual, expected, dtype="float64"):
    assert tuple(actual.shape) == expected.shape
    error = TOLERANCES[dtype] * max(np.abs(expected).max(initial=0), 1)
    np.testing.assert_allclose(exact(actual), expected, rtol=0, atol=error)


def faults_matrix(on, dtype="float32"):
    """[[5, 0, 2], [4, 0, 0]], out of order and with a duplicate."""
    return COO(on.ints([1, 0, 1, 0]), on.ints([0, 2, 0, 0]), on.array([1, 2, 3, 5], dtype), (2, 3))


class Case:
    """Unsorted entries with duplicates. The padding holds NaN and indices far out of range."""

    def __init__(self, on, form, size, dtype="float64", index_dtype="int32", padding=2, seed=0):
        self.on, self.dtype, self.rng = on, dtype, np.random.default_rng(seed)
        m, n, count = size
        self.batch = (3,) if form.endswith(("batch", "items")) else ()
        own = self.batch if form == "coo items" else ()
        nnz = count + padding
        rows, cols = (self.rng.integers(max(extent, 1), size=(*own, nnz)) for extent in (m, n))
        if form.startswith(("csr", "sorted")):
            rows[:count].sort()
        active = np.array([count, count // 2, 0] if own else [count])
        stored = np.arange(nnz) < active.reshape(*own, 1)
        rows[~stored], cols[~stored] = -(2**30), 2**30
        shape = (*self.batch, nnz)
        self.stored = np.broadcast_to(stored, shape)
        values = exact(normal(on, self.rng, shape, dtype))
        values[~self.stored] = np.nan
        items = [np.broadcast_to(np.arange(3)[:, None], shape)] if self.batch else []
        self.at = tuple(np.broadcast_to(x, shape)[self.stored] for x in (*items, rows, cols))
        self.dense = np.zeros((*self.batch, m, n), values.dtype)
        np.add.at(self.dense, self.at, values[self.stored])

        def indices(array):
            return on.array(array, index_dtype)

        values = on.array(values, dtype)
        if form.startswith("csr"):
            indptr = np.searchsorted(rows[:count], np.arange(m + 1))
            self.matrix = CSR(indices(indptr), indices(cols), values, (m, n))
        else:
            active = indices(active) if padding or own else None
            self.matrix = COO(indices(rows), indices(cols), values, (m, n), active_nnz=active)

    def normal(self, *shape):
        return normal(self.on, self.rng, shape, self.dtype)

    def at_entries(self, dense):
        """What `dense` holds at each entry, with zeros in the padding."""
        values = np.zeros(self.stored.shape, dense.dtype)
        values[self.stored] = np.broadcast_to(dense, self.dense.shape)[self.at]
        return values
