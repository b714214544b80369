"""Operators on coordinates alone: sets, relations and the search for neighbours."""

from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from bench.operators import baselines
from bench.operators.baselines import Table, cells_of, halved, keys_of
from bench.operators.case import MODEL, Call, Case, Untimed
from bench.operators.inputs import NEIGHBORS
from voxlace import SparseTensor, get_num_threads, ops

RADIUS = 2.0
SAMPLED_SHARE = 256
HALVING: dict[str, Any] = {"kernel_size": 2, "stride": 2}


def looked_up(coords: Tensor, shifted: Tensor) -> Tensor:
    rows, found = Table(coords).find(keys_of(shifted))
    return rows.where(found, -1)


def intersection(coords: Tensor, shifted: Tensor) -> Tensor:
    keys = keys_of(coords)
    return cells_of(torch.unique(keys[torch.isin(keys, keys_of(shifted))]))


def morton_order(coords: Tensor) -> Any:
    bits = coords[:, 1:].long()
    for shift, mask in (16, 0xFF0000FF), (8, 0xF00F00F00F), (4, 0xC30C30C30C3), (2, 0x249249249249):
        bits = (bits | bits << shift) & mask
    x, y, z = bits.T
    return (coords[:, 0].long() << 48 | z << 2 | y << 1 | x).argsort(stable=True)


def occupancies(coords: Tensor) -> tuple[Tensor, Tensor]:
    keys, index = torch.unique(keys_of(halved(coords)), return_inverse=True)
    _, x, y, z = (coords & 1).T
    return cells_of(keys), coords.new_zeros(len(keys)).index_add_(0, index, 1 << x + 2 * y + 4 * z)


def expanded(parents: Tensor, occupancy: Tensor) -> Untimed:
    bits = torch.arange(8, device=parents.device)
    rows, child = (occupancy[:, None] >> bits & 1).nonzero().T
    steps = torch.stack([0 * bits, bits & 1, bits >> 1 & 1, bits >> 2], 1)
    cells = parents[rows] * parents.new_tensor([1, 2, 2, 2]) + steps[child]
    return Untimed(baselines.ascending, cells, rows, child)


def tree_of(coords: Any) -> Any:
    """Batch items lie far apart. Midpoint splits are the quicker to build and search."""
    return KDTree(coords * [1e6, 1, 1, 1], balanced_tree=False, compact_nodes=False)


def nearest(coords: Any) -> Untimed:
    tree = tree_of(coords)
    distances, _ = tree.query(tree.data, NEIGHBORS, workers=get_num_threads())
    return Untimed(np.square, distances.ravel())


def farthest(points: Tensor) -> Tensor:
    rows = torch.zeros(len(points) // SAMPLED_SHARE, dtype=torch.int64, device=points.device)
    distances = torch.full_like(points[:, 0], torch.inf)
    for i in range(len(rows) - 1):
        distances = distances.minimum((points - points[rows[i : i + 1]]).square().sum(1))
        rows[i + 1] = distances.argmax()
    return rows


def within_radius(coords: Any) -> Untimed:
    """Each pair once, in no order and with no distance: less than voxlace gives."""
    return Untimed(distances_of, coords, tree_of(coords).query_pairs(RADIUS, output_type="ndarray"))


def distances_of(coords: Any, pairs: Any) -> Any:
    every = np.arange(len(coords))
    queries, sources = np.concatenate([pairs, pairs[:, ::-1], np.stack([every, every], 1)]).T
    squares = np.square(coords[queries] - coords[sources], dtype=float).sum(1)
    return squares[np.lexsort((squares, queries))]


def on_tensor(builder: Call) -> Call:
    """A new tensor, whose manager has nothing cached."""
    return lambda coords, feats, capacity: builder(SparseTensor(coords, feats), capacity=capacity)


def on_coarse(builder: Call) -> Call:
    return lambda parents, parent_feats: builder(SparseTensor(parents, parent_feats, 2))


# A model file keeps relations to itself, and has no operator on plain coordinates.
ON_COORDS: dict[str, tuple[Call, Call]] = {
    "ops.union_coords": (
        lambda coords, shifted, capacity: ops.union_coords(coords, shifted, capacity=capacity),
        lambda coords, shifted: cells_of(torch.unique(keys_of(torch.cat([coords, shifted])))),
    ),
    "ops.intersection_coords": (
        lambda coords, shifted, capacity: ops.intersection_coords(
            coords, shifted, capacity=capacity
        ),
        intersection,
    ),
    "ops.downsample_coords": (
        lambda coords, capacity: ops.downsample_coords(coords, capacity=capacity),
        lambda coords: cells_of(torch.unique(keys_of(halved(coords)))),
    ),
    "ops.lookup_coords": (lambda coords, shifted: ops.lookup_coords(coords, shifted), looked_up),
    "ops.contains_coords": (
        lambda coords, shifted: ops.contains_coords(coords, shifted),
        lambda coords, shifted: Table(coords).find(keys_of(shifted))[1],
    ),
    "ops.morton_order": (lambda coords: ops.morton_order(coords), morton_order),
    "ops.occupancy_downsample": (
        lambda coords, capacity: ops.occupancy_downsample(coords, capacity=capacity),
        occupancies,
    ),
    "ops.occupancy_expand": (
        lambda parents, occupancy, capacity: ops.occupancy_expand(
            parents, occupancy, capacity=capacity
        ),
        expanded,
    ),
    "ops.build_submanifold_kernel_relation": (
        lambda coords: ops.build_submanifold_kernel_relation(coords),
        baselines.submanifold,
    ),
    "ops.submanifold_kernel_relation": (
        lambda coords, feats: ops.submanifold_kernel_relation(SparseTensor(coords, feats)),
        baselines.submanifold,
    ),
    "ops.build_kernel_relation": (
        lambda coords, capacity: ops.build_kernel_relation(coords, **HALVING, capacity=capacity),
        baselines.strided,
    ),
    "ops.kernel_relation": (on_tensor(partial(ops.kernel_relation, **HALVING)), baselines.strided),
    "ops.build_target_kernel_relation": (
        lambda coords, parents: ops.build_target_kernel_relation(coords, parents, **HALVING),
        baselines.onto,
    ),
    "ops.target_kernel_relation": (
        lambda coords, feats, parents: ops.target_kernel_relation(
            SparseTensor(coords, feats), parents, **HALVING
        ),
        baselines.onto,
    ),
    "ops.build_transposed_kernel_relation": (
        lambda parents: ops.build_transposed_kernel_relation(parents),
        baselines.generative,
    ),
    "ops.transposed_kernel_relation": (
        on_coarse(ops.transposed_kernel_relation),
        baselines.generative,
    ),
    "ops.build_generative_relation": (
        lambda parents: ops.build_generative_relation(parents),
        baselines.generative,
    ),
    "ops.generative_kernel_relation": (
        on_coarse(ops.generative_kernel_relation),
        baselines.generative,
    ),
}
SEARCHES: dict[str, tuple[Call, Call]] = {
    "ops.build_knn_relation": (lambda coords: ops.build_knn_relation(coords, k=NEIGHBORS), nearest),
    "ops.knn_relation": (on_tensor(partial(ops.knn_relation, k=NEIGHBORS)), nearest),
    "ops.build_radius_relation": (
        lambda coords, capacity: ops.build_radius_relation(
            coords, radius=RADIUS, capacity=capacity
        ),
        within_radius,
    ),
    "ops.radius_relation": (on_tensor(partial(ops.radius_relation, radius=RADIUS)), within_radius),
}
CASES = {
    **{name: Case(ours, theirs, without=MODEL) for name, (ours, theirs) in ON_COORDS.items()},
    **{name: Case(ours, numpy=theirs, without=MODEL) for name, (ours, theirs) in SEARCHES.items()},
    "ops.farthest_points": Case(
        lambda points: ops.farthest_points(points, len(points) // SAMPLED_SHARE),
        farthest,
        without=MODEL,
    ),
}
