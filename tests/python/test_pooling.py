"""Local pooling and up-sampling."""

import copy

import numpy as np
import pytest
import torch
from targets import FEATURE_TYPES, along_x, by_x, edges, flat, host, random_cells, xs
from test_against_dense import scattered
from torch.nn import functional

import voxlace as vl
import voxlace.torch as vt
from voxlace import ops

HALVE_X = {"kernel_size": along_x(2), "stride": along_x(2)}
MODES = ["sum", "avg", "max"]
# Each maps a tensor of stride 6 to a tensor. Those but the last are linear.
OPERATORS = {
    "sum": lambda x: ops.sum_pool3d(x),
    "avg": lambda x: ops.avg_pool3d(x, kernel_size=3, stride=(2, 1, 3), padding=(0, 1, 0)),
    "transposed": lambda x: ops.pool_transpose3d(x, kernel_size=(3, 2, 1)),
    "trilinear": lambda x: ops.trilinear_upsample3d(x, stride=(3, 2, 1)),
    "max": lambda x: ops.max_pool3d(x, kernel_size=3, stride=1),
}


def sample(seed=0, rows=60, channels=3, dims=3, extent=4):
    rng = np.random.default_rng(seed)
    return random_cells(rng, rows, dims, extent), rng.standard_normal((rows, channels))


def tensor(on, cells, feats, stride=6, dtype="float64", **options):
    return vl.SparseTensor(on.ints(cells), on.array(feats, dtype), stride, **options)


def by_cell(x):
    return dict(zip(map(tuple, host(x.coords).tolist()), host(x.feats).tolist(), strict=True))


def test_f1_negative_cells_round_down(on):
    x = on.line([-3, -2, -1, 0, 1], [1, 2, 3, 4, 5])
    assert by_x(ops.sum_pool3d(x, **HALVE_X)) == {-2: 1, -1: 5, 0: 9}


@pytest.mark.parametrize("name", OPERATORS)
def test_f4_no_rows(on_torch, name):
    x = tensor(on_torch, np.zeros((0, 4)), np.zeros((0, 3)))
    x.feats.requires_grad_()
    out = OPERATORS[name](x).feats
    out.sum().backward()
    assert out.shape == x.feats.grad.shape == (0, 3)


def test_f8_created_rows_have_one_order(on):
    x = on.line([5, 0, 2, 4])
    results = [ops.conv3d(x, on.taps([1, w]), **HALVE_X) for w in (1, 2)]
    results.append(ops.max_pool3d(x, **HALVE_X))
    assert [xs(result.coords) for result in results] == [[0, 1, 2]] * 3
    batch = tensor(on, [[1, 0, 0, 0], [0, 5, 0, 0], [1, -4, 0, 0], [0, 2, 0, 0]], np.ones((4, 1)))
    coords = ops.avg_pool3d(batch, **HALVE_X).coords
    assert host(coords)[:, :2].tolist() == [[0, 1], [0, 2], [1, -2], [1, 0]]


@pytest.mark.parametrize("dtype", FEATURE_TYPES)
def test_f20_a_maximum_does_not_start_from_zero(on_torch, dtype):
    x = on_torch.line([0, 1, 4], [-3, -1, -5], dtype)
    assert by_x(ops.max_pool3d(x, **HALVE_X)) == {0: -1, 2: -5}
    x.feats.requires_grad_()
    out = ops.max_pool3d(x, **HALVE_X)
    out.feats.sum().backward()
    assert by_x(out) == {0: -1, 2: -5}
    assert flat(x.feats.grad) == [0, 1, 1]


def test_the_lowest_row_takes_the_gradient_of_a_tie(on_torch):
    x = on_torch.line([1, 2, 0], [7, 7, 7])
    x.feats.requires_grad_()
    ops.max_pool3d(x, kernel_size=along_x(3), stride=1).feats.sum().backward()
    assert flat(x.feats.grad) == [3, 0, 0]


def test_half_types_accumulate_in_float32(on):
    x = on.line([0, 1, 2], [60000, 60000, -60000], "float16")
    assert by_x(ops.sum_pool3d(x, kernel_size=along_x(3), stride=1))[1] == 60000
    assert by_x(ops.avg_pool3d(x, **HALVE_X)) == {0: 60000, 1: -60000}


@pytest.mark.parametrize("dims", [2, 3, 4])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("size", "stride"), [(2, 2), (3, 1), (3, 2), (4, 2)])
def test_against_dense_windows(on, dims, mode, size, stride):
    cells, feats = sample(size, 25, dims=dims)
    pool = getattr(ops, f"{mode}_pool{dims}d")
    out = pool(tensor(on, cells, feats), kernel_size=size, stride=stride)
    origin, shape = -(size // 2) * (size % 2), (4 + size,) * dims
    present = scattered(cells, np.ones_like(feats), origin, shape)
    grid = scattered(cells, feats, origin, shape).where(present > 0, torch.nan)
    for axis in range(dims):
        grid = grid.unfold(2 + axis, size, stride)
    windows = grid.flatten(2 + dims).movedim(1, -2).numpy()[*host(out.coords).T]
    expected = {"sum": np.nansum, "avg": np.nanmean, "max": np.nanmax}[mode](windows, axis=-1)
    np.testing.assert_allclose(host(out.feats), expected, atol=1e-12)
    assert out.stride == (6 * stride,) * dims


@pytest.mark.parametrize("stride", [2, 3])
def test_upsampling_a_full_grid_is_dense_interpolation(on, stride):
    cells, feats = sample(rows=54, extent=3)
    fine = ops.trilinear_upsample3d(tensor(on, cells, feats), stride=stride)
    size = (2 * stride + 1,) * 3
    grid = scattered(cells, feats, 0, (3, 3, 3))
    expected = functional.interpolate(grid, size, mode="trilinear", align_corners=True)
    np.testing.assert_allclose(
        host(fine.dense(size, origin=0)), expected.movedim(1, -1), atol=1e-12
    )


def test_upsampling_divides_by_what_is_present(on):
    x = on.line([0, 1, 3], [2, 4, 8], stride=along_x(2))
    expected = {-1: 2, 0: 2, 1: 3, 2: 4, 3: 4, 5: 8, 6: 8, 7: 8}
    assert by_x(ops.trilinear_upsample3d(x, stride=along_x(2))) == expected
    target = on.line([4, 1, 6])
    assert flat(ops.trilinear_upsample3d(x, target, stride=along_x(2)).feats) == [0, 3, 8]
    wide = {"kernel_size": along_x(3), "stride": along_x(2)}
    assert flat(ops.pool_transpose3d(x, target, **wide).feats) == [0, 3, 8]
    assert flat(ops.pool_transpose3d(x, target, mode="sum", **wide).feats) == [0, 6, 8]


@pytest.mark.parametrize("mode", MODES)
def test_padding_rows_and_rows_with_no_edge_get_zeros(on_torch, mode):
    x = on_torch.line([0, 1, 1], [-1, -1, np.nan], active_rows=on_torch.ints([2]))
    x.feats.requires_grad_()
    value = -2 if mode == "sum" else -1
    padded = ops.pool3d(x, mode=mode, capacity=3, **HALVE_X).feats
    assert flat(padded) == [value, 0, 0]
    padded.backward(on_torch.column([2, np.nan, np.nan]))
    assert flat(x.feats.grad) == {"sum": [2, 2, 0], "avg": [1, 1, 0], "max": [2, 0, 0]}[mode]
    onto = ops.pool3d(x, mode=mode, coordinates=on_torch.coords([5, 0]), **HALVE_X)
    assert flat(onto.feats) == [0, value]


@pytest.mark.parametrize("name", OPERATORS)
def test_gradients_to_second_order(on_torch, name):
    x = tensor(on_torch, *sample(rows=8, channels=2, extent=2))
    inputs = [x.feats.requires_grad_()]

    def function(feats):
        return OPERATORS[name](x.replace(feats)).feats

    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    # PyTorch's own gather adds in no fixed order on a GPU.
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("name", OPERATORS)
def test_row_order_and_other_batch_items_change_no_bit(on, name):
    cells, feats = sample()
    whole = by_cell(OPERATORS[name](tensor(on, cells, feats, dtype="float32")))
    parts = {}
    for item in (0, 1):
        rows = np.flatnonzero(cells[:, 0] == item)[::-1]
        parts |= by_cell(OPERATORS[name](tensor(on, cells[rows], feats[rows], dtype="float32")))
    assert parts == whole


@pytest.mark.parametrize("name", OPERATORS)
def test_shifting_by_a_multiple_of_the_stride_commutes(on, name):
    cells, feats = sample()
    shift = np.array([0, -600, 6, -12])
    still, moved = (OPERATORS[name](tensor(on, at, feats)) for at in (cells, cells + shift))
    assert np.array_equal(host(moved.coords), host(still.coords) + shift * 6 // (1, *still.stride))
    assert np.array_equal(host(moved.feats), host(still.feats))


@pytest.mark.parametrize("name", list(OPERATORS)[:-1])
def test_the_gradient_is_the_adjoint(on_torch, name):
    x = tensor(on_torch, *sample())
    x.feats.requires_grad_()
    out = OPERATORS[name](x).feats
    y = torch.randn_like(out)
    (back,) = torch.autograd.grad(out, x.feats, y)
    assert (out * y).sum().item() == pytest.approx((x.feats * back).sum().item())


@pytest.mark.parametrize("transposed", [False, True])
def test_compressed_rows_are_the_matrix_of_sum_pooling(on, transposed):
    sparse = pytest.importorskip("scipy.sparse")
    relation = ops.kernel_relation(tensor(on, *sample()), kernel_size=3, stride=3)
    relation = relation.T if transposed else relation
    indptr, indices, kernel_ids, shape = relation.to_csr()
    assert isinstance(indptr, on.kind)
    rows = np.repeat(np.arange(relation.n_out), np.diff(host(indptr))).tolist()
    assert list(zip(flat(indices), rows, flat(kernel_ids), strict=True)) == edges(relation)
    matrix = sparse.csr_array((np.ones(len(indices)), host(indices), host(indptr)), shape)
    feats = np.random.default_rng(1).standard_normal((relation.n_in, 2))
    pooled = ops.pool_features(relation, on.array(feats, "float64"))
    np.testing.assert_allclose(host(pooled), matrix @ feats, atol=1e-12)


def test_modules_are_their_operators(on_torch):
    x = tensor(on_torch, *sample())
    coarse = ops.sum_pool3d(x)
    pairs = [
        (vt.SumPool3d()(x), coarse),
        (vt.AvgPool3d(3, (2, 1, 3), (0, 1, 0))(x), OPERATORS["avg"](x)),
        (copy.deepcopy(vt.MaxPool3d(3, stride=1))(x), OPERATORS["max"](x)),
        (vt.PoolTranspose3d((3, 2, 1))(x), OPERATORS["transposed"](x)),
        (vt.TrilinearUpsample3d()(coarse, x), ops.trilinear_upsample3d(coarse, x)),
    ]
    for actual, expected in pairs:
        assert by_cell(actual) == by_cell(expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: ops.pool3d(x, mode="mean"), ValueError, "mode.*avg"),
        (lambda x: ops.max_pool2d(x), ValueError, "max_pool2d.*2 spatial"),
        (lambda x: vt.AvgPool4d()(x), ValueError, "AvgPool4d.*4 spatial"),
        (lambda x: ops.sum_pool3d(x.feats), TypeError, "SparseTensor"),
        (lambda x: ops.pool_features(x, x.feats), TypeError, "KernelRelation"),
        (lambda x: ops.pool_features(ops.kernel_relation(x), x.feats[:1]), ValueError, "2 rows"),
        (lambda x: ops.pool_transpose3d(x), ValueError, "stride"),
        (lambda x: ops.trilinear_upsample3d(x, stride=0), ValueError, "stride"),
        (lambda x: ops.trilinear_upsample3d(x, stride=2**31 - 1), ValueError, "stride"),
    ],
)
def test_bad_arguments(on, call, error, message):
    with pytest.raises(error, match=message):
        call(on.line([0, 1]))
