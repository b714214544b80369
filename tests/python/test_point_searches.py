"""The pointops and torch_cluster drop-ins against a table of all distances."""

import pytest
import torch
from torch.testing import assert_close

from voxlace.compat import NotProvidedError, pointops, torch_cluster


def cloud(counts, device, axes=3):
    """Points on a lattice, so that distances are exact and some tie, with batch and offsets."""
    counts = torch.tensor(counts)
    points = torch.randint(16, (int(counts.sum()), axes)) / 8
    return [x.to(device) for x in (points, torch.repeat_interleave(counts), counts.cumsum(0).int())]


def squared_distances(x, batch_x, y, batch_y):
    table = (y[:, None] - x).square().sum(2)
    return table.masked_fill(batch_y[:, None] != batch_x, torch.inf)


@pytest.mark.parametrize("counts", [[30, 20, 25], [30, 2, 0]])
def test_pointops_queries_groups_and_interpolates(device, counts):
    torch.manual_seed(0)
    (x, batch_x, ends_x), (y, batch_y, ends_y) = cloud(counts, device), cloud([9, 4, 3], device)
    squares, nearest = (
        z[:, :4] for z in squared_distances(x, batch_x, y, batch_y).sort(stable=True)
    )
    is_missing = squares.isinf()
    nearest, lengths = nearest.masked_fill(is_missing, -1), squares.nan_to_num(posinf=1e10).sqrt()
    assert_close(pointops.knn_query(4, x, ends_x, y, ends_y), (nearest.int(), lengths))

    feats = torch.randn(len(x), 5, device=device, requires_grad=True)
    grouped, _ = pointops.knn_query_and_group(feats, x, ends_x, y, ends_y, nsample=4, with_xyz=True)
    by_hand = torch.cat([x[nearest] - y[:, None], feats[nearest]], 2) * ~is_missing[..., None]
    weights = torch.nn.functional.normalize(1 / (lengths + 1e-8), p=1)[..., None]
    blended = pointops.interpolation(x, y, feats, ends_x, ends_y, 4)
    for found, wanted in ((grouped, by_hand), (blended, (feats[nearest] * weights).sum(1))):
        assert_close(found, wanted)
        grad = torch.randn_like(found)
        assert_close(*(torch.autograd.grad(z, feats, grad) for z in (found, wanted)))


def test_pointops_offsets(device):
    x, batch, ends = cloud([3, 0, 2], device)
    assert_close((pointops.offset2batch(ends), pointops.batch2offset(batch)), (batch, ends))
    idx, distances = pointops.knn_query(1, x, ends)
    assert x[idx[:, 0]].equal(x) and not distances.any()


@pytest.mark.parametrize("axes", [1, 2, 3, 4])
def test_torch_cluster_finds_the_nearest_and_the_lowest_rows_in_a_ball(device, axes):
    torch.manual_seed(axes)
    (x, batch_x, _), (y, batch_y, _) = (
        cloud([60, 2, 0], device, axes),
        cloud([9, 4, 3], device, axes),
    )
    table = squared_distances(x, batch_x, y, batch_y).tolist()
    nearest, in_ball = [], []
    for query, row in enumerate(table):
        ranked = sorted((square, source) for source, square in enumerate(row) if square < torch.inf)
        nearest += [[query, source] for _, source in ranked[:4]]
        in_ball += [[query, source] for source, square in enumerate(row) if square < 1][:5]
    assert torch_cluster.knn(x, y, 4, batch_x, batch_y).T.tolist() == nearest
    assert torch_cluster.radius(x, y, 1.0, batch_x, batch_y, 5).T.tolist() == in_ball


def test_torch_cluster_graphs_and_grid(device):
    x = torch.tensor([0.0, 1, 3, 7], device=device)
    assert torch_cluster.knn_graph(x, 1).tolist() == [[1, 0, 1, 2], [0, 1, 2, 3]]
    edges = torch_cluster.radius_graph(x, 3.0, max_num_neighbors=1, flow="target_to_source")
    assert edges.tolist() == [[0, 1, 2], [1, 0, 1]]
    assert torch_cluster.radius_graph(x, 0.5, loop=True).tolist() == [[0, 1, 2, 3]] * 2
    assert (
        torch_cluster.knn(x[:0], x, 2).shape == torch_cluster.radius(x, x + 20, 1).shape == (2, 0)
    )
    points = x.new_tensor([[0, 0], [11, 9], [2, 8], [6, 1]])
    assert torch_cluster.grid_cluster(points, x.new_tensor([5, 5])).tolist() == [0, 5, 3, 1]


def test_bad_and_unsupported_arguments_are_named(device):
    x, batch, ends = cloud([3, 2], device)
    for message, misuse in [
        ("offset.*end at 5", lambda: pointops.knn_query(2, x, ends + 1)),
        ("offset.*ascend", lambda: pointops.knn_query(2, x, ends.new_tensor([6, 5]))),
        ("new_offset.*1 items", lambda: pointops.knn_query(2, x, ends, x, ends[1:])),
        ("offset.*meta", lambda: pointops.knn_query(2, x, ends.to("meta"))),
        ("idx.*from 3 to 5", lambda: pointops.grouping(ends[None], x, x)),
        ("feat.*shape", lambda: pointops.interpolation(x, x, x[1:], ends, ends)),
        ("batch_x.*from -1", lambda: torch_cluster.knn(x, x, 2, batch - 1, batch)),
        ("batch_y.*to 1", lambda: torch_cluster.knn(x, x, 2, None, batch)),
        ("D up to 4", lambda: torch_cluster.knn_graph(x.repeat(1, 2), 2)),
        ("cosine", lambda: torch_cluster.knn(x, x, 2, cosine=True)),
        ("flow", lambda: torch_cluster.knn_graph(x, 2, flow="up")),
        ("nearest is not provided", lambda: torch_cluster.nearest(x, x)),
        ("ball_query is not", lambda: pointops.ball_query),
        ("ratio", lambda: torch_cluster.fps(x, ratio=1.5)),
    ]:
        errors = ValueError, IndexError, NotImplementedError, NotProvidedError
        with pytest.raises(errors, match=message):
            misuse()


def test_sampling_takes_each_items_own_count(device):
    along = torch.tensor([0.0, 1, 10, 9, 5, 3, 4, 8], device=device)
    xyz, offset = along[:, None] * along.new_ones(3), torch.tensor([5, 8], device=device)
    sample = pointops.farthest_point_sampling
    assert sample(xyz, offset, offset.new_tensor([3, 4])).tolist() == [0, 2, 4, 5]
    with pytest.raises(ValueError, match="more points than it has"):
        sample(xyz, offset, offset.new_tensor([1, 5]))
    with pytest.raises(ValueError, match="rise from 0"):
        sample(xyz, offset, offset.new_tensor([3, 2]))

    batch = pointops.offset2batch(offset)
    assert torch_cluster.fps(along, batch, random_start=False).tolist() == [0, 2, 4, 5, 7]
    assert torch_cluster.fps(xyz, ratio=0.2, random_start=False, ptr=[0, 5, 8]).tolist() == [0, 5]
    torch.manual_seed(0)
    pairs = {tuple(torch_cluster.fps(along[5:]).tolist()) for _ in range(30)}
    assert pairs == {(0, 2), (1, 2), (2, 0)}
