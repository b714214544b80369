"""float32 is rounded to TF32 on a GPU only where the framework's user asks for it."""

import importlib

import numpy as np
import pytest
from targets import host, random_cells

import voxlace as vl

torch = pytest.importorskip("torch")
vt = pytest.importorskip("voxlace.torch")

RNG = np.random.default_rng(0)
CELLS = random_cells(RNG, 200).astype(np.int32)
FEATS, GRAD = RNG.standard_normal((2, 200, 32), np.float32)
WEIGHT = RNG.standard_normal((27, 32, 32), np.float32)


def exact_results():
    relation = vl.ops.build_submanifold_kernel_relation(CELLS)
    feats, weight, grad = (array.astype(np.float64) for array in (FEATS, WEIGHT, GRAD))
    return (
        vl.ops.convolve(relation, feats, weight),
        vl.ops.convolve(relation.T, grad, weight.swapaxes(1, 2)),
        vl.ops.convolve_weight_grad(relation, feats, grad),
    )


def were_rounded(*results):
    errors = [
        np.linalg.norm(host(result) - exact) / np.linalg.norm(exact)
        for result, exact in zip(results, exact_results(), strict=False)
    ]
    assert all(error < 1e-6 or 1e-4 < error < 5e-4 for error in errors)
    (answer,) = {bool(error > 1e-6) for error in errors}
    return answer


def layer_and_input(device):
    layer = vt.SubmConv3d(32, 32, bias=False).to(device)
    layer.load_state_dict({"weight": torch.from_numpy(WEIGHT)})
    feats = torch.tensor(FEATS, device=device, requires_grad=True)
    return layer, vl.SparseTensor(torch.tensor(CELLS, device=device), feats)


def torch_rounds(device):
    layer, x = layer_and_input(device)
    out = layer(x).feats
    grads = torch.autograd.grad(out, (x.feats, layer.weight), torch.tensor(GRAD, device=device))
    return were_rounded(out, *grads)


@pytest.fixture
def set_precision():
    yield torch.set_float32_matmul_precision
    torch.set_float32_matmul_precision("highest")


def test_pytorchs_setting_is_followed(device, set_precision):
    assert not torch_rounds(device)
    set_precision("high")
    assert torch_rounds(device) == (device == "cuda")
    set_precision("highest")
    assert not torch_rounds(device)


def test_weights_that_were_packed_once_follow_the_setting_of_each_call(
    device, set_precision, tmp_path
):
    layer, x = layer_and_input(device)
    x, path = x.replace(feats=x.feats.detach()), tmp_path / "layer.safetensors"
    vt.export(layer, path)
    for network in vt.freeze(layer), vl.load(path), vl.load(path, replay=True):
        for precision in "high", "high", "highest", "highest", "high":
            set_precision(precision)
            assert were_rounded(network(x).feats) == (device == "cuda" and precision == "high")


@pytest.mark.parametrize(
    ("module", "name"),
    [("spconv.constants", "SPCONV_ALLOW_TF32"), ("torchsparse.backends", "allow_tf32")],
)
def test_a_drop_ins_setting_is_followed(device, module, name, monkeypatch):
    monkeypatch.setattr(importlib.import_module(f"voxlace.compat.{module}"), name, True)
    assert torch_rounds(device) == (device == "cuda")


@pytest.mark.parametrize("precision", [None, "float32", "tensorfloat32"])
def test_jaxs_setting_is_followed(on_jax, precision):
    jax = pytest.importorskip("jax")
    relation = vl.ops.build_submanifold_kernel_relation(jax.numpy.asarray(CELLS))

    @jax.jit
    def results(feats, weight, grad):
        with jax.default_matmul_precision(precision):
            out, back = jax.vjp(lambda *both: vl.ops.convolve(relation, *both), feats, weight)
            return out, *back(grad)

    rounds = on_jax.device == "cuda" and precision == "tensorfloat32"
    assert were_rounded(*results(FEATS, WEIGHT, GRAD)) == rounds
