"""Small networks in the styles of the field's programs, each with a maker of inputs of any size."""

import torch
from torch import nn
from torch.nn import functional

import voxlace as vl
import voxlace.compat.minkowski as ME
import voxlace.compat.spconv.pytorch as sp
import voxlace.torch as vt
from voxlace.compat import torchsparse
from voxlace.compat.spconv.pytorch.utils import PointToVoxel
from voxlace.compat.torchsparse import backend
from voxlace.compat.torchsparse import nn as spnn
from voxlace.compat.torchsparse.nn import functional as spf


def cloud(count):
    """x, y, z and intensity, on a sloping plane whose area follows the count."""
    points = torch.rand(count, 4, generator=torch.Generator().manual_seed(count))
    points[:, :2] *= count**0.5 / 3
    points[:, 2] += points[:, 0] / 10
    return points


def voxels(count, items):
    """Distinct cells in ascending order, batch index first, and their features."""
    cells = (cloud(count)[:, :3] * 2).int()
    batch = torch.arange(count, dtype=torch.int32)[:, None] % items
    coords = torch.cat([batch, cells], 1).unique(dim=0)
    return coords, torch.randn(len(coords), 4, generator=torch.Generator().manual_seed(count))


def block(kind, c_in, c_out, *geometry, **options):
    layer = kind(c_in, c_out, *geometry, bias=False, **options)
    return sp.SparseSequential(layer, nn.BatchNorm1d(c_out), nn.ReLU())


class Detector(nn.Module):
    """Capped voxels in a range, their mean, strided layers, and a bird's-eye grid."""

    def __init__(self):
        super().__init__()
        self.voxelize = PointToVoxel([0.5, 0.5, 0.25], [1, 0, 0, 33, 32, 4], 4, 3000, 2)
        self.stem = block(sp.SubMConv3d, 4, 8, 3, indice_key="stem")
        self.down = block(sp.SparseConv3d, 8, 8, 3, 2, 1)
        self.deeper = block(sp.SparseConv3d, 8, 8, 3, 2, 1)

    def levels(self, points):
        held, cells, counts = self.voxelize(points)
        means = held.sum(dim=1) / counts.view(-1, 1).clamp_min(1.0).type_as(held)
        x = sp.SparseConvTensor(means, functional.pad(cells, (1, 0)), [17, 64, 64], 1)
        fine = self.down(self.stem(x))
        return fine, self.deeper(fine)

    def forward(self, points):
        grid = self.levels(points)[1].dense()
        items, channels, depth, height, width = grid.shape
        return grid.view(items, channels * depth, height, width)

    def example(self, count):
        return [cloud(count)]


class SparseDetector(Detector):
    """Two levels joined along their rows, flattened to a plane of cells."""

    def __init__(self):
        super().__init__()
        self.head = block(sp.SparseConv2d, 8, 4, 3, 1, 1)

    def forward(self, points):
        fine, coarse = self.levels(points)
        coarse.indices[:, 1:] *= 2
        feats = torch.cat([fine.features, coarse.features])
        plane = torch.cat([fine.indices, coarse.indices])[:, [0, 2, 3]]
        cells, rows = torch.unique(plane, dim=0, return_inverse=True)
        summed = feats.new_zeros((cells.shape[0], feats.shape[1])).index_add_(0, rows, feats)
        out = self.head(sp.SparseConvTensor(summed, cells, fine.spatial_shape[1:], 1))
        return {"plane": out, "levels": {"fine": fine, "stride": 2}}


class Segmenter(nn.Module):
    """A dict of plain tensors, with offsets for the batch and a shape that follows the cells."""

    def __init__(self):
        super().__init__()
        self.down = block(sp.SparseConv3d, 4, 8, 2, 2, indice_key="down")
        self.up = block(sp.SparseInverseConv3d, 8, 4, 2, indice_key="down")
        self.head = sp.SubMConv3d(8, 3, 1)

    def forward(self, scene):
        counts = scene["ends"].diff(prepend=torch.zeros(1, dtype=torch.int64, device=self.device))
        batch = torch.arange(len(counts), device=self.device).repeat_interleave(counts)
        shape = (scene["cells"].max(dim=0).values + 8).tolist()
        indices = torch.cat([batch[:, None].int(), scene["cells"].int()], dim=1)
        x = sp.SparseConvTensor(scene["feats"], indices, shape, batch[-1].tolist() + 1)
        y = self.up(self.down(x))
        return self.head(y.replace_feature(torch.cat((y.features, x.features), dim=1))).features

    @property
    def device(self):
        return self.head.weight.device

    def example(self, count):
        coords, feats = voxels(count, 2 + count // 5000)
        ends = coords[:, 0].bincount().cumsum(0)
        return [{"cells": coords[:, 1:].long(), "feats": feats, "ends": ends}]


class PointVoxel(nn.Module):
    """Points go to coarser voxels through a hash table, and come back by trilinear weights."""

    def __init__(self):
        super().__init__()
        self.convs = nn.Sequential(spnn.Conv3d(4, 8, 3), spnn.ReLU(True), spnn.Conv3d(8, 8, 2, 2))
        self.on_points = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(True))

    def rows_of(self, cells, among, size):
        table = backend.GPUHashTable(2 * among.shape[0])
        table.insert_coords(among[:, [1, 2, 3, 0]])
        size, ones = (torch.full([3], n, device=cells.device) for n in (size, 1))
        return table.lookup_coords(cells[:, [1, 2, 3, 0]], size, ones, 0)[: cells.shape[0]] - 1

    def forward(self, x):
        places = torch.cat([x.C[:, :1], x.C[:, 1:] / 2], 1)
        cells = places.floor().int().unique(dim=0)
        rows = self.rows_of(places.floor().int(), cells, 1)[:, 0]
        means = spf.spvoxelize(x.F, rows, spf.spcount(rows, len(cells)))
        y = self.convs(torchsparse.SparseTensor(means, cells))
        places[:, 1:] /= 2
        corners = self.rows_of(places.floor().int(), y.C, 2)
        weights = spf.calc_ti_weights(places[:, 1:], corners)
        return spf.spdevoxelize(y.F, corners, weights) + self.on_points(x.F)

    def example(self, count):
        coords, feats = voxels(count, 2)
        return [torchsparse.SparseTensor(feats, coords)]


class PlaceDescriptor(nn.Module):
    """Channel attention, and generalised mean pooling to one row for each cloud."""

    def __init__(self):
        super().__init__()
        self.conv = ME.MinkowskiConvolution(4, 8, 2, 2, dimension=3)
        self.attend = nn.Conv1d(1, 1, 3, padding=1, bias=False)
        self.pool, self.scale = (
            ME.MinkowskiGlobalAvgPooling(),
            ME.MinkowskiBroadcastMultiplication(),
        )
        self.power = nn.Parameter(torch.tensor([3.0]))

    def forward(self, batch):
        def like(x, feats):
            key, manager = x.coordinate_map_key, x.coordinate_manager
            return ME.SparseTensor(feats, coordinate_map_key=key, coordinate_manager=manager)

        x = self.conv(ME.SparseTensor(batch["feats"], batch["coords"]))
        means = self.pool(x)
        x = self.scale(x, like(means, self.attend(means.F.unsqueeze(1)).squeeze(1).sigmoid()))
        pooled = self.pool(like(x, x.F.clamp(min=1e-6).pow(self.power))).F
        return {"global": functional.normalize(pooled.pow(1 / self.power), dim=1)}

    def example(self, count):
        coords, feats = voxels(count, 2 + count // 5000)
        copies = 1 + (count > 5000)  # The example has no duplicates.
        return [{"coords": coords.repeat(copies, 1), "feats": feats.repeat(copies, 1)}]


class Decoder(nn.Module):
    """Grows cells, and keeps as many of each batch item's best as it is told."""

    def __init__(self):
        super().__init__()
        self.grow = ME.MinkowskiGenerativeConvolutionTranspose(4, 4, 2, 2, dimension=3)
        self.score = ME.MinkowskiConvolution(4, 1, 3, dimension=3)
        self.prune = ME.MinkowskiPruning()

    def forward(self, x, counts):
        y = self.grow(x)
        scores, kept = self.score(y), torch.zeros(len(y), dtype=torch.bool)
        for rows, count in zip(scores.decomposition_permutations, counts, strict=False):
            best = scores.F[rows].squeeze().cpu().topk(int(min(len(rows), count * 1.0)))
            kept[rows.cpu()[best.indices]] = True
        return self.prune(y, kept)

    def example(self, count):
        coords, feats = voxels(count, 1)
        coords[:, 1:] *= 2
        return [ME.SparseTensor(feats, coords, tensor_stride=2), torch.tensor([3 * len(coords)])]


class Native(nn.Module):
    """Voxels from points, an order of the rows, neighbours, and the ways back."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = vt.SubmConv3d(4, 4), vt.GroupNorm(2, 4)

    def forward(self, points):
        ops, xyz = vl.ops, points[:, :3]
        x, rows = ops.voxelize(xyz, points, 0.5, origin=0.1, reduction="max", return_inverse=True)
        y = self.norm(self.conv(x))
        near, ball = ops.knn_relation(y, k=3), ops.build_radius_relation(xyz[:9], xyz, radius=1.0)
        return {
            "at_points": ops.devoxelize(xyz, y, 0.5) + y.feats[rows.long()],
            "in_order": y.feats[ops.morton_order(y.coords).long()],
            "near": ops.gather_neighbor_features(y, near).view(-1, 3, 4).amax(1),
            "ball": (*ball.edges, ball.distances, ball.row_offsets, ball.count),
            "grid": y.dense(),
            "window": vl.SparseTensor.from_dense(y.dense((4, 4, 2), origin=1, batch_size=1)),
            "fractions": ops.voxel_fractions(xyz, 0.5),
            "made": ops.voxel_features(xyz, 0.7, ["offset"])[0],
        }

    def example(self, count):
        return [cloud(count)]


MODELS = [Detector, SparseDetector, Segmenter, PointVoxel, PlaceDescriptor, Decoder, Native]
