"""Several tensors, cell by cell."""

import numpy as np
import pytest
import torch
from targets import by_x, flat, host, random_cells, xs

import voxlace as vl
from voxlace import ops

JOINS = ["inner", "left", "right", "outer"]
OPERATORS = {
    ops.sparse_add: np.add,
    ops.sparse_sub: np.subtract,
    ops.sparse_mul: np.multiply,
    ops.sparse_maximum: np.maximum,
    ops.sparse_minimum: np.minimum,
}


def random_table(rng, rows, dims=3):
    """Features by cell, in no order."""
    cells = random_cells(rng, rows, dims, extent=6 - dims, lowest=-1)
    return {tuple(cell): rng.standard_normal(2) for cell in cells.tolist()}


def tensor(on, table):
    return vl.SparseTensor(on.ints(list(table)), on.array(list(table.values()), "float64"))


def table_of(x):
    cells = map(tuple, host(x.coords)[: x.count].tolist())
    return dict(zip(cells, host(x.feats).tolist(), strict=False))


def test_f7_tensors_combine_cell_by_cell(on):
    a, b = on.line([0, 1], [1, 2]), on.line([2, 1], [10, 20])
    assert by_x(ops.sparse_add(a, b, join="outer")) == by_x(a + b) == {0: 1, 1: 22, 2: 10}
    assert by_x(ops.sparse_mul(a, b, join="outer")) == {0: 0, 1: 40, 2: 0}
    assert (by_x(a - b), by_x(a * b)) == ({0: 1, 1: -18, 2: -10}, {1: 40})
    assert (by_x(ops.sparse_maximum(a, b)), by_x(ops.sparse_minimum(a, b))) == ({1: 20}, {1: 2})
    assert flat(ops.cat([a, b]).feats) == [2, 20]


@pytest.mark.parametrize("join", JOINS)
@pytest.mark.parametrize(("dims", "capacity"), [(2, None), (3, 40), (4, None)])
def test_joins_match_numpy(on, join, dims, capacity):
    rng = np.random.default_rng(dims)
    a, b = random_table(rng, 20, dims), random_table(rng, 15, dims)
    cells = {"inner": sorted({*a} & {*b}), "left": a, "right": b, "outer": sorted({*a, *b})}[join]
    lhs, rhs = tensor(on, a), tensor(on, b)
    for operator, plain in OPERATORS.items():
        out = operator(lhs, rhs, join=join, lhs_fill=2, rhs_fill=-0.5, capacity=capacity)
        expected = [(cell, plain(a.get(cell, 2), b.get(cell, -0.5)).tolist()) for cell in cells]
        assert list(table_of(out).items()) == expected
        assert out.coord_manager is lhs.coord_manager
        assert not host(out.feats)[out.count :].any()
    out = ops.cat([lhs, rhs], join=join, fill=7, capacity=capacity)
    assert table_of(out) == {c: [*a.get(c, [7, 7]), *b.get(c, [7, 7])] for c in cells}


@pytest.mark.parametrize("join", ["inner", "outer"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(("channels", "capacity"), [(3, None), (19, None), (64, 2000)])
def test_a_join_in_one_step_gives_the_bits_of_two_gathers(
    on_torch, join, dtype, channels, capacity
):
    rng = np.random.default_rng(channels)

    def operand(rows):
        feats = rng.standard_normal((rows, channels))
        feats[::7, 0], feats[::5, 1] = np.nan, -np.inf
        cells = random_cells(rng, rows, 3, extent=9, lowest=-4)
        return vl.SparseTensor(on_torch.ints(cells), on_torch.array(feats, dtype))

    lhs, rhs = operand(700), operand(500)
    for operator in OPERATORS:
        in_steps = operator(lhs, rhs, join=join, capacity=capacity)
        with torch.no_grad():
            at_once = operator(lhs, rhs, join=join, capacity=capacity)
        torch.testing.assert_close(at_once.feats, in_steps.feats, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("far", [5, 2**31 - 1])
def test_sets_that_are_empty_or_far_apart_join_in_order(on, far):
    a = {(0, far, -far, far): [1.0], (1, 0, 0, 0): [2.0], (0, -far, far, -far): [3.0]}
    b = {(1, 0, 0, 0): [10.0], (0, 0, far, 0): [20.0]}
    lhs, rhs = tensor(on, a), tensor(on, b)
    empty = ops.prune(rhs, on.ints([]))
    assert list(table_of(lhs + rhs).items()) == sorted((a | b | {(1, 0, 0, 0): [12.0]}).items())
    assert table_of(lhs * rhs) == {(1, 0, 0, 0): [20.0]}
    assert list(table_of(empty + lhs).items()) == sorted(a.items())
    assert (lhs * empty).count == 0


def test_row_order_shifts_and_other_batch_items_change_nothing(on):
    rng = np.random.default_rng(0)
    a, b = random_table(rng, 30), random_table(rng, 30)

    def difference(change):
        return table_of(tensor(on, change(a)) - tensor(on, change(b)))

    def shifted(table):
        return {(i, x + 2**30, y - 7, z): f for (i, x, y, z), f in table.items()}

    def first_item(table):
        return {cell: f for cell, f in table.items() if cell[0] == 0}

    whole = difference(dict)
    assert list(difference(lambda table: dict(reversed(table.items()))).items()) == [*whole.items()]
    assert difference(shifted) == shifted(whole)
    assert difference(first_item) == first_item(whole)


def test_the_same_cells_keep_the_first_tensors_set(on):
    a, b = on.line([3, 0, 2], [1, 2, 4]), on.line([0, 2, 3], [20, 40, 10])
    for out in a + b, a * b, ops.cat([a, b, a]), ops.sparse_add(a, a, capacity=9):
        assert out.coord_key == a.coord_key
    assert flat((a + b).feats) == [11, 22, 44]
    assert xs(ops.sparse_add(a, b, capacity=3).coords) == [0, 2, 3]


def test_reindex_takes_the_targets_rows(on):
    x, target = on.line([0, 1, 2], [1, np.nan, 4]), on.line([2, 9, 0])
    out = ops.reindex_sparse(x, target, fill=-np.inf)
    assert (out.coord_key, flat(out.feats)) == (target.coord_key, [4, -np.inf, 1])
    assert flat(ops.reindex_sparse(on.line([]), target).feats) == [0, 0, 0]


def test_padding_rows_affect_nothing(on):
    a = on.line([0, 1], [3, np.nan], active_rows=on.ints([1]))
    assert by_x(a + on.line([1], [5])) == {0: 3, 1: 5}
    assert flat((a * a).feats) == [9, 0]


@pytest.mark.parametrize("join", JOINS)
def test_gradients(on_torch, join):
    rng = np.random.default_rng(1)
    a, b = (tensor(on_torch, random_table(rng, rows, dims=4)) for rows in (9, 8))
    options = {"join": join, "lhs_fill": 0.3, "rhs_fill": -0.2, "capacity": 18}

    def joined(left, right):
        lhs, rhs = a.replace(left), b.replace(right)
        outputs = [operator(lhs, rhs, **options) for operator in OPERATORS]
        outputs += ops.cat([lhs, rhs], join=join), ops.reindex_sparse(lhs, rhs, fill=1)
        return torch.cat([out.feats.flatten() for out in outputs])

    inputs = a.feats.requires_grad_(), b.feats.requires_grad_()
    assert torch.autograd.gradcheck(joined, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(joined, inputs, fast_mode=True)


def test_reindexing_back_is_the_adjoint(on):
    rng = np.random.default_rng(2)
    x, y = tensor(on, random_table(rng, 30)), tensor(on, random_table(rng, 40))
    forth, back = ops.reindex_sparse(x, y), ops.reindex_sparse(y, x)
    product = np.vdot(host(forth.feats), host(y.feats))
    assert product == pytest.approx(np.vdot(host(x.feats), host(back.feats))) != 0


def test_bad_operands(on):
    a = on.line([0, 1])
    with pytest.raises(ValueError, match=r"sparse_add.*one stride"):
        a + on.line([0, 1], stride=2)
    with pytest.raises(ValueError, match=r"cat.*spatial axes"):
        ops.cat([a, vl.SparseTensor(on.ints([[0, 0, 0]]), on.column([1]))], join="left")
    with pytest.raises(ValueError, match=r"join.*'outer'.*'full'"):
        ops.sparse_mul(a, a, join="full")
    with pytest.raises(ValueError, match=r"op.*'div'"):
        ops.sparse_binary(a, a, "div")
    with pytest.raises(ValueError, match=r"sparse_sub.*overflow"):
        ops.sparse_sub(a, on.line([2]), capacity=2).check()
    with pytest.raises(TypeError, match="unsupported operand"):
        a * 2


@pytest.mark.parametrize("channels", [67, 128])
def test_parts_too_large_for_the_caches_are_concatenated_whole(channels):
    rows = (17 << 20) // (4 * channels)
    feats = np.arange(rows * channels, dtype=np.float32).reshape(rows, channels)
    x = vl.SparseTensor(np.pad(np.arange(rows)[:, None], ((0, 0), (1, 1))), feats)
    assert np.array_equal(ops.cat([x, x.replace(-feats)]).feats, np.hstack([feats, -feats]))


def test_a_fill_beyond_the_type_is_infinite(on):
    lhs, rhs = (vl.SparseTensor(on.coords([x]), on.array([[1]], "float16")) for x in (0, 1))
    assert flat(ops.cat([lhs, rhs], join="outer", fill=-1e9).feats) == [1, -np.inf, -np.inf, 1]
