"""Seeded programs that run on the real spconv and on the drop-in alike.

Each takes the library and a device, and returns tensors by name. As a script, with the real
library's folder and a folder for files, this runs them all on the real one.
"""

import importlib
import math
import random
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch
from torch import nn


def library(spconv, cumm):
    modules = {"sp": f"{spconv}.pytorch", "voxels": f"{spconv}.pytorch.utils"}
    modules |= {"numpy_voxels": f"{spconv}.utils", "tv": f"{cumm}.tensorview"}
    return SimpleNamespace(**{key: importlib.import_module(name) for key, name in modules.items()})


def random_tensor(sp, shape, channels, device, density=0.3):
    cells = (torch.rand(2, *shape) < density).nonzero().int()
    cells = cells[torch.randperm(len(cells))].contiguous()
    feats = torch.randn(len(cells), channels).to(device).requires_grad_()
    return sp.SparseConvTensor(feats, cells.to(device), shape, 2)


def outcome(net, x, keeps_rows=False):
    """The output and all gradients. New rows are sorted, since spconv's order is its own."""
    y = net.to(x.features.device)(x)
    rows = y.indices.tolist()
    order = slice(None) if keeps_rows else sorted(range(len(rows)), key=rows.__getitem__)
    feats = y.features[order]
    (feats * torch.arange(feats.numel()).view_as(feats).cos().to(feats)).sum().backward()
    return {
        "features": feats,
        "indices": y.indices[order],
        "spatial_shape": torch.tensor(y.spatial_shape),
        "dense": y.dense(),
        "features.grad": x.features.grad,
        **{f"{name}.grad": parameter.grad for name, parameter in net.named_parameters()},
        **net.state_dict(),
    }


def one_layer(kind, lib, device):
    ndim = random.choice([1, 2, 3, 3, 3, 4])

    def each_axis(*values):
        return [random.choice(values) for _ in range(ndim)]

    size = each_axis(1, 3, 3, 5) if kind == "SubMConv" else each_axis(1, 2, 3, 3, 4)
    size = [min(k, 3) for k in size] if ndim == 4 else size
    stride, dilation = each_axis(1, 2, 2, 3), each_axis(1, 1, 2)
    is_one_tap = math.prod(size + stride) == 1
    window = size, stride, each_axis(0) if is_one_tap else each_axis(0, 1, 2), dilation
    shape = [
        d * (k - 1) + random.randint(5, 7 + 30 // ndim**2)
        for k, d in zip(size, dilation, strict=True)
    ]
    inputs, outputs, bias = random.randint(1, 6), random.randint(1, 6), random.random() < 0.7
    x = random_tensor(lib.sp, shape, inputs, device, density=0.5 / ndim**2)

    def layer(name):
        return getattr(lib.sp, f"{name}{ndim}d")

    if kind == "SparseMaxPool":
        return outcome(layer(kind)(*window), x)
    if kind != "SparseInverseConv":
        return outcome(layer(kind)(inputs, outputs, *window, bias=bias), x, kind == "SubMConv")
    there = random.choice(["SparseConv", "SparseConv", "SparseConvTranspose", "SparseMaxPool"])
    channels = [] if there == "SparseMaxPool" else [inputs, inputs]
    net = lib.sp.SparseSequential(
        layer(there)(*channels, *window, indice_key=0), layer(kind)(inputs, outputs, size, 0, bias)
    )
    return outcome(net, x, keeps_rows=math.prod(size) > 1)


def one_tap_layers(lib, device):
    sp = lib.sp
    net = sp.SparseSequential(
        sp.SubMConv3d(3, 5, 1, padding=1),
        sp.SubMConv3d(5, 5, 1, stride=2, indice_key="ignored"),
        sp.SparseConv3d(5, 5, 1, indice_key="ignored"),
        sp.SparseConv3d(5, 5, 1, stride=2),
        sp.SparseConvTranspose3d(5, 2, 1),
    )
    return outcome(net, random_tensor(sp, [7, 6, 8], 3, device))


def u_net(sp):
    def block(layer):
        return sp.SparseSequential(layer, nn.BatchNorm1d(layer.out_channels), nn.ReLU())

    inner = sp.SparseSequential(
        down=block(sp.SparseConv3d(6, 8, 3, 2, 1, indice_key="d", record_voxel_count=True)),
        middle=block(sp.SubMConv3d(8, 8, 3, indice_key="coarse")),
        again=block(sp.SubMConv3d(8, 8, 3, indice_key="coarse")),
        up=block(sp.SparseInverseConv3d(8, 6, 3, "d")),
    )
    return sp.SparseSequential(
        block(sp.SubMConv3d(3, 6, 3, indice_key="fine")),
        sp.ConcatTable().add(inner).add(sp.Identity()),
        sp.JoinTable(),
        sp.ConcatTable()
        .add(sp.SubMConv3d(12, 4, 1))
        .add(sp.SubMConv3d(12, 4, 3, indice_key="fine")),
        sp.AddTable(),
        sp.SparseBatchNorm(4),
        sp.SparseReLU(),
    )


def u_net_input(sp, device):
    torch.manual_seed(1)
    return random_tensor(sp, [9, 10, 11], 3, device)


def whole_network(lib, device):
    return outcome(u_net(lib.sp), u_net_input(lib.sp, device), keeps_rows=True)


def edited_indices(lib, device):
    """As VoxelNeXt does. With a known key spconv would not see the edit, so the key is new."""
    sp = lib.sp
    layer = sp.SubMConv3d(2, 2, 3, indice_key="k").to(device)
    y = layer(random_tensor(sp, [6, 6, 6], 2, device))
    y.indices[:, 2:] *= 2
    y.spatial_shape = [6, 12, 12]
    return {"fresh": sp.SubMConv3d(2, 2, 3, indice_key="new").to(device)(y).features}


def tensor_methods(lib, device):
    sp = lib.sp
    a, b, c = (random_tensor(sp, [5, 4, 6], 3, device) for _ in range(3))
    total = sp.functional.sparse_add(a, b, c)
    again = sp.SparseConvTensor.from_dense(a.dense(channels_first=False))
    return {
        "union": total.indices,
        "sum": total.features,
        "from_dense.indices": again.indices,
        "from_dense.features": again.features,
        "added": (a + a.minus().features * 3 + a).features,
        "to_dense": sp.ToDense()(a),
    }


def voxelizer(lib, device):
    ndim = random.choice([2, 3, 3, 3, 4])
    size = [random.choice([0.05, 0.1, 0.16, 0.3]) for _ in range(ndim)]
    ends = [-random.uniform(0, 0.5) for _ in size] + [random.uniform(0.3, 0.8) for _ in size]
    caps = random.choice([7, 10_000]), random.randint(1, 5)
    # Rounding puts many points on the faces between voxels.
    points = (torch.randn(2000, ndim + 1) * 0.4).round(decimals=random.choice([1, 2, 6]))
    ends = [round(end, 1) for end in ends]
    generator = lib.voxels.PointToVoxel(size, ends, ndim + 1, *caps, device=torch.device(device))
    voxels, indices, counts, ids = generator.generate_voxel_with_id(points.to(device))
    on_numpy = getattr(lib.numpy_voxels, f"Point2VoxelCPU{ndim}d")(size, ends, ndim + 1, *caps)
    parts = on_numpy.point_to_voxel(lib.tv.from_numpy(points.numpy()))
    return {
        "voxels": voxels,
        "indices": indices,
        "counts": counts,
        "ids": ids,
        "gathered": lib.voxels.gather_features_by_pc_voxel_id(voxels[:, 0], ids, -5),
        "grid": torch.tensor([generator.grid_size, on_numpy.grid_size]),
        **{f"numpy.{i}": torch.from_numpy(part.numpy()) for i, part in enumerate(parts)},
    }


KINDS = ["SubMConv", "SparseConv", "SparseConvTranspose", "SparseInverseConv", "SparseMaxPool"]
CASES = {f"{kind}-{i}": partial(one_layer, kind) for kind in KINDS for i in range(12)}
CASES |= {f"voxelizer-{i}": voxelizer for i in range(8)}
CASES |= {f.__name__: f for f in (one_tap_layers, whole_network, edited_indices, tensor_methods)}


def run(name, lib, device):
    random.seed(name)
    torch.manual_seed(random.getrandbits(32))
    return {key: value.detach().cpu() for key, value in CASES[name](lib, device).items()}


def record(library_folder, files):
    sys.path.append(library_folder)
    # Its CPU build asks CUDA for the current stream in every backward pass, and does not use it.
    torch.cuda.current_stream = lambda *_: SimpleNamespace(cuda_stream=0)
    torch.set_num_threads(1)  # Its kernels race with more.
    lib = library("spconv", "cumm")
    results = {name: run(name, lib, "cpu") for name in CASES}

    net = u_net(lib.sp)
    torch.save(net, files / "real_module.pt")
    torch.save(net.state_dict(), files / "real_state.pt")
    results["real_state"] = net(u_net_input(lib.sp, "cpu")).features.detach()
    net.load_state_dict(torch.load(files / "drop_in_state.pt"))
    results["drop_in_state"] = net(u_net_input(lib.sp, "cpu")).features.detach()
    torch.save(results, files / "results.pt")


if __name__ == "__main__":
    record(sys.argv[1], Path(sys.argv[2]))
