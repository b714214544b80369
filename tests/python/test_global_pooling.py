"""Global pooling and broadcast."""

import numpy as np
import pytest
import torch
from targets import along_x, flat, host

import voxlace as vl
import voxlace.torch as vt
from voxlace import ops

REDUCTIONS = {"sum": np.sum, "avg": np.mean, "max": np.max}


def in_items(on, items, feats, dtype="float32", **options):
    cells = np.zeros((len(items), 4))
    cells[:, 0], cells[:, 1] = items, np.arange(len(items))
    feats = np.reshape(feats, (len(items), -1)) if len(items) else feats
    return vl.SparseTensor(on.ints(cells), on.array(feats, dtype), **options)


@pytest.mark.parametrize("mode", REDUCTIONS)
def test_f4_no_rows(on_torch, mode):
    x = in_items(on_torch, [], np.zeros((0, 3)))
    x.feats.requires_grad_()
    assert ops.global_pool(x, mode=mode).shape == (0, 3)
    out = ops.global_pool(x, mode=mode, batch_size=2)
    out.sum().backward()
    assert flat(out) == [0] * 6
    assert x.feats.grad.shape == ops.broadcast(x, out).feats.shape == (0, 3)


def test_f5_an_empty_item_keeps_its_place(on):
    x = in_items(on, [0, 0, 2], [1, 2, 4])
    assert flat(ops.global_sum_pool(x)) == [3, 0, 4]
    assert flat(ops.global_avg_pool(x, batch_size=4)) == [1.5, 0, 4, 0]
    assert flat(ops.global_max_pool(x, batch_size=3)) == [2, 0, 4]
    assert not host(x.dense())[1].any()


def test_f6_items_need_not_be_in_runs(on):
    cells = on.ints([[1, 0, 0, 0], [0, 0, 0, 0], [1, 1, 0, 0], [0, 1, 0, 0]])
    x = vl.SparseTensor(cells, on.column([1, 2, 3, 4]))
    assert flat(ops.subm_conv3d(x, on.taps([1] * 3), kernel_size=along_x(3)).feats) == [4, 6, 4, 6]
    assert flat(ops.global_sum_pool(x)) == [6, 4]


@pytest.mark.parametrize("mode", REDUCTIONS)
@pytest.mark.parametrize(
    "counts", [[40_000], [1024], [1025], [0, 32, 33, 1, 0, 0, 1024, 31, 1057], [1] * 300]
)
def test_against_numpy(on, mode, counts):
    rng = np.random.default_rng(0)
    items = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    feats = rng.standard_normal((len(items), 19)) - 5
    expected = [
        REDUCTIONS[mode](feats[items == item], axis=0) if count else np.zeros(19)
        for item, count in enumerate(counts)
    ]
    out = ops.global_pool(in_items(on, items, feats, "float64"), mode=mode)
    np.testing.assert_allclose(host(out), expected, rtol=1e-12)


def test_other_items_and_threads_change_no_bit(on):
    rng = np.random.default_rng(1)
    items, feats = rng.integers(0, 3, 50_000), rng.standard_normal((50_000, 32))
    together = flat(ops.global_sum_pool(in_items(on, items, feats))[1])
    threads = vl.get_num_threads()
    vl.set_num_threads(threads + 1)
    try:
        alone = ops.global_sum_pool(in_items(on, items[items == 1], feats[items == 1]))
    finally:
        vl.set_num_threads(threads)
    assert flat(alone[1]) == together


def test_half_types_accumulate_in_float32(on):
    x = in_items(on, [0] * 5000, [60000] * 5000, "float16")
    assert flat(ops.global_avg_pool(x)) == [60000]


def test_the_lowest_row_takes_the_gradient_of_a_tie(on_torch):
    x = in_items(on_torch, [0] * 3000, np.isin(np.arange(3000), [70, 71, 2500]))
    x.feats.requires_grad_()
    vt.GlobalMaxPool()(x).sum().backward()
    assert np.flatnonzero(host(x.feats.grad)).tolist() == [70]


def test_broadcast_and_padding_rows(on):
    x = in_items(on, [1, 0, 2, 1, 7], [1, 2, 3, 4, np.nan], active_rows=on.ints([4]))
    values = on.column([10, 20, 30])
    assert flat(ops.broadcast(x, values).feats) == [20, 10, 30, 20, 0]
    assert flat(ops.broadcast(x, values, mode="add").feats) == [21, 12, 33, 24, 0]
    assert flat(ops.broadcast(x, values, mode="mul").feats) == [20, 20, 90, 80, 0]
    assert flat(ops.global_avg_pool(x)) == [2, 2.5, 3]


@pytest.mark.parametrize("mode", REDUCTIONS)
@pytest.mark.parametrize("combine", ["copy", "add", "mul"])
def test_gradients_to_second_order(on_torch, mode, combine):
    feats = np.random.default_rng(2).standard_normal((7, 2))
    x = in_items(on_torch, [2, 0, 2, 0, 3, 2, 0], feats, "float64", active_rows=on_torch.ints([6]))

    def function(feats):
        y = x.replace(feats)
        return ops.broadcast(y, ops.global_pool(y, mode=mode, batch_size=4), mode=combine).feats

    inputs = [x.feats.requires_grad_()]
    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)


def test_modules_are_their_operators(on_torch):
    x = in_items(on_torch, [0, 0], [1, 2])
    modules = (vt.GlobalSumPool(), vt.GlobalAvgPool(), vt.GlobalMaxPool())
    assert [flat(module(x, 2)) for module in modules] == [[3, 0], [1.5, 0], [2, 0]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda on, x: ops.global_pool(x, mode=None), (TypeError, ValueError), "mode"),
        (lambda on, x: ops.global_pool(x, batch_size=-1), ValueError, "batch_size"),
        (lambda on, x: ops.global_pool(in_items(on, [2**31 - 1], [1])), ValueError, "kMaxRows"),
        (lambda on, x: ops.broadcast(x, on.array([1])), ValueError, "values.*shape"),
        (lambda on, x: ops.broadcast(x, on.array([[1, 2]]), mode="add"), ValueError, "values"),
        (lambda on, x: ops.broadcast(x, on.column([1], "float64"), mode="mul"), TypeError, "float"),
    ],
)
def test_bad_arguments(on, call, error, message):
    with pytest.raises(error, match=message):
        call(on, on.line([0, 1]))
