"""Nearest-neighbour and radius relations, and gathering through them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from targets import along_x, flat, host, random_cells

import voxlace as vl
from voxlace.ops import (
    build_knn_relation,
    build_radius_relation,
    gather_neighbor_features,
    knn_relation,
    radius_relation,
)


def listed(relation):
    """(query row, squared distance, source row) for each edge."""
    edges = relation.edges
    arrays = edges.query_rows, relation.distances, edges.source_rows
    return list(zip(*map(flat, arrays), strict=True))


def all_pairs(sources, queries, radius=np.inf, most=None):
    """The same, from rows that start with their batch index, in Python's own arithmetic."""
    edges = []
    for row, query in enumerate(queries.tolist()):
        found = sorted(
            (row, sum((a - b) ** 2 for a, b in zip(query, source, strict=True)), source_row)
            for source_row, source in enumerate(sources.tolist())
            if source[0] == query[0]
        )
        edges += [edge for edge in found if edge[1] <= radius**2][:most]
    return [(query, float(distance), source) for query, distance, source in edges]


def test_f4_no_rows_give_no_edges(on_torch):
    feats = on_torch.array(np.zeros((0, 3))).requires_grad_()
    x = vl.SparseTensor(on_torch.coords([]), feats)
    for relation in knn_relation(x, k=4), radius_relation(x, on_torch.line([1]), radius=2):
        assert listed(relation) == []
        gathered = gather_neighbor_features(x, relation)
        assert gathered.shape == torch.autograd.grad(gathered.sum(), feats)[0].shape == (0, 3)


def test_f26_a_batch_item_with_few_sources_or_none(on):
    sources = on.ints([[0, 0, 0, 0], [0, 3, 0, 0], [2, 1, 0, 0]])
    queries = on.ints([[0, 1, 0, 0], [1, 1, 0, 0], [3, 1, 0, 0]])
    relation = build_knn_relation(sources, queries, k=3)
    assert listed(relation) == [(0, 1, 0), (0, 4, 1)]
    assert flat(relation.edges.neighbor_ids) == [0, 1]
    assert flat(relation.row_offsets) == [0, 2, 2, 2]
    assert isinstance(relation.distances, on.kind)


def test_f27_a_cap_keeps_the_nearest_and_ties_go_to_the_lower_row(on):
    source, query = on.line([3, -2, 2, 0, 1]), on.line([0])
    expected = [(0, 0, 3), (0, 1, 4), (0, 4, 1), (0, 4, 2)]
    assert listed(radius_relation(source, query, radius=2)) == expected
    assert listed(radius_relation(source, query, radius=2, max_neighbors=3)) == expected[:3]
    assert listed(knn_relation(source, query, k=3)) == expected[:3]


def test_f28_rounding_moves_no_cell_across_the_radius(on):
    cells = on.ints([[0, 10**8, 0, 0], [0, 10**8 + 3, 4, 0], [0, 10**8 + 4, 4, 0]])
    assert listed(build_radius_relation(cells, cells[:1], radius=5)) == [(0, 0, 0), (0, 25, 1)]


@pytest.mark.parametrize("dims", [2, 3, 4])
def test_cells_anywhere_in_int32_match_all_pairs(on, dims):
    rng = np.random.default_rng(dims)
    cells = random_cells(rng, 100, dims, extent=8, lowest=-4)
    cells[::5, 1:] += rng.choice([4 - 2**31, 0, 2**31 - 4], (20, dims))
    sources, queries = cells[:70], cells[rng.integers(100, size=40)]
    arrays = on.ints(sources), on.array(queries, "int64")
    for k in 1, 6, 10**12:
        assert listed(build_knn_relation(*arrays, k=k)) == all_pairs(sources, queries, most=k)
    for radius in 0, 2.5, 2**31, np.inf:
        found = build_radius_relation(*arrays, radius=radius)
        assert listed(found) == all_pairs(sources, queries, radius)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_points_match_all_pairs(on, dtype):
    # Quarters, whose squares add up exactly in either type.
    rows = np.random.default_rng(0).integers(-6, 6, (90, 4)) / 4
    rows[:, 0] = rows[:, 0] > 0
    points, batches = on.array(rows, dtype)[:, 1:], on.ints(rows[:, 0])
    nearest = build_knn_relation(points, k=5, source_batch_indices=batches)
    assert listed(nearest) == all_pairs(rows, rows, most=5)
    assert host(nearest.distances).dtype == dtype
    within = build_radius_relation(
        points, points[:9], radius=1, source_batch_indices=batches, query_batch_indices=batches[:9]
    )
    assert listed(within) == all_pairs(rows, rows[:9], radius=1)


def test_a_point_that_is_not_finite_is_in_no_edge(on):
    relation = build_knn_relation(on.points([0, np.nan, 2, np.inf]), k=3)
    assert listed(relation) == [(0, 0, 0), (0, 4, 2), (2, 0, 2), (2, 4, 0)]


def test_a_radius_is_squared_in_the_precision_of_the_points(on):
    assert build_radius_relation(on.points([0, 0.1]), radius=0.1).count == 4


def test_row_order_matters_only_to_ties(on):
    rng = np.random.default_rng(1)
    points, order = rng.random((200, 3)), rng.permutation(200)
    before = listed(build_knn_relation(on.array(points, "float64"), k=7))
    after = listed(build_knn_relation(on.array(points[order], "float64"), k=7))
    assert sorted((order[q], distance, order[s]) for q, distance, s in after) == before


@pytest.mark.parametrize("shift", [3, -(2**31), 2**31 - 6])
def test_a_shift_changes_nothing(on, shift):
    cells = random_cells(np.random.default_rng(2), 150)
    moved = cells + np.array([0, shift, 0, shift])
    assert listed(build_knn_relation(on.ints(moved), k=9)) == all_pairs(cells, cells, most=9)


def test_batch_items_do_not_mix(on):
    cells = random_cells(np.random.default_rng(3), 200, batches=3)
    together = listed(build_radius_relation(on.ints(cells), radius=2, max_neighbors=4))
    apart = []
    for item in range(3):
        (rows,) = np.nonzero(cells[:, 0] == item)
        alone = build_radius_relation(on.ints(cells[rows]), radius=2, max_neighbors=4)
        apart += [(rows[q], distance, rows[s]) for q, distance, s in listed(alone)]
    assert sorted(apart) == together


def test_rows_past_the_active_ones_affect_nothing(on):
    cells = on.ints([[0, 0, 0], [0, 2, 0], [0, 1, 0], [-5, 0, 0]])
    two = on.ints([2])
    expected = [(0, 0, 0), (0, 4, 1), (1, 0, 1), (1, 4, 0)]
    assert listed(build_knn_relation(cells, k=3, source_active_rows=two)) == expected
    x = vl.SparseTensor(cells, on.column([1, 2, 3, 4]), active_rows=two)
    assert listed(knn_relation(x, k=3)) == expected
    first = build_knn_relation(
        cells, cells, k=3, source_active_rows=two, query_active_rows=on.ints([1])
    )
    assert listed(first) == expected[:2]


def test_a_capacity_pads_and_defers_errors(on):
    x = on.line([0, 1, 5], [1, 2, 4])
    padded = radius_relation(x, radius=1, capacity=7)
    assert flat(padded.edges.query_rows) == [0, 0, 1, 1, 2, -1, -1]
    assert flat(padded.active_edges) == [padded.count] == [5]
    assert flat(gather_neighbor_features(x, padded)) == [1, 2, 2, 1, 4, 0, 0]
    with pytest.raises(ValueError, match="5 edges, but capacity is 4"):
        radius_relation(x, radius=1, capacity=4).check()
    bad = on.ints([[0, 0, 0, 0], [-1, 0, 0, 0]])
    with pytest.raises(ValueError, match="query row 1 has a negative batch index"):
        build_knn_relation(x.coords, bad, k=1, capacity=2).check()


def test_a_search_with_a_capacity_replays_as_a_graph(on_cuda):
    points = on_cuda.points([0, 1, 5])
    build_knn_relation(points, k=2, capacity=6).check()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        rows = build_knn_relation(points, k=2, capacity=6).edges.source_rows
    points.copy_(on_cuda.points([0, 5, 1]))
    graph.replay()
    assert flat(rows) == [0, 2, 1, 2, 2, 0]


def test_the_manager_caches_each_search(on):
    x = on.line([0, 1, 5])
    manager, relation = x.coord_manager, knn_relation(x, k=2)
    assert knn_relation(x, x.replace(x.feats), k=2) is relation
    assert radius_relation(x, radius=1) is radius_relation(x, radius=1.0)
    assert knn_relation(x, k=1).count == 3
    assert knn_relation(x, on.line([7]), k=2).count == 2
    assert manager.cache_info()[:2] == (2, 4)
    assert manager.cache_info().bytes > 0
    manager.clear()
    assert manager.cache_info().bytes == 0
    assert knn_relation(x, k=2) is not relation


def test_distances_have_the_points_derivatives(on_torch):
    source, query = (
        on_torch.array(
            np.random.default_rng(rows).normal(size=(rows, 3)), "float64"
        ).requires_grad_()
        for rows in (6, 4)
    )

    def distances(source, query):
        nearest = build_knn_relation(source, query, k=2, capacity=9)
        return torch.cat([nearest.distances, build_radius_relation(source, radius=2).distances])

    assert flat(distances(source, query)) == flat(distances(source.detach(), query.detach()))
    assert torch.autograd.gradcheck(distances, (source, query), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(distances, (source, query))


@pytest.mark.parametrize(("dtype", "capacity"), [("float64", None), ("int32", 1000)])
def test_a_search_stops_counting_at_the_limit(device, dtype, capacity):
    """Counting all 10¹² pairs would take many minutes."""
    cells = np.indices((1, 100, 100, 100)).reshape(4, -1).T.astype(dtype)
    points = torch.tensor(cells if dtype == "int32" else cells[:, 1:], device=device)
    with pytest.raises(ValueError, match="kMaxRows"):
        build_radius_relation(points, radius=1000, capacity=capacity).check()


def test_the_gradient_of_gathering_is_its_adjoint(on_torch):
    rng = np.random.default_rng(4)
    cells = on_torch.ints(random_cells(rng, 20))
    relation = build_radius_relation(cells, radius=3, capacity=200)
    feats = on_torch.array(rng.normal(size=(20, 2)), "float64").requires_grad_()
    weights = on_torch.array(rng.normal(size=(200, 2)), "float64")
    product = (gather_neighbor_features(feats, relation) * weights).sum()
    (transposed,) = torch.autograd.grad(product, feats)
    assert (feats * transposed).sum().item() == pytest.approx(product.item(), rel=1e-12)

    x = vl.SparseTensor(cells, feats)
    nearest = knn_relation(x, k=3)
    assert torch.autograd.gradcheck(
        lambda values: gather_neighbor_features(x.replace(values), nearest), feats
    )


def test_bad_arguments_are_named(on):
    x, points = on.line([0, 1]), on.points([0, 1])
    knn, other = build_knn_relation, knn_relation(on.line([0]), k=1)
    for call, message in [
        (lambda: knn_relation(x, k=0), "k must be at least 1"),
        (lambda: radius_relation(x, radius=-1), "radius must be 0 or more"),
        (lambda: radius_relation(x, radius=np.nan), "radius must be 0 or more"),
        (lambda: radius_relation(x, radius=1, max_neighbors=0), "max_neighbors must be at least"),
        (lambda: knn_relation(x, k=1, capacity=-1), "capacity must not be negative"),
        (lambda: knn_relation(x, on.line([0], stride=along_x(2)), k=1), "one stride"),
        (lambda: knn(points, points[:, :2], k=1), "3 spatial axes, but query has 2"),
        (lambda: knn(points[:, :1], k=1), r"source must have shape \(N, D\)"),
        (lambda: knn(on.array([[0, 2**31, 0]], "int64"), k=1), "source row 0 .* not fit int32"),
        (lambda: knn(x.coords, k=1, source_batch_indices=on.ints([0, 0])), "first column"),
        (lambda: knn(points, k=1, source_active_rows=on.ints([3])), "active_rows must be"),
        (lambda: knn(points, k=1, query_active_rows=on.ints([1])), "need a query"),
        (lambda: gather_neighbor_features(x, other), r"must have shape \(1, channels\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    for call, message in [
        (lambda: knn_relation(x, k=1.5), "needs an integer"),
        (lambda: radius_relation(x, radius=[1]), "needs a number"),
        (lambda: knn_relation(points, k=1), "needs a SparseTensor"),
        (lambda: knn(points, x.coords, k=1), "float32 and int32"),
        (lambda: knn(on.points([0], "float16"), k=1), "float32 or float64"),
        (lambda: gather_neighbor_features(x, None), "needs a NeighborRelation"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()


def test_the_example_finds_that_roads_face_up(tmp_path):
    script = Path(__file__).parents[2] / "examples/normals.py"
    subprocess.run([sys.executable, script, "-o", tmp_path / "normals.ply"], check=True)
    fields = vl.io.read_points(tmp_path / "normals.ply").fields
    road = vl.simulation.simulate_scan().surfaces == vl.simulation.Surface.ROAD
    assert np.median(fields["nz"][road]) > 0.95
