"""The TorchSparse drop-in's helpers, point-voxel functions and layers without a kernel."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from voxlace import compat
from voxlace.compat import torchsparse
from voxlace.compat.torchsparse import SparseTensor
from voxlace.compat.torchsparse import nn as spnn
from voxlace.compat.torchsparse.nn import functional as F
from voxlace.compat.torchsparse.utils.collate import sparse_collate_fn
from voxlace.compat.torchsparse.utils.quantize import sparse_quantize


@pytest.fixture(params=["2.1", "1.4"])
def dialect(request):
    torch.manual_seed(0)
    compat.install(request.param, only=[])
    yield request.param
    compat.uninstall()


def written(cells, dialect, device):
    """Rows (b, x, y, z) at stride 1, as the dialect has them."""
    return torch.as_tensor(cells).to(device, torch.int32).roll(0 if dialect == "2.1" else -1, 1)


def test_quantisation_sorts_cells_and_names_first_points():
    points = np.random.default_rng(0).uniform(-1, 1, (200, 3))
    found = sparse_quantize(points, (0.5, 1, 0.25), return_index=True, return_inverse=True)
    cells = np.floor(points / (0.5, 1, 0.25))
    expected = np.unique(cells, axis=0, return_index=True, return_inverse=True)
    assert found[0].dtype == np.int32 and all(map(np.array_equal, found, expected))


def test_collation_puts_the_batch_where_the_dialect_has_it(dialect):
    def item(x):
        tensor = SparseTensor(np.array([x]), np.array([[x, 0, 0]], np.int32))
        return {"labels": tensor, "more": {"pose": np.eye(2)}, "name": str(x)}

    batch = sparse_collate_fn([item(5), item(7)])
    assert torch.equal(batch["labels"].C, written([[0, 5, 0, 0], [1, 7, 0, 0]], dialect, "cpu"))
    assert batch["labels"].F.tolist() == [5, 7] and batch["name"] == ["5", "7"]
    assert batch["more"]["pose"].shape == (2, 2, 2)


def test_sums_go_row_by_row_or_over_the_sorted_union(dialect, device):
    feats = torch.tensor([[1.0], [2]], device=device)
    a = SparseTensor(feats, written([[0, 3, 0, 0], [0, 1, 0, 0]], dialect, device))
    b = SparseTensor(10 * feats, written([[0, 1, 0, 0], [0, 2, 0, 0]], dialect, device))
    assert torchsparse.cat([a + b, b]).F.tolist() == [[11, 10], [22, 20]]
    union = torchsparse.generative_add(a, b)
    assert torch.equal(union.C, written([[0, x, 0, 0] for x in (1, 2, 3)], dialect, device))
    assert union.F.flatten().tolist() == [12, 20, 1]


def test_norms_and_pools_see_every_row_of_an_item(dialect, device):
    cells = torch.randint(0, 2, (40, 4))
    x = SparseTensor(torch.randn(40, 4, device=device), written(cells, dialect, device))
    norm = spnn.GroupNorm(2, 4).to(device)
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    for item in range(2):
        rows = x.F[cells[:, 0] == item]
        expected = nn.GroupNorm.forward(norm, rows.T[None])[0].T
        assert_close(norm(x).F[cells[:, 0] == item], expected)
        assert_close(spnn.GlobalAvgPool()(x)[item], rows.mean(0))
        assert_close(spnn.GlobalMaxPool()(x)[item], rows.amax(0))
    assert set(spnn.BatchNorm(4).state_dict()) == set(nn.BatchNorm1d(4).state_dict())
    cropped = spnn.SparseCrop((0, 1, 0), (1, 2, 2))(x)
    assert torch.equal(cropped.F, x.F[(x.C[:, 0] == 0) & (x.C[:, 1] == 1)])


def test_a_row_wise_layer_refuses_plain_features():
    with pytest.raises(TypeError, match=r"BatchNorm.*SparseTensor, not Tensor"):
        spnn.BatchNorm(1)(torch.ones(2, 1))


def test_hashes_are_the_originals_and_find_their_rows(device):
    expected = 14695981039346656037
    for value in (3, -1, 7, 1):
        expected = (expected ^ value % 2**32) * 1099511628211 % 2**64
    cells = torch.tensor([[3, -1, 7, 1], [4, -1, 7, 1], [3, -1, 7, 1]], device=device).int()
    assert F.sphash(cells)[0].item() == expected >> 60 ^ expected % 2**60
    offsets = spnn.utils.get_kernel_offsets((3, 1, 1), device=device)
    rows = F.sphashquery(F.sphash(cells, offsets), F.sphash(cells))
    assert rows.tolist() == [[-1, 0, -1], [0, 1, 0], [1, -1, 1]]
    assert F.spcount(rows.flatten().int(), 3).tolist() == [3, 3, 0]

    table = torchsparse.backend.GPUHashTable(8)
    table.insert_coords(cells)
    found = table.lookup_coords(cells, cells.new_tensor([3, 1, 1]), cells.new_ones(3), 3)
    assert found.shape == (128, 3) and torch.equal(found[:3].long(), rows.T + 1)


def test_points_average_into_voxels_and_blend_back(dialect, device):
    feats = torch.tensor([[1.0], [3], [5], [7]], dtype=torch.float64, device=device)
    index = torch.tensor([1, 1, -1, 0], device=device)
    assert F.spvoxelize(feats, index, F.spcount(index, 3)).flatten().tolist() == [7, 2, 0]

    points = torch.tensor([[-1.5, 0, 1, 0], [0, 0, 0, 0]], device=device)
    corners = torch.tensor([[0, 1, -1, -1, 2, -1, -1, -1], [-1] * 8], device=device)
    if dialect == "2.1":
        weights = F.calc_ti_weights(points, corners, scale=2)
    else:
        weights = F.calc_ti_weights(points, corners.T, scale=2).T
    assert_close(weights[0, [0, 1, 4]].cpu(), torch.tensor([3, 3, 1]) / 7)
    assert F.spdevoxelize(feats, corners, weights).flatten().tolist() == pytest.approx([17 / 7, 0])

    def there_and_back(feats):
        return F.spdevoxelize(F.spvoxelize(feats, index, F.spcount(index, 3)), corners, weights)

    assert torch.autograd.gradcheck(there_and_back, feats.requires_grad_())


def test_views_from_above_merge_each_column(dialect, device):
    cells = [[0, 1, 0, 2], [0, 1, 1, 2], [1, 0, 1, 0]]
    x = SparseTensor(
        torch.tensor([[1.0], [3], [5]], device=device), written(cells, dialect, device)
    )
    columns = written([[0, 1, 0, 2], [1, 0, 0, 0]], dialect, device)
    sparse, dense = spnn.ToBEVConvolution(1, 1, 2), spnn.ToDenseBEVConvolution(1, 1, (2, 2, 3))
    for layer in (sparse, dense):
        layer.kernel.data = torch.tensor([[[1.0]], [[10]]])
    for layer, values in ((spnn.ToBEVReduction(), [2, 5]), (sparse, [31, 50])):
        y = layer.to(device)(x)
        assert torch.equal(y.C, columns) and y.F.flatten().tolist() == values
    assert dense.to(device)(x)[:, 0].tolist() == [[[0, 0, 0], [0, 0, 31]], [[50, 0, 0], [0, 0, 0]]]
    image = spnn.ToBEVHeightCompression(1, (2, 2, 3)).to(device)(x)
    assert image.shape == (2, 2, 2, 3) and image.sum() == 9
    assert image[0, :, 1, 2].tolist() == [1, 3] and image[1, :, 0, 0].tolist() == [0, 5]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_points_of_a_half_type_count_at_their_values(dtype, device):
    points = (torch.rand(50, 4, device=device) * 100).to(dtype)
    corners = torch.zeros(50, 8, dtype=torch.int64, device=device)
    assert_close(*(F.calc_ti_weights(p, corners, 3) for p in (points, points.float())))
    assert np.array_equal(*(sparse_quantize(p[:, :3], 0.3) for p in (points, points.float())))
