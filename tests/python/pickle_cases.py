"""One object of each public class that pickles, and a use of it.

Run as a program under a release, this writes that release's pickles and results to a file.
"""

import inspect
import io
import lzma
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import voxlace as vl
import voxlace.torch as vt
from voxlace.compat import minkowski as ME
from voxlace.compat import spconv, torchsparse
from voxlace.compat.minkowski.modules import resnet_block, senet_block
from voxlace.compat.spconv.pytorch.utils import PointToVoxel

SIZES = re.compile(r".*(channels?|features|planes)|kernel_size|normalized_shape|stride|voxel_size")
ARGUMENTS = {"indice_key": "down", "n_kernels": 8, "num_groups": 1, "shape": (8, 8, 8)}


def cells(dims=3):
    """Batch index first, with no two alike."""
    rows = torch.arange(12)
    axes = [(rows * (axis + 1) + rows // 4) % 4 for axis in range(1, dims)]
    return torch.stack([rows // 6, rows % 6, *axes], 1).int()


def features():
    return torch.arange(24.0).sin().view(12, 2)


def run_native(layer):
    name = type(layer).__name__
    x = vl.SparseTensor(cells(int(name[-2]) if name[-2:] in ("2d", "4d") else 3), features(), 2)
    match name:
        case "Broadcast":
            return layer(x, features()[:2])
        case "Prune":
            return layer(x, features()[:, 0] > 0)
        case "Voxelize":
            return layer(cells()[:, 1:].float(), features())
        case "Devoxelize":
            return layer(cells()[:, 1:].float(), vl.SparseTensor(cells(), features()))
    return layer(x)


def run_spconv(layer):
    dims = getattr(layer, "ndim", 3)
    x = spconv.SparseConvTensor(features(), cells(dims), [8] * dims, 2)
    if getattr(layer, "inverse", False):
        x = getattr(spconv, f"SparseMaxPool{dims}d")(2, 2, indice_key="down")(x)
    return layer([x, x] if type(layer).__name__ in ("AddTable", "JoinTable") else x)


def run_minkowski(layer):
    name = type(layer).__name__
    x = ME.SparseTensor(features(), cells() * torch.tensor([1, 2, 2, 2]).int(), tensor_stride=2)
    if "Broadcast" in name:
        return layer(x, ME.MinkowskiGlobalSumPooling()(x))
    match name:
        case "MinkowskiInterpolation":
            return layer(x, cells().float())
        case "MinkowskiPruning":
            return layer(x, features()[:, 0] > 0)
        case "MinkowskiToSparseTensor":
            return layer(features().view(1, 2, 3, 4))
        case "MinkowskiUnion":
            return layer(x, x)
    return layer(x)


def run_torchsparse(layer):
    return layer(torchsparse.SparseTensor(features(), cells()))


def layers_in(package, **special):
    """Each module class, with 2 for its sizes. `special` gives arguments, or None for a base."""
    for name, kind in vars(package).items():
        if name[0] == "_" or not isinstance(kind, type) or not issubclass(kind, nn.Module):
            continue
        if kind.__module__.startswith("voxlace") and special.get(name, ()) is not None:
            parameters = inspect.signature(kind).parameters
            given = {key: 3 for key in ("dimension", "D") if key in parameters}
            for key, parameter in parameters.items():
                is_known = key in ARGUMENTS or SIZES.fullmatch(key)
                if is_known and parameter.default in (parameter.empty, -1):
                    given[key] = ARGUMENTS.get(key, 2)
            yield name, kind(*special[name]) if name in special else kind(**given)


def layers():
    """(name, layer, what runs it)."""
    native = [vt.SubmConv3d(2, 2), vt.BatchNorm(2), vt.ReLU(), vt.Linear(2, 2)]
    stack = [ME.MinkowskiReLU(), ME.MinkowskiLinear(2, 2)]
    for package, run, special in [
        (
            vt,
            run_native,
            {"Sequential": native, "SparseLinear": None, "TridiagonalSolve": None}
            | {"Crop": (0, 2), "OnFeatures": [nn.Hardswish()]},
        ),
        (
            spconv,
            run_spconv,
            {"SparseModule": None, "SparseSequential": [spconv.SubMConv3d(2, 2, 3), nn.ReLU()]}
            | {f"SubMConv{dims}d": (2, 2, 3) for dims in range(1, 5)},
        ),
        (
            ME,
            run_minkowski,
            {name: None for name in vars(ME) if name.endswith(("Base", "Network"))}
            | {name: stack for name in vars(ME) if name.startswith("MinkowskiStack")}
            | {"MinkowskiThreshold": (0.5, 2.0)},
        ),
        (resnet_block, run_minkowski, {"Bottleneck": None}),
        (senet_block, run_minkowski, {"Bottleneck": None, "SEBottleneck": None}),
        (torchsparse.nn, run_torchsparse, {}),
    ]:
        for name, layer in layers_in(package, **special):
            yield f"{package.__name__}.{name}", layer.eval(), run


def times_features(it):
    return it(features().view(2, 12))


def network_to_freeze():
    network = vt.Sequential(
        *(vt.SubmConv3d(2, 4, bias=False), vt.BatchNorm(4), vt.ReLU()),
        *(vt.Conv3d(4, 4, 2, 2, groups=2), vt.Linear(4, 3), vt.BatchNorm(3), vt.ReLU()),
        nn.Sequential(vt.GenerativeConvTranspose3d(3, 2, bias=False)),
    )
    network(vl.SparseTensor(cells(), features()))  # Moves the norms' statistics.
    return network


def others():
    """(name, object, what uses it)."""
    x = vl.SparseTensor(cells(), features())
    dense = torch.arange(144.0).view(12, 12) % 5 // 3
    yield "SparseLinear", vt.SparseLinear(vl.sparse.CSR.fromdense(dense)), times_features
    yield "TridiagonalSolve", vt.TridiagonalSolve(12), times_features
    yield "frozen network", vt.freeze(network_to_freeze()), lambda it: it(x)
    yield "frozen layer", vt.freeze(vt.ConvTranspose3d(2, 2)), lambda it: it(vt.MaxPool3d()(x), x)
    yield "SparseTensor", x, lambda it: vt.MaxPool3d()(it)
    yield "NumPy tensor", vl.SparseTensor(cells().numpy(), features().numpy()), lambda it: it + it
    yield "CoordinateMapKey", x.coord_key, lambda it: it.stride
    yield "KernelSpec", vl.KernelSpec(3, 2), lambda it: (it.size, it.stride)
    yield "QuantizedWeight", vl.quantize_weight(dense), vl.dequantize_weight
    yield "CSR", vl.sparse.CSR.fromdense(dense), lambda it: it @ features()
    yield "COO", vl.sparse.COO.fromdense(dense.numpy()), lambda it: it @ features().numpy()
    relation = vl.ops.build_submanifold_kernel_relation(cells())
    yield "KernelCsr", relation.to_csr(), lambda it: (it @ features(), it.kernel_ids)
    yield "KernelEdges", relation.edges, tuple
    cloud = vl.io.PointCloud(features().numpy(), las=vl.io.LasHeader(), pcd=vl.io.PcdHeader(12, 1))
    yield "PointCloud", cloud, lambda it: (it.positions, it.las.scale, it.pcd.width)

    coarse = spconv.SparseMaxPool3d(2, 2, indice_key="down")(run_spconv(nn.Identity()))
    yield "spconv tensor", coarse, lambda it: spconv.SparseInverseConv3d(2, 2, 2, "down")(it)
    voxelizer = PointToVoxel([2] * 3, [0, 0, 0, 8, 8, 8], 3, 16, 2)
    yield "PointToVoxel", voxelizer, lambda it: it(cells()[:, 1:].float())

    def pooled(it):
        return ME.MinkowskiMaxPooling(2, 2, dimension=3)(it)

    doubled = torch.cat([cells(), cells()])
    yield "ME tensor", ME.SparseTensor(features().repeat(2, 1), doubled), pooled
    yield "ME field", ME.TensorField(features(), cells().float()), lambda it: pooled(it.sparse())
    yield "ME kernel", ME.KernelGenerator(3, dimension=3), lambda it: it.kernel_volume

    down = torchsparse.nn.Conv3d(2, 2, 2, 2)(torchsparse.SparseTensor(features(), cells()))
    yield "TorchSparse tensor", down, lambda it: torchsparse.nn.Conv3d(2, 2, 3)(it)
    yield "PointTensor", torchsparse.PointTensor(features(), cells().float()), lambda it: it.F
    table = torchsparse.backend.GPUHashTable()
    table.insert_coords(cells())
    ones = torch.ones(3).int()
    yield "GPUHashTable", table, lambda it: it.lookup_coords(cells(), ones, ones, 1)


def arrays_in(result):
    if isinstance(result, list | tuple):
        return [array for part in result for array in arrays_in(part)]
    for names in ("coords", "feats"), ("indices", "features"), ("C", "F"):
        if all(hasattr(result, name) for name in names):
            return arrays_in([getattr(result, name) for name in names])
    return [np.asarray(result).tolist()]


def result_of(use, it):
    torch.manual_seed(0)
    with torch.no_grad():
        return arrays_in(use(it))


def saved_whole(it):
    torch.save(it, file := io.BytesIO())
    return file.getvalue()


def cases():
    torch.manual_seed(0)
    return {name: (it, use) for name, it, use in [*layers(), *others()]}


if __name__ == "__main__":
    saved = {name: (saved_whole(it), result_of(use, it)) for name, (it, use) in cases().items()}
    Path(sys.argv[1]).write_bytes(lzma.compress(pickle.dumps(saved)))
