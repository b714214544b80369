"""Small calls of every primitive, on which each front end checks its transformations."""

import numpy as np
from targets import random_cells

import voxlace as vl
from voxlace import _core, ops

ROWS = 7


def cells(on, padded=False):
    coords = on.ints(random_cells(np.random.default_rng(0), ROWS, dims=2, extent=3))
    active_rows = on.ints([ROWS - 2]) if padded else None
    return vl.SparseTensor(coords, on.column([0] * ROWS), active_rows=active_rows)


def padded_cells(on):
    return cells(on, padded=True)._cells


def relation(on):
    """Nine taps, onto eight rows of which some are padding."""
    return ops.kernel_relation(cells(on), stride=2, capacity=8)


def row_map(on):
    """Five rows that read three."""
    return _core.merge_duplicates(on.coords([4, 7, 4, 1, 7]), 1, None)[1]


def winners(on):
    feats = on.array(np.random.default_rng(1).normal(size=(ROWS, 2)))
    return _core.max_pool_with_winners(relation(on), feats)[1]


def coo(on):
    """Three rows and four columns, with five entries and one of padding."""
    rows, cols = on.ints([2, 0, 2, 0, 2, 9]), on.ints([1, 3, 0, 3, 2, 9])
    return vl.sparse.COO(rows, cols, on.array([1] * 6), (3, 4), active_nnz=5)


def no_faults(on):
    return on.ints([0] * _core.FAULT_WORDS)


def each_array(arrays, count=4):
    return [lambda on, place=place: arrays(on)[place] for place in range(count)]


COO = [*each_array(lambda on: coo(on)._pattern.indices, 3), no_faults]
CSR = [*each_array(lambda on: coo(on).tocsr()._pattern.indices, 2), None, None]
BY_ROW = [*each_array(lambda on: coo(on)._pattern.compressed(), 3), None, COO[3]]
BY_COLUMN = [*each_array(lambda on: coo(on)._pattern.compressed(True), 3), None, COO[3]]


# A name in the table, what makes the topology, the operands and the options. An operand is a shape
# for random values, a function of `on` for an array that has no derivative, or None.
CASES = [
    ("convolve", relation, [(ROWS, 2), (9, 2, 3), (3,)], [1]),
    ("convolve", relation, [(ROWS, 4), (2, 3, 3, 2), None], [2]),
    ("convolve_weight_grad", relation, [(ROWS, 2), (8, 4)], [None, 2]),
    ("normalized_convolve", relation, [(ROWS, 2), (9, 2, 2), (2,)], [0.1]),
    ("pool", relation, [(ROWS, 2)], ["avg", False]),
    ("pool", relation, [(ROWS, 2)], ["max", False]),
    ("max_pool_with_winners", relation, [(ROWS, 2)], []),
    ("to_winners", relation, [(8, 2), winners], []),
    ("global_pool", padded_cells, [(ROWS, 2)], ["avg", 3]),
    ("global_pool", padded_cells, [(ROWS, 2)], ["max", 2]),
    ("global_max_pool_with_winners", padded_cells, [(ROWS, 2)], [3]),
    ("broadcast", padded_cells, [(2, 3)], []),
    ("broadcast_add", padded_cells, [(ROWS, 2), (2, 2)], []),
    ("broadcast_mul", padded_cells, [(ROWS, 2), (2, 2)], []),
    ("group_norm", padded_cells, [(ROWS, 4), (1, 4), (1, 4)], [2, 0.1, 2]),
    ("gather_rows", row_map, [(3, 2)], []),
    ("reduce_rows", row_map, [(5, 2)], ["mean"]),
    ("reduce_rows", row_map, [(5, 2)], ["first"]),
    ("reduce_rows_with_winners", row_map, [(5, 2)], ["max"]),
    ("tridiagonal_solve", None, [(2, 4), (2, 4), (2, 4), (2, 4)], [False, False]),
    ("tridiagonal_solve", None, [(3, 2), (3,), (3,), (3,)], [True, False]),
    ("zero_padding", padded_cells, [(ROWS, 2)], []),
    ("sparse_multiply", None, [(6,), (4,), *BY_COLUMN, *BY_ROW], [3, 4, None]),
    ("sparse_multiply", None, [(6,), (4, 2), *[None] * 5, *BY_ROW], [3, 4, None]),
    ("sparse_sample", None, [(3, 2), (4, 2), *BY_COLUMN, *BY_ROW], [3, 4, None]),
    ("sparse_multiply_entries", None, [(6,), (4,), *COO], ["coo", 3, 4, False]),
    ("sparse_multiply_entries", None, [(6,), (3, 2), *CSR], ["csr", 3, 4, True]),
    ("sparse_sample_entries", None, [(4, 2), (3, 2), *COO], ["coo", 3, 4, True]),
    ("sparse_row_softmax", None, [(6,), *BY_ROW], [3, 4]),
    ("sparse_row_totals", None, [(2, 6), *BY_ROW], [3, 4]),
    ("sparse_densify", None, [(6,), *BY_ROW], [3, 4]),
    ("sparse_values_at", None, [(3, 4), *BY_ROW], [3, 4]),
    ("sparse_take_values", None, [(3,), lambda on: on.ints([2, -1, 0, 2])], [False]),
    ("sparse_sum_values", None, [(2, 3), lambda on: on.ints([3, -1, 0])], [4, True]),
    ("sparse_spoil", None, [(2, 3), COO[3]], []),
    ("sparse_resize_entries", None, [(3,)], [5]),
]

# The same for the primitives that have no derivative.
INDEX_CASES = [
    ("farthest_points", None, [lambda on: on.array([[0, 0], [1, 0], [3, 1]]), None], [2, 1]),
    ("sparse_find_faults", None, COO, ["coo", 3, 4]),
    ("sparse_compress", None, COO, ["coo", 3, 4, True]),
    ("sparse_expand_rows", None, CSR, ["csr", 3, 4]),
    ("sparse_merge_csr", None, CSR, ["csr", 3, 4]),
    ("sparse_merge_coo", None, COO, ["coo", 3, 4]),
    ("sparse_csr_nonzeros", None, [lambda on: coo(on).todense()], [6, "int32"]),
    ("sparse_coo_nonzeros", None, [lambda on: coo(on).todense()[None]], [6, "int32"]),
    ("sparse_guard_indptr", None, [CSR[0], COO[3]], ["int32"]),
    ("sparse_row_order", None, CSR[:1], []),
]


class Call:
    """One of `CASES` as a function of its differentiable operands, which are `inputs`."""

    def __init__(self, on, name, topology, operands, options, dtype="float64"):
        rng = np.random.default_rng(0)

        def made(operand):
            if not isinstance(operand, tuple):
                return operand and operand(on)
            real, imaginary = rng.normal(size=(2, *operand))
            return on.array(real + 1j * imaginary if "complex" in dtype else real, dtype)

        self.primitive = vl._primitives.TABLE[name]
        self.topology, self.options = topology and topology(on), options
        self.operands = [made(operand) for operand in operands]
        self.places = [i for i, operand in enumerate(operands) if isinstance(operand, tuple)]
        self.inputs = tuple(self.operands[i] for i in self.places)

    def arguments(self, *inputs):
        given = dict(zip(self.places, inputs, strict=True))
        operands = [given.get(i, operand) for i, operand in enumerate(self.operands)]
        return self.topology, *operands, *self.options

    def __call__(self, *inputs):
        results = self.primitive(*self.arguments(*inputs))
        return results[0] if self.primitive.results > 1 else results
