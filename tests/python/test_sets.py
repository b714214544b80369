"""Operators on plain coordinates, against NumPy and Python's sets."""

import numpy as np
import pytest
from targets import flat, host, random_cells, xs

from voxlace import ops

every_dims = pytest.mark.parametrize("dims", [2, 3, 4])


def cell_set(cells):
    return set(map(tuple, host(cells).tolist()))


def listed(result):
    return list(map(tuple, host(result.coords)[: result.count].tolist()))


@every_dims
@pytest.mark.parametrize("capacity", [None, 120])
def test_new_sets_ascend_whatever_the_row_order(on, dims, capacity):
    rng = np.random.default_rng(dims)
    a, b = (random_cells(rng, 40, dims, extent=7 - dims, batches=3, lowest=-2) for _ in "ab")
    step = np.array([1, 2, 3, 1, 2][: 1 + dims])
    for _ in range(2):
        lhs, rhs = on.ints(rng.permutation(a)), on.array(rng.permutation(b), "int64")
        either = ops.union_coords(lhs, rhs, capacity=capacity)
        assert listed(either) == sorted(cell_set(a) | cell_set(b))
        assert isinstance(either.coords, on.kind)
        assert (either.capacity, flat(either.active_rows)) == (
            capacity or either.count,
            [either.count],
        )
        both = ops.intersection_coords(lhs, rhs, capacity=capacity)
        assert listed(both) == sorted(cell_set(a) & cell_set(b))
        coarse = ops.downsample_coords(lhs, step[1:], capacity=capacity)
        assert listed(coarse) == sorted(cell_set(a // step))


def test_padding_rows_affect_nothing(on):
    a, b, one = on.coords([5, 7]), on.ints([[0, 7, 0, 0], [-9, 5, 0, 0]]), on.ints([1])
    counts = {"lhs_active_rows": one, "rhs_active_rows": one}
    assert xs(ops.union_coords(a, b, **counts).coords) == [5, 7]
    assert ops.intersection_coords(a, b, **counts).count == 0
    assert xs(ops.downsample_coords(a, active_rows=one).coords) == [2]
    assert flat(ops.lookup_coords(b, a, active_rows=one)) == [-1, 0]
    assert flat(ops.contains_coords(a, a, query_active_rows=one)) == [True, False]
    assert flat(ops.morton_order(b, active_rows=one)) == [0, 1]
    assert flat(ops.occupancy_downsample(b, one).occupancy) == [2]
    assert xs(ops.occupancy_expand(b, on.ints([3, -1]), one).coords) == [14, 15]


def test_contains_gives_bools_and_minds_the_batch(on):
    found = ops.contains_coords(on.coords([4, 2]), on.ints([[0, 2, 0, 0], [1, 2, 0, 0]] * 2))
    assert (host(found).dtype, flat(found)) == (bool, [True, False] * 2)


@every_dims
def test_morton_order_sorts_by_the_whole_code(on, dims):
    rng = np.random.default_rng(dims)
    cells = rng.integers(-(2**31), 2**31, (300, 1 + dims)) >> rng.integers(0, 32, (300, 1))
    cells[:, 0] = rng.choice([0, 1, 16, 2**31 - 1], 300)

    def code(row):
        batch, *axes = cells[row].tolist()
        bits = ((v + 2**31 >> n & 1) << n * dims + i for i, v in enumerate(axes) for n in range(32))
        return batch, sum(bits)

    assert flat(ops.morton_order(on.ints(cells))) == sorted(range(300), key=code)


def test_a_childs_bit_is_x_plus_2y_plus_4z(on):
    children = [[0, -2, 0, 1], [0, -2, 1, 0], [0, -1, 0, 0], [1, 0, 0, 0]]
    down = ops.occupancy_downsample(on.ints(children[::-1]))
    assert (listed(down), flat(down.occupancy)) == ([(0, -1, 0, 0), (1, 0, 0, 0)], [0b10110, 1])
    up = ops.occupancy_expand(down.coords, down.occupancy)
    assert host(up.coords).tolist() == children
    assert (flat(up.parent_rows), flat(up.child_indices)) == ([0, 0, 0, 1], [4, 2, 1, 0])


@every_dims
def test_occupancy_round_trips_and_commutes_with_even_shifts(on, dims):
    cells = random_cells(np.random.default_rng(dims), 60, dims, lowest=-3)
    shift = np.array([0, 4, -6, 2**30, -2][: 1 + dims])
    down = ops.occupancy_downsample(on.ints(cells))
    moved = ops.occupancy_downsample(on.ints(cells + shift), capacity=64)
    assert np.array_equal(listed(moved), host(down.coords) + shift // 2)
    assert flat(moved.occupancy) == flat(down.occupancy) + [0] * (64 - down.count)
    up = ops.occupancy_expand(moved.coords, moved.occupancy, moved.active_rows, capacity=60)
    assert listed(up) == sorted(cell_set(cells + shift))


def test_no_rows(on):
    none = on.coords([])
    for made in (
        ops.union_coords(none, none),
        ops.intersection_coords(on.coords([1]), none),
        ops.downsample_coords(none),
        ops.occupancy_downsample(none),
        ops.occupancy_expand(none, on.ints([])),
    ):
        assert made.coords.shape == (0, 4)
    assert flat(ops.morton_order(none)) == flat(ops.contains_coords(none, none)) == []


def test_with_a_capacity_faults_are_raised_by_check_at_the_latest(on):
    a = on.coords([0, 2, 4])
    for message, make in {
        "overflow": lambda: ops.downsample_coords(a, capacity=2),
        "negative batch": lambda: ops.union_coords(a, on.ints([[-1, 0, 0, 0]]), capacity=9),
        r"occupancy\[2\]": lambda: ops.occupancy_expand(a, on.ints([1, 1, 256]), capacity=9),
        "repeats": lambda: ops.occupancy_expand(on.coords([1, 1]), on.ints([1, 2]), capacity=9),
    }.items():
        with pytest.raises(ValueError, match=message):
            make().check()


def test_bad_arguments(on):
    a = on.coords([0, 2])
    with pytest.raises(TypeError, match="voxelize"):
        ops.union_coords(a, on.array([[0, 0, 0, 0]]))
    with pytest.raises(TypeError, match="rhs"):
        ops.intersection_coords(a, None)
    with pytest.raises(ValueError, match="stride must be at least 1"):
        ops.downsample_coords(a, 0)
    with pytest.raises(ValueError, match="capacity"):
        ops.occupancy_downsample(a, capacity=-1)
    with pytest.raises(ValueError, match="int32"):
        ops.morton_order(on.array([[0, 2**31, 0]], "int64"))
    with pytest.raises(ValueError, match=r"occupancy must have shape \(2,\)"):
        ops.occupancy_expand(a, on.ints([1]))


@pytest.mark.parametrize("spread", [40, 3000, 2**30])
def test_many_clustered_cells_are_sorted_and_found(on, spread):
    rng = np.random.default_rng(spread)
    cells = np.clip(rng.standard_normal((50_000, 4)) ** 3 * spread / 30, -spread, spread)
    cells = cells.astype(np.int64)
    cells[:, 0] = rng.integers(0, 3, len(cells))
    distinct = np.unique(cells, axis=0)
    assert np.array_equal(host(ops.downsample_coords(on.ints(cells), 1).coords), distinct)
    known = distinct[rng.permutation(len(distinct))[: len(distinct) // 2]]
    rows = {cell: row for row, cell in enumerate(map(tuple, known.tolist()))}
    expected = [rows.get(cell, -1) for cell in map(tuple, cells.tolist())]
    assert host(ops.lookup_coords(on.ints(known), on.ints(cells))).tolist() == expected
