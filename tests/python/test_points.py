"""Between points, voxels and dense grids. Names start with the fault ruled out, if any."""

import numpy as np
import pytest
from targets import by_x, flat, host, random_cells, xs

import voxlace as vl
from voxlace import ops


def test_f23_the_voxel_at_zero_is_no_wider(on):
    points = on.points([-0.25, 0.25, -0.5, 0.5])
    voxels, inverse = ops.voxelize(points, points, 0.5, return_inverse=True)
    assert (xs(voxels.coords), flat(inverse)) == ([-1, 0, 1], [0, 1, 0, 2])
    assert isinstance(inverse, on.kind)


def test_f24_map_coordinates_keep_float64(on):
    voxels = ops.voxelize(on.points([4320978.61, 4320978.74], "float64"), on.column([1, 2]), 0.1)
    assert xs(voxels.coords) == [43209786, 43209787]


def test_f25_points_that_are_not_finite_lie_nowhere(on):
    points, feats = on.points([0.5, np.nan, np.inf]), on.column([1, 2, 4])
    voxels, inverse = ops.voxelize(points, feats, 1, reduction="sum", return_inverse=True)
    assert (by_x(voxels), flat(inverse)) == ({0: 1}, [0, -1, -1])


@pytest.mark.parametrize("reduction", ["sum", "mean", "max"])
def test_voxelize_agrees_with_numpy(on, reduction):
    rng = np.random.default_rng(0)
    points, feats, batch = (
        rng.normal(size=(300, 2)),
        rng.normal(size=(300, 3)),
        rng.integers(3, size=300),
    )
    cells = np.column_stack([batch, np.floor((points - [0.1, -2]) / [0.5, 1])])
    unique, inverse = np.unique(cells, axis=0, return_inverse=True)
    voxels = ops.voxelize(
        on.array(points, "float64"),
        on.array(feats, "float64"),
        (0.5, 1),
        batch_indices=on.array(batch, "int64"),
        origin=(0.1, -2),
        reduction=reduction,
    )
    expected = [
        getattr(np, reduction)(feats[inverse.ravel() == row], 0) for row in range(len(unique))
    ]
    np.testing.assert_array_equal(host(voxels.coords), unique)
    np.testing.assert_allclose(host(voxels.feats), expected, atol=1e-12)


def test_voxelize_within_a_capacity(on):
    points, feats = on.points([2.5, 0.5, 0.25, 9]), on.column([1, 2, 4, 8])
    voxels = ops.voxelize(points, feats, active_rows=on.ints([3]), capacity=4)
    assert (flat(voxels.feats), voxels.count) == ([3, 1, 0, 0], 2)
    with pytest.raises(ValueError, match="capacity"):
        ops.voxelize(points, feats, capacity=2).check()


@pytest.mark.parametrize(
    ("interpolation", "expected"),
    [("containing", [4, 4, 8, 0]), ("nearest", [4, 8, 0, 0]), ("linear", [5, 7, 4, 0])],
)
def test_devoxelize(on, interpolation, expected):
    points, voxels = on.points([0.5, 1.5, 3, np.nan]), on.line([0, 1], [4, 8])
    assert flat(ops.devoxelize(points, voxels, 2, interpolation=interpolation)) == expected


def test_fractions_place_a_point_in_its_voxel(on):
    assert flat(ops.voxel_fractions(on.points([-0.5, 3]), 2)[:, 0]) == [0.75, 0.5]


@pytest.mark.parametrize("dims", [2, 3, 4])
def test_dense_and_back(on, dims):
    rng = np.random.default_rng(dims)
    cells, feats = random_cells(rng, 20, dims, extent=4), rng.integers(1, 9, (20, 3))
    expected = np.zeros((2, *[4] * dims, 3))
    expected[*cells.T] = feats
    dense = vl.SparseTensor(on.ints(cells), on.array(feats)).dense(4)
    np.testing.assert_array_equal(host(dense), expected)
    back = vl.SparseTensor.from_dense(dense, stride=2)
    order = np.lexsort(cells.T[::-1])
    assert host(back.coords).tolist() == cells[order].tolist()
    assert (host(back.feats).tolist(), back.stride) == (feats[order].tolist(), (2,) * dims)


def test_the_dense_grid_can_be_chosen(on):
    x = on.line([-1, 2], [5, 7])
    assert flat(x.dense()) == [5, 0, 0, 7]
    assert flat(x.dense(origin=(-2, 0, 0))) == [0, 5, 0, 0, 7]
    assert flat(x.dense((3, 1, 1), origin=0, batch_size=2)) == [0, 0, 7, 0, 0, 0]
    assert by_x(vl.SparseTensor.from_dense(x.dense(), origin=(-1, 0, 0))) == by_x(x)


@pytest.mark.parametrize("dims", [2, 3, 4])
@pytest.mark.parametrize("interpolation", ["containing", "nearest", "linear"])
def test_devoxelize_matches_a_sum_over_all_voxels(on, dims, interpolation):
    rng = np.random.default_rng(dims)
    cells = random_cells(rng, 4**dims, dims, extent=4, lowest=-2)
    feats, batch = rng.standard_normal((len(cells), 2)), rng.integers(0, 3, 200)
    size, origin = np.array([0.5, 2, 0.25, 1][:dims]), np.array([1, -3, 0.5, 0][:dims])
    u = rng.integers(-20, 16, (200, dims)) / 8  # Many lie on a face or halfway between two.
    offset = u[:, None] - cells[:, 1:]
    weights = {
        "containing": (offset >= 0) & (offset < 1),
        "nearest": (offset >= -0.5) & (offset < 0.5),
        "linear": np.maximum(1 - abs(offset), 0),
    }[interpolation].prod(2) * (batch[:, None] == cells[:, 0])
    out = ops.devoxelize(
        on.array(u * size + origin, "float64"),
        vl.SparseTensor(on.ints(cells), on.array(feats, "float64")),
        size,
        batch_indices=on.ints(batch),
        origin=origin,
        interpolation=interpolation,
    )
    assert host(out) == pytest.approx(weights @ feats)


@pytest.mark.parametrize("stride", [2, (3, 5, 1)])
def test_each_point_reads_its_own_coarse_cell(on, stride):
    rng = np.random.default_rng(0)
    # Half of them lie on the faces of voxels, where another rounding would pick a neighbour.
    positions = np.concatenate([rng.normal(size=(200, 3)), rng.integers(-20, 20, (200, 3)) * 0.1])
    points = on.array(positions)
    x, rows = ops.voxelize(points, points, 0.1, return_inverse=True)
    pooled = ops.sum_pool3d(x, kernel_size=1, stride=stride)
    named = pooled.replace(on.array(host(pooled.coords)[:, 1:]))
    read = ops.devoxelize(points, named, 0.1, stride=1, interpolation="containing")
    assert np.array_equal(host(read), host(x.coords)[host(rows), 1:] // stride)
    with pytest.raises(ValueError, match="stride=1"):
        ops.devoxelize(points, pooled, 0.1)


def test_stride_says_which_cells_have_the_voxel_size(on):
    coarse, points = on.line([0, 1], [8, 16], stride=2), on.points([0.5, 1.5])
    assert flat(ops.devoxelize(points, coarse, 1, stride=1)) == [10, 14]
    assert flat(ops.devoxelize(points, coarse, 2, stride=2)) == [10, 14]


def test_points_made_under_autocast_are_placed_in_float32(on_torch):
    torch = pytest.importorskip("torch")
    given = on_torch.array(np.random.default_rng(0).normal(size=(50, 3)) * 9)

    def results(points):
        x, rows = ops.voxelize(points, given, 0.3, return_inverse=True)
        return [
            rows,
            ops.devoxelize(points, x, 0.3),
            ops.voxel_fractions(points, 0.3),
            ops.voxel_features(points, 0.3, ["offset"])[0].feats,
            ops.build_knn_relation(given, points, k=2).distances,
            ops.build_radius_relation(points, radius=5).distances,
        ]

    with torch.autocast(on_torch.device):
        points = given @ torch.eye(3, device=on_torch.device)
        assert points.dtype != torch.float32
        lowered = results(points)
    assert list(map(flat, lowered)) == list(map(flat, results(points.float())))
