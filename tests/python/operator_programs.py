"""Short programs that use every operator, to be run on NumPy and on another framework."""

from types import SimpleNamespace

import numpy as np
from numpy.testing import assert_allclose
from targets import host, random_cells

import voxlace as vl
from voxlace import ops

ROWS, REAL = 300, 270


def scene(dtype=np.float32):
    rng = np.random.default_rng(0)

    def floats(*shape):
        return rng.normal(size=shape).astype(dtype)

    arrays = {
        "coords": random_cells(rng, ROWS, extent=8, lowest=-3).astype(np.int32),
        "other": random_cells(rng, 200, extent=8, lowest=-3).astype(np.int32),
        "points": 2 * floats(400, 3),
        "feats": floats(ROWS, 4),
        "w27": floats(27, 4, 8),
        "w8": floats(8, 4, 4),
        "bias": floats(8),
        "chosen": np.array([7, 2, 100], np.int32),
        "count": np.array([REAL], np.int32),
    }
    arrays["coords"][REAL:] = arrays["coords"][0]
    arrays["feats"][REAL:] = np.nan
    return arrays


def with_tensors(arrays):
    a = SimpleNamespace(**arrays)
    a.x = vl.SparseTensor(a.coords, a.feats, 2, active_rows=a.count)
    a.y = vl.SparseTensor(a.other, a.feats[:200] + 1, 2)
    return a


def down_and_up(a):
    coarse = ops.conv3d(a.x, a.w8, kernel_size=2, stride=2, capacity=260)
    return ops.conv_transpose3d(ops.relu(coarse), a.w8, coordinates=a.x) + a.x


def on_relation(a):
    relation = ops.build_kernel_relation(a.other, kernel_size=2, stride=2, capacity=200)
    coarse = ops.convolve(relation, a.y.feats, a.w8)
    fine = ops.convolve(relation.T, coarse, a.w8)
    return fine, ops.convolve_weight_grad(relation, fine, coarse), relation.out_coords


def by_key(a):
    coarse = ops.max_pool3d(a.x, capacity=260)
    relation = ops.target_kernel_relation(a.x, coarse.coord_key, kernel_size=2, stride=2)
    inverse = a.x.coord_manager.inverse_map(a.x.coord_key, a.x.coord_key)
    return ops.pool_features(relation, a.x.feats), inverse


def neighbours(relation, feats):
    gathered = ops.gather_neighbor_features(feats, relation)
    return [*relation.edges, relation.distances, relation.row_offsets, gathered]


def occupancy(a):
    parents = ops.occupancy_downsample(a.other, capacity=200)
    children = ops.occupancy_expand(
        parents.coords, parents.occupancy, parents.active_rows, capacity=256
    )
    return parents, parents.occupancy, children, children.parent_rows, children.child_indices


PROGRAMS = {
    "convolutions": lambda a: [
        ops.subm_conv3d(a.x, a.w27, a.bias),
        ops.subm_conv3d(a.x, a.w27[:2, :2], offsets=[(0, 0, 1), (1, 0, -2)], groups=2),
        ops.subm_conv3d(a.x, a.w27[:, :1], dilation=2, groups=4),
        ops.conv3d(a.x, a.w27, stride=2, padding=-1),
        ops.conv3d(a.x, a.w27, stride=2, support="reached", bounds=(-1, (2, 2, 1))),
        ops.conv3d(a.x, a.w27, coordinates=a.other),
        ops.generative_conv_transpose3d(a.x, a.w8),
        ops.normalized_subm_conv3d(a.x, a.w27, a.bias),
    ],
    "relations": lambda a: [down_and_up(a), on_relation(a), by_key(a)],
    "pooling": lambda a: [
        *(ops.pool3d(a.x, mode=mode, kernel_size=3) for mode in ("sum", "avg", "max")),
        ops.trilinear_upsample3d(a.x),
        ops.broadcast(a.x, ops.global_max_pool(a.x, batch_size=2), mode="mul"),
    ],
    "features": lambda a: [
        *(step(a.x) for step in (ops.relu, ops.leaky_relu, ops.sigmoid, ops.silu, ops.tanh)),
        *(ops.gelu(a.x, approximate=how) for how in ("none", "tanh", "fast")),
        ops.softplus(a.x, beta=2, threshold=1),
        ops.linear(a.x, a.w27[0].T, a.bias),
        *(norm(a.x, weight=a.bias[:4]) for norm in (ops.batch_norm, ops.layer_norm, ops.rms_norm)),
        ops.group_norm(a.x, 2, bias=a.bias[:4], batch_size=2),
        ops.batch_norm(a.x, mean=a.bias[:4], bias=a.bias[4:]),
    ],
    "joins": lambda a: [
        a.x + a.y,
        a.x * a.y,
        ops.sparse_maximum(a.x, a.y, join="left", rhs_fill=-np.inf),
        ops.cat([a.x, a.y, a.x], join="right", fill=2),
        ops.reindex_sparse(a.y, a.x),
    ],
    "selections": lambda a: [
        ops.prune(a.x, a.feats[:, 0] > 0),
        ops.prune(a.x, a.chosen),
        ops.crop(a.x, min_coord=-1, max_coord=(2, 3, 4), capacity=200),
        a.x.dense(4, origin=-1, batch_size=2),
        vl.SparseTensor(a.other // 2, a.y.feats, reduce="mean"),
        ops.sparse_collate([a.other[:5, 1:], a.other[5:9, 1:]], [a.feats[:5], a.feats[5:9]]),
    ],
    "points": lambda a: [
        ops.voxelize(a.points, a.points, 0.7, reduction="max", return_inverse=True),
        ops.voxelize(a.points, a.points, (1, 2, 3), origin=0.5, active_rows=a.count, capacity=256),
        *(
            ops.devoxelize(a.points, a.x, stride=1, interpolation=how)
            for how in ("linear", "nearest")
        ),
        ops.voxel_fractions(a.points, 0.3),
        ops.farthest_points(a.points, 5),
    ],
    "neighbours": lambda a: [
        neighbours(ops.knn_relation(a.x, a.y, k=3), a.x),
        neighbours(ops.radius_relation(a.y, radius=1.5, capacity=2000), a.y),
        neighbours(ops.build_radius_relation(a.points, radius=np.inf, max_neighbors=2), a.points),
    ],
    "sets": lambda a: [
        ops.union_coords(a.coords, a.other, lhs_active_rows=a.count),
        ops.intersection_coords(a.coords, a.other),
        ops.downsample_coords(a.other, (2, 1, 4)),
        ops.contains_coords(a.other, a.coords),
        ops.morton_order(a.coords, active_rows=a.count),
        occupancy(a),
    ],
}


def real_parts(result):
    """Arrays that do not depend on the capacity."""
    if isinstance(result, list | tuple):
        return [array for part in result for array in real_parts(part)]
    if isinstance(result, vl.SparseTensor):
        assert not host(result.feats)[result.count :].any()
        return [host(x)[: result.count] for x in (result.coords, result.feats)] + [result.stride]
    if isinstance(result, vl.CoordinateSet):
        return [host(result.coords)[: result.count]]
    return [host(result)]


def assert_alike(got, expected, tolerance=2e-5):
    for mine, theirs in zip(real_parts(got), real_parts(expected), strict=True):
        assert_allclose(mine, theirs, rtol=tolerance, atol=tolerance * np.abs(theirs).max())
