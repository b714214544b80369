"""Bad arguments get an error that names them."""

import io

import numpy as np
import pytest
import torch
from targets import flat

import voxlace as vl
import voxlace.torch as vt
from voxlace import ops


def in_torch(x):
    return x.replace(torch.from_dlpack(x.feats))


BAD_VALUES = {
    "kernel_size must be odd": lambda on, x: ops.submanifold_kernel_relation(x, kernel_size=2),
    "kernel_size needs one value or 3": lambda on, x: ops.kernel_relation(x, kernel_size=(3, 3)),
    r"kernel_size.*\(1, 1, 1, 1, 1\)": lambda on, x: ops.kernel_relation(x, kernel_size=(1,) * 5),
    "stride must be at least 1": lambda on, x: ops.kernel_relation(x, stride=0),
    "padding.*does not fit": lambda on, x: ops.kernel_relation(x, padding=2**40),
    "must divide": lambda on, x: ops.transposed_kernel_relation(x),
    "offsets.*3 integers": lambda on, x: ops.kernel_relation(x, offsets=[[0, 0]] * 3),
    "offsets.*at least 1": lambda on, x: ops.kernel_relation(x, offsets=[]),
    "support.*'reached'": lambda on, x: ops.kernel_relation(x, support="all"),
    "bounds.*pair": lambda on, x: ops.kernel_relation(x, support="reached", bounds=5),
    "capacity": lambda on, x: ops.kernel_relation(x, stride=2, capacity=-1),
    "fixes the output": lambda on, x: ops.conv3d(x, on.taps([1] * 27), coordinates=x, capacity=4),
    "coordinates.*must divide": lambda on, x: ops.conv_transpose3d(
        x, on.taps([1] * 8), coordinates=x.coords
    ),
    "keeps the cells": lambda on, x: vt.SubmConv3d(1, 1)(in_torch(x), x),
    "odd on every axis": lambda on, x: vt.SubmConv3d(1, 1, 2),
    "stride must be 1": lambda on, x: vt.SubmConv3d(1, 1, stride=2),
    "dilation must be 1": lambda on, x: vt.GenerativeConvTranspose3d(1, 1, dilation=2),
    "feats must have 1 rows": lambda on, x: ops.voxelize(on.points([0]), x.feats),
    "conv2d.*2 spatial": lambda on, x: ops.conv2d(x, on.taps([1] * 27)),
    "Conv4d.*4 spatial": lambda on, x: vt.Conv4d(1, 1)(in_torch(x)),
    "weight has 2 taps": lambda on, x: ops.conv3d(x, on.taps([1, 1])),
    "5 input channels": lambda on, x: ops.conv3d(x, on.array(np.ones((27, 5, 1)))),
    "bias must have shape": lambda on, x: ops.conv3d(x, on.taps([1] * 27), on.array([1, 2])),
    "holds its bias": lambda on, x: ops.conv3d(
        x, ops.pack_weight(on.taps([1] * 27)), on.array([1])
    ),
    "feats must have 2 rows": lambda on, x: x.replace(on.column([1])),
    "coords must have shape": lambda on, x: vl.SparseTensor(on.ints([[0, 0], [0, 1]]), x.feats),
    "negative": lambda on, x: vl.SparseTensor(on.ints([[0, 0, 0], [-1, 0, 0]]), x.feats),
    "int32": lambda on, x: vl.SparseTensor(on.array([[0, 0, 0], [0, 2**31, 0]], "int64"), x.feats),
    "active_rows": lambda on, x: on.line([0], active_rows=on.ints([2])),
    "'mean'.*'median'": lambda on, x: on.line([0], reduce="median"),
    "channel counts": lambda on, x: x + ops.cat([x, x]),
    "at least one tensor": lambda on, x: ops.cat([]),
    "voxel_size": lambda on, x: ops.voxelize(on.points([0, 1]), x.feats, 0),
    "interpolation": lambda on, x: ops.devoxelize(on.points([0]), x, interpolation="cubic"),
    "backend.*'fast'": lambda on, x: vl.backend("fast").__enter__(),
    "dims.*5": lambda on, x: vl.KernelSpec(dims=5),
    "channels.*at least 1": lambda on, x: vl.linear.pooling(ops.kernel_relation(x), channels=-1),
    "thread": lambda on, x: vl.set_num_threads(0),
    "has one group, not 2": lambda on, x: vt.NormalizedSubmConv3d(2, 2, groups=2),
    r"^\[voxelize\] feats.*shape": lambda on, x: ops.voxelize(on.points([0, 1]), on.array([1, 2])),
    r"^\[SparseTensor\] feats must have 2 rows": lambda on, x: vl.SparseTensor(
        x.coords, on.array([[1]]), reduce="sum"
    ),
}

BAD_TYPES = {
    "voxelize": lambda on, x: vl.SparseTensor(on.array([[0, 0, 0], [0, 1, 0]]), x.feats),
    "coords.*list": lambda on, x: vl.SparseTensor([[0, 0, 0], [0, 1, 0]], x.feats),
    "feats.*NoneType": lambda on, x: vl.SparseTensor(x.coords, None),
    "feats must be float": lambda on, x: x.replace(on.ints([[1], [2]])),
    "feats.*complex64": lambda on, x: x.replace(on.array([[1], [2]], "complex64")),
    "feats.*dense array": lambda on, x: x.replace(np.array([["a"], ["b"]])),
    "dense array": lambda on, x: x.replace(torch.ones(2, 1).to_sparse()),
    "feats must be float.*not int32": lambda on, x: ops.voxelize(on.points([0, 1]), x.coords),
    "weight is float64": lambda on, x: ops.conv3d(x, on.taps([1] * 27, "float64")),
    "weight.*NoneType": lambda on, x: ops.conv3d(x, None),
    r"kernel_size.*2\.5": lambda on, x: ops.kernel_relation(x, kernel_size=2.5),
    "stride.*'2'": lambda on, x: ops.kernel_relation(x, stride="2"),
    "voxel_size.*None": lambda on, x: ops.voxelize(on.points([0, 1]), x.feats, None),
    r"\[x\].*SparseTensor": lambda on, x: ops.conv3d(x.feats, on.taps([1] * 27)),
    "KernelRelation": lambda on, x: ops.convolve(x, x.feats, on.taps([1] * 27)),
    "CoordinateMapKey": lambda on, x: x.coord_manager.coords(0),
    "coord_manager": lambda on, x: on.line([0], coord_manager=x),
    "sequence of tensors": lambda on, x: ops.cat(x),
    r"^max_pool\(\) takes 1 positional": lambda on, x: ops.max_pool3d(x, 2),
    r"out_channels.*integer.*4\.0": lambda on, x: vt.Conv3d(8, 8 / 2),
    "groups.*integer.*True": lambda on, x: ops.group_norm(x, True),
    "channels.*None": lambda on, x: vl.linear.gather(ops.kernel_relation(x), channels=None),
    "features.*names.*None": lambda on, x: ops.voxel_features(on.points([0]), 1, None),
    "to_scipy.*CSR or a COO": lambda on, x: vl.sparse.to_scipy(x.feats),
    "to_torch_sparse.*CSR or a COO": lambda on, x: vt.to_torch_sparse(x.feats),
    "network.*Module.*dict": lambda on, x: vt.freeze({}),
}


@pytest.mark.parametrize("message", BAD_VALUES)
def test_a_bad_value(on, message):
    x = on.line([0, 1])
    with pytest.raises(ValueError, match=message):
        BAD_VALUES[message](on, x)


@pytest.mark.parametrize("message", BAD_TYPES)
def test_a_bad_type(on, message):
    x = on.line([0, 1])
    with pytest.raises(TypeError, match=message):
        BAD_TYPES[message](on, x)


def test_numpy_tensors_stay_on_the_cpu():
    x = vl.SparseTensor(np.zeros((1, 3), int), np.ones((1, 1)))
    assert x.to("cpu") is x
    with pytest.raises(ValueError, match="PyTorch"):
        x.to("cuda")


def test_the_back_end_is_restored_after_an_error():
    relation = ops.build_submanifold_kernel_relation(np.zeros((1, 3), int), kernel_size=1)
    packed = ops.pack_weight(np.full((1, 1, 1), 2.0))
    with pytest.raises(ValueError, match="another back end"), vl.backend("reference"):
        ops.convolve(relation, np.ones((1, 1)), packed)
    assert ops.convolve(relation, np.ones((1, 1)), packed).item() == 2


def test_values_under_a_mask_are_never_read():
    points, feats = np.zeros((2, 3)), np.ma.masked_equal([[1.0], [-9999]], -9999)
    with pytest.raises(TypeError, match=r"feats.*masked entries"):
        ops.voxelize(points, feats)
    with pytest.raises(TypeError, match="masked entries"):
        vl.sparse.CSR.fromdense(np.eye(2)) @ feats
    assert ops.voxelize(points[:1], feats[:1]).feats.tolist() == [[1]]


@pytest.mark.parametrize(
    "layer",
    [
        vt.Conv3d(1, 1),
        vt.freeze(vt.Conv3d(1, 1)),
        vt.NormalizedSubmConv3d(1, 1),
        vt.ReLU(),
        vt.GroupNorm(1, 1),
        vt.ToDense(),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_a_module_refuses_numpy_features_and_says_what_to_do(layer):
    x = vl.SparseTensor(np.zeros((1, 4), int), np.ones((1, 1), np.float32))
    with pytest.raises(TypeError, match=r"needs PyTorch features.*ndarray.*from_dlpack"):
        layer(x)
    with pytest.raises(TypeError, match="needs a SparseTensor"):
        layer(torch.ones(1, 1))
    layer(in_torch(x))


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("PathLike object, not BytesIO", lambda path: vl.io.read_points(io.BytesIO())),
        ("PathLike object, not BytesIO", lambda path: vl.io.read_matrix(io.BytesIO())),
        ("PathLike object, not NoneType", lambda path: vl.load(None)),
        ("PathLike object, not ndarray", lambda path: vl.io.write_points(np.eye(3), path)),
        ("fields.*dict.*ndarray", lambda path: vl.io.write_points(path, np.eye(3), np.ones(3))),
        ("fields.*names", lambda path: vl.io.write_points(path, np.eye(3), {0: np.ones(3)})),
        ("fields.*names", lambda path: vl.io.read_points(path, fields=[0, 1, 2])),
        ("progress.*True", lambda path: vl.load("ground").run_file(path, path, progress=True)),
    ],
)
def test_a_bad_argument_for_a_file(message, call, tmp_path):
    with pytest.raises(TypeError, match=message):
        call(tmp_path / "cloud.ply")


def test_too_few_columns_are_refused_for_any_format(tmp_path):
    vl.io.write_points(path := tmp_path / "cloud.ply", np.eye(3))
    with pytest.raises(ValueError, match=r"columns.*at least 3.*-1"):
        vl.io.read_points(path, columns=-1)
    with pytest.raises(ValueError, match=r"columns.*at least 3.*2"):
        vl.load("ground").run_file(path, tmp_path / "labelled.ply", columns=2)


def test_a_count_may_be_an_integer_of_numpy(on):
    normalized = ops.group_norm(on.line([0, 1], [3, 7]), np.int64(1))
    assert flat(normalized.feats) == pytest.approx([-1, 1], abs=1e-4)


def test_freezing_does_not_hide_a_norm_of_the_wrong_width():
    x = vl.SparseTensor(torch.zeros(1, 4, dtype=torch.int32), torch.ones(1, 1))
    frozen = vt.freeze(torch.nn.Sequential(vt.Conv3d(1, 2), vt.BatchNorm(1)))
    with pytest.raises(RuntimeError, match="2 elements not 1"):
        frozen(x)
