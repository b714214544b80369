"""Farthest-point sampling."""

import numpy as np
import pytest
import torch
from targets import host

from voxlace.ops import farthest_points


def by_loop(points, count):
    left = np.where(np.isfinite(points).all(1), np.inf, -1)
    rows = []
    while len(rows) < count and left.max(initial=-1) >= 0:
        rows.append(int(left.argmax()))
        left = np.fmin(left, ((points - points[rows[-1]]) ** 2).sum(1))
        left[rows[-1]] = -1
    return rows + [-1] * (count - len(rows))


@pytest.mark.parametrize("rows", [0, 1, 40, 3000])
@pytest.mark.parametrize("dims", [2, 3, 4])
def test_it_equals_a_plain_loop(on, rows, dims):
    points = np.random.default_rng(rows).integers(-20, 20, (rows, dims)) / 4
    points[5:7, 1] = np.nan
    got = host(farthest_points(on.array(points, "float32"), 50))
    assert got.dtype == np.int32
    assert got.tolist() == by_loop(points, 50)


def test_each_item_is_sampled_by_itself(on):
    rng = np.random.default_rng(0)
    points, batch = rng.integers(99, size=(500, 3)), rng.choice([0, 1, 3], 500, p=[0.9, 0.02, 0.08])
    got = farthest_points(
        on.array(points, "float32"), 20, batch_indices=on.ints(batch), batch_size=5
    )
    for item, rows in enumerate(host(got).tolist()):
        own = [*np.flatnonzero(batch == item), -1]
        assert rows == [own[row] for row in by_loop(points[batch == item], 20)]


@pytest.mark.parametrize("item", [-1, 2])
def test_a_batch_index_out_of_range_is_refused(device, item):
    points, batch = torch.zeros(3, 3, device=device), torch.tensor([0, item, 1], device=device)
    with pytest.raises(ValueError, match="from 0 to before batch_size, 2"):
        farthest_points(points, 1, batch_indices=batch, batch_size=2)


def test_bad_arguments_are_named():
    points = np.zeros((3, 3))
    with pytest.raises(ValueError, match="both batch_indices and batch_size"):
        farthest_points(points, 1, batch_size=2)
    with pytest.raises(ValueError, match="0 or more"):
        farthest_points(points, -1)
    with pytest.raises(ValueError, match=r"shape \(N, D\)"):
        farthest_points(points[:, :1], 1)
    with pytest.raises(TypeError, match="float32 or float64"):
        farthest_points(points.astype(int), 1)


def test_points_may_take_a_gradient(device):
    points = torch.tensor([[0.0, 0], [1, 0], [3, 0]], device=device, requires_grad=True)
    points[farthest_points(points, 2)].sum().backward()
    assert points.grad[:, 0].tolist() == [1, 0, 1]
