"""Whole networks, from raw points or dicts, match their files on far smaller and larger scenes."""

import pytest
import torch
from test_export import trained
from torch.testing import assert_close
from whole_models import MODELS, Decoder, Detector, voxels

import voxlace as vl
import voxlace.compat.minkowski as ME
import voxlace.torch as vt


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "net.safetensors"


def for_the_file(x, device):
    if isinstance(x, dict):
        return {name: value.to(device) for name, value in x.items()}
    return (x._to_voxlace() if hasattr(x, "_to_voxlace") else x).to(device)


def flattened(result, name):
    if not isinstance(result, dict | tuple):
        return {name: result._to_voxlace() if hasattr(result, "_to_voxlace") else result}
    items = result.items() if isinstance(result, dict) else enumerate(result)
    return {
        inner: value
        for key, part in items
        for inner, value in flattened(part, f"{name}.{key}".removeprefix("output.")).items()
    }


@pytest.mark.parametrize("kind", MODELS)
def test_a_tenth_and_ten_times_the_example(path, device, kind):
    net = trained(kind())
    vt.export(net, path, inputs=net.example(1000))
    model = vl.load(path)
    for count in 100, 10_000:
        got = flattened(model(*(for_the_file(x, device) for x in net.example(count))), "output")
        with torch.no_grad():
            wanted = flattened(net(*net.example(count)), "output")
        assert [port.name for port in model.outputs] == list(wanted)
        for found, expected in zip(got.values(), wanted.values(), strict=True):
            if isinstance(expected, vl.SparseTensor):
                assert torch.equal(found.coords.cpu(), expected.coords)
                found, expected = found.feats, expected.feats
            assert_close(found.cpu(), torch.as_tensor(expected), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", MODELS)
def test_a_network_on_a_gpu_is_recorded(path, on_cuda, kind):
    net, results = trained(kind()), []
    for move in (lambda x: x), on_gpu:
        vt.export(move(net), path, inputs=[move(x) for x in net.example(1000)])
        got = vl.load(path)(*(for_the_file(x, "cpu") for x in net.example(100)))
        results.append([getattr(x, "feats", x) for x in flattened(got, "output").values()])
    assert_close(*results)


def on_gpu(x):
    if isinstance(x, ME.SparseTensor):
        return ME.SparseTensor(x.F.cuda(), x.C.cuda(), tensor_stride=x.tensor_stride)
    return {name: value.cuda() for name, value in x.items()} if isinstance(x, dict) else x.cuda()


def test_a_scan_with_no_point_in_range_gives_an_empty_grid(path):
    net = trained(Detector())
    vt.export(net, path, inputs=net.example(1000))
    grid = vl.load(path)(torch.full((5, 4), -9.0))
    assert grid.shape == (1, 40, 16, 16) and not grid.any()


def test_a_loop_over_the_batch_items_fixes_their_count(path):
    net = Decoder()
    vt.export(net, path, inputs=net.example(1000))
    with pytest.raises(ValueError, match=r"fixed at 1 on export, in Decoder at whole_models\.py:"):
        vl.load(path)(vl.SparseTensor(*voxels(100, 2), 2), torch.tensor([9]))
