"""A model gives no plausible result for rows that a capacity or a batch size left out."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import voxlace as vl

torch = pytest.importorskip("torch")
X = {"name": "x", "kind": "sparse", "dims": 3, "channels": 2}


def load(folder, nodes, port=X, **options):
    """`nodes` are (op, attributes), and each reads the one before."""
    listed, last = [], "x"
    for op, attributes in nodes:
        listed.append({"name": op, "op": op, "inputs": [last], **attributes})
        last = op
    graph = {"inputs": [port], "nodes": listed, "outputs": [{"name": "y", "value": last}]}
    path = folder / "net.safetensors"
    save_file({}, path, {"voxlace.version": "1", "voxlace.graph": json.dumps(graph)})
    return vl.load(path, **options)


@pytest.mark.parametrize(
    ("nodes", "port"),
    [
        ([("argmax", {})], X),
        ([("activation", {"kind": "relu"})], X | {"stride": 2, "imposes_stride": True}),
    ],
    ids=["labels", "imposed stride"],
)
def test_an_overflowed_input_is_refused(tmp_path, device, nodes, port):
    model = load(tmp_path, nodes, port)
    points = torch.arange(30.0, device=device).reshape(10, 3)
    with pytest.raises(ValueError, match="overflow"):
        model(vl.ops.voxelize(points, points[:, :2], 1.0, capacity=4))


def test_an_item_beyond_a_stated_batch_size_is_refused(tmp_path, device):
    halve = ("pool", {"kernel_size": 2, "stride": 2})
    model = load(tmp_path, [halve, ("global_pool", {"batch_size": 2})], device=device)
    coords, feats = np.array([[0, 0, 0, 0], [1, 0, 0, 0]], "i4"), np.eye(2, dtype="f4")
    assert model(vl.SparseTensor(coords, feats)).tolist() == feats.tolist()
    with pytest.raises(ValueError, match="batch_size"):
        model(vl.SparseTensor(2 * coords, feats))
