"""Pruning, cropping, top-k and collation."""

import numpy as np
import pytest
import torch
from targets import FEATURE_TYPES, along_x, by_x, flat, host, random_cells

import voxlace as vl
from voxlace import ops

HALVE = {"kernel_size": along_x(2), "stride": along_x(2)}


def emptied(on, feats):
    x = vl.SparseTensor(on.coords([0, 1]), feats)
    return ops.prune(x, on.ints([])), ops.prune(x, on.array([0, 0], "bool"))


def test_f4_prune_may_leave_no_rows(on):
    for x in emptied(on, on.array(np.ones((2, 3)))):
        assert (x.coords.shape, x.feats.shape) == ((0, 4), (0, 3))
        assert ops.conv3d(x, on.array(np.ones((27, 3, 8)))).feats.shape == (0, 8)
        assert ops.max_pool3d(x).feats.shape == ops.avg_pool3d(x).feats.shape == (0, 3)
        assert flat(ops.knn_relation(x, k=2).edges.source_rows) == []
        assert (x + x).feats.shape == ops.batch_norm(x).feats.shape == (0, 3)
        assert flat(ops.topk_rows(x, [3])) == []


def test_f4_gradients_through_no_rows_are_zeros(on_torch):
    feats = on_torch.array(np.ones((2, 3))).requires_grad_()
    weight = on_torch.array(np.ones((27, 3, 8))).requires_grad_()
    for x in emptied(on_torch, feats):
        grads = torch.autograd.grad(ops.conv3d(x, weight).feats.sum(), (x.feats, feats, weight))
        assert [grad.shape for grad in grads] == [(0, 3), (2, 3), (27, 3, 8)]
        assert not any(grad.any() for grad in grads)


def test_f12_going_up_restores_the_rows_that_prune_left(on):
    weight = on.taps([1, 10])
    for x in (
        ops.prune(on.line([0, 1, 2, 3], [2, 8, 4, 1]), on.ints([3, 0, 2])),
        ops.prune(on.line([3, 1, 0, 2], [1, 8, 2, 4]), on.array([1, 0, 1, 1], "bool")),
    ):
        down = ops.conv3d(x, weight, **HALVE)
        assert by_x(down) == {0: 2, 1: 14}
        up = ops.conv_transpose3d(down, weight, coordinates=x, **HALVE)
        assert host(ops.cat([up, x]).feats).tolist() == [[140, 1], [2, 2], [14, 4]]


@pytest.mark.parametrize("dims", [2, 3, 4])
@pytest.mark.parametrize("capacity", [None, 70])
def test_kept_rows_match_numpy(on, dims, capacity):
    rng = np.random.default_rng(dims)
    cells, feats = random_cells(rng, 60, dims, lowest=-3), rng.standard_normal((60, 3))
    x = vl.SparseTensor(on.ints(cells), on.array(feats, "float64"), 2, active_rows=on.ints([50]))
    inside = ((cells[:, 1:] >= -2) & (cells[:, 1:] <= 1)).all(1)
    kept, picked = np.flatnonzero(inside[:50]), rng.permutation(50)[:20]
    for rows, y in (
        (picked, ops.prune(x, on.array(picked, "int64"), capacity=capacity)),
        (kept, ops.prune(x, on.array(inside, "bool"), capacity=capacity)),
        (kept, ops.prune_mask(x, on.array(inside, "uint8"), capacity=capacity)),
        (kept, ops.crop(x, min_coord=-2, max_coord=[1] * dims, capacity=capacity)),
    ):
        assert (y.count, len(y.feats)) == (len(rows), capacity or len(rows))
        assert (y.stride, y.coord_manager) == (x.stride, x.coord_manager)
        assert np.array_equal(host(y.coords)[: y.count], cells[rows])
        assert np.array_equal(host(y.feats)[: y.count], feats[rows])
        assert not host(y.feats)[y.count :].any()


@pytest.mark.parametrize("dtype", FEATURE_TYPES)
def test_top_rows_are_chosen_within_each_item(on, dtype):
    rng = np.random.default_rng(0)
    cells = random_cells(rng, 200, batches=3) * [2, 1, 1, 1]
    feats = rng.integers(-20, 20, (200, 2))
    x = vl.SparseTensor(on.ints(cells), on.array(feats, dtype), active_rows=on.ints([190]))
    expected = []
    for item, k in enumerate([10, 4, 0, 0, 1500]):
        rows = np.flatnonzero(cells[:190, 0] == item)
        expected += rows[np.argsort(feats[rows, 0], kind="stable")][::-1][:k][::-1].tolist()
    for counts in [7, 3, 0, 0, 1000], on.ints([7, 3, 0, 0, 1000]):
        assert flat(ops.topk_rows(x, counts, rho=1.5)) == expected


def test_collation_keeps_an_empty_items_place(on):
    coords = [on.ints([[3, 1], [0, 0]]), on.ints(np.zeros((0, 2))), on.array([[3, 1]] * 2, "int64")]
    feats = [on.column([1, 2]), on.column([]), on.column([4, 8])]
    for option in {"reduce": "mean"}, {"duplicate_reduction": "mean"}:
        x = ops.sparse_collate(coords, feats, stride=2, **option)
        assert host(x.coords).tolist() == [[0, 3, 1], [0, 0, 0], [2, 3, 1]]
        assert (flat(x.feats), x.stride) == ([1, 2, 6], (2, 2))
    with pytest.raises(ValueError, match=r"\(2, 3, 1\).*reduce"):
        ops.sparse_collate(coords, feats)


def test_gradients(on_torch):
    on, cells = on_torch, random_cells(np.random.default_rng(0), 6, extent=2)

    def kept(first, second):
        x = ops.sparse_collate(
            [on.ints(cells[:, :3])[:2], on.ints(cells[:, 1:])], [first, second], reduce="sum"
        )
        rows = ops.prune(x, on.ints([2, 0]), capacity=3)
        best = ops.prune(x, ops.topk_rows(x, [1, 2]))
        return rows.feats, best.feats, ops.crop(x, min_coord=0, max_coord=(0, 1, 1)).feats

    parts = [torch.randn(n, 2, dtype=torch.float64, device=on.device) for n in (2, 6)]
    assert torch.autograd.gradcheck(kept, [part.requires_grad_() for part in parts])
    assert torch.autograd.gradgradcheck(kept, parts)


BAD_CALLS = {
    r"rows\[1\]": lambda on, x: ops.prune(x, on.ints([0, -1])),
    r"rows\[1\] repeats": lambda on, x: ops.prune(x, on.ints([1, 1])),
    "one axis": lambda on, x: ops.prune(x, on.ints([[1]])),
    "rows must hold integers": lambda on, x: ops.prune(x, on.array([1])),
    "rows.*list": lambda on, x: ops.prune(x, [1]),
    r"mask must have shape \(2,\)": lambda on, x: ops.prune(x, on.array([1], "bool")),
    "min_coord needs one value or 3": lambda on, x: ops.crop(x, min_coord=(0, 0), max_coord=1),
    "counts must not be negative": lambda on, x: ops.topk_rows(x, [-1]),
    "counts.*each batch item": lambda on, x: ops.topk_rows(x, 1),
    "every batch index": lambda on, x: ops.topk_rows(x, []),
    "rho": lambda on, x: ops.topk_rows(x, [1], rho=float("nan")),
    "at least one batch item": lambda on, x: ops.sparse_collate([], []),
    "feats has 2": lambda on, x: ops.sparse_collate([x.coords], [x.feats] * 2),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_a_bad_call(on, message):
    x = on.line([0, 1])
    with pytest.raises((ValueError, TypeError), match=message):
        BAD_CALLS[message](on, x)
