"""`vt.Sequential`, against the same layers with PyTorch's own norm and ReLU."""

import copy
import pickle
from collections import OrderedDict

import numpy as np
import pytest
import torch
from targets import random_cells
from test_compile import IS_ONE_GRAPH
from torch import nn
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import voxlace as vl
import voxlace.torch as vt

ROWS = 300


def tensor(device, dtype=torch.float64, rows=ROWS, padding=0):
    torch.manual_seed(0)
    cells = random_cells(np.random.default_rng(0), rows + padding, extent=8)
    feats = torch.randn(rows + padding, 8).to(device, dtype)
    feats[rows:] = torch.nan
    active = torch.tensor([rows], device=device).int() if padding else None
    coords = torch.tensor(cells, device=device)
    return vl.SparseTensor(coords, feats.requires_grad_(), active_rows=active)


def sequence(x, *layers):
    network = vt.Sequential(*layers)
    for layer in layers:
        if isinstance(layer, vt.BatchNorm) and layer.affine:
            nn.init.uniform_(layer.weight, -1, 2)
            nn.init.uniform_(layer.bias, -1, 1)
    return network.to(x.feats.device, x.feats.dtype)


def block(x, **options):
    return sequence(x, vt.SubmConv3d(8, 16, bias=False), vt.BatchNorm(16, **options), vt.ReLU())


def by_pytorch(network, x):
    for layer in network:
        if isinstance(layer, vt.BatchNorm):
            real = nn.BatchNorm1d.forward(layer, x.feats[: int(x.active_rows)])
            x = x.replace(nn.functional.pad(real, (0, 0, 0, len(x.feats) - len(real))))
        else:
            x = layer(x)
    return x


def step(network, x, run=lambda network, x: network(x)):
    """The result, all gradients and the state."""
    out = run(network, x).feats
    direction = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out)
    inputs = [each for each in (x.feats, *network.parameters()) if each.requires_grad]
    return out, torch.autograd.grad(out, inputs, direction), network.state_dict()


def nodes_of(out):
    node, count = out.feats.grad_fn, 0
    while node is not None and node.next_functions:
        node, count = node.next_functions[0][0], count + 1
    return count


LAYERS = {
    "all three": lambda: [vt.SubmConv3d(8, 16), vt.BatchNorm(16), vt.ReLU(inplace=True)],
    "no ReLU": lambda: [vt.Conv3d(8, 5, 2, stride=2), vt.BatchNorm(5, eps=0.1, momentum=0.3)],
    "no convolution": lambda: [vt.BatchNorm(8), vt.ReLU()],
    "groups": lambda: [vt.SubmConv3d(8, 8, groups=4), vt.BatchNorm(8, affine=False), vt.ReLU()],
    "generative": lambda: [
        vt.GenerativeConvTranspose3d(8, 3, stride=1),
        vt.BatchNorm(3, track_running_stats=False),
    ],
}


@pytest.mark.parametrize("padding", [0, 7])
@pytest.mark.parametrize("name", LAYERS)
def test_one_step_gives_what_the_layers_do(device, name, padding):
    x = tensor(device, padding=padding)
    network = sequence(x, *LAYERS[name]())
    plain = copy.deepcopy(network)
    for _ in range(2):
        assert_close(step(network, x), step(plain, x, by_pytorch))
    assert nodes_of(network(x)) == 1


@pytest.mark.parametrize("padding", [0, 7])
@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_inference_follows_every_change_of_the_state(device, name, padding):
    x = tensor(device, padding=padding)
    network = sequence(x, *LAYERS[name]())
    for _ in range(2):
        network.train()(x)
        for parameter in network.parameters():
            parameter.data.mul_(1.5)  # PyTorch records no such write.
        assert_close(network.eval()(x).feats, by_pytorch(network, x).feats)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 2e-3), (torch.bfloat16, 2e-2)])
@pytest.mark.parametrize("autocast", [False, True])
@torch.no_grad()
def test_inference_in_half_types_is_one_layer(device, dtype, tolerance, autocast):
    x = tensor(device, torch.float32 if autocast else dtype)
    network = block(x, momentum=1)
    network(x)
    exact = by_pytorch(copy.deepcopy(network.eval()).double(), x.replace(x.feats.double())).feats
    norms = vl._core.count_lone_norms()
    with torch.autocast(device, dtype, enabled=autocast):
        out = network(x).feats
    assert out.dtype == dtype and (out - exact).norm() <= tolerance * exact.norm()
    assert vl._core.count_lone_norms() == norms


def test_other_layers_run_in_their_places(device):
    x = tensor(device)
    network = sequence(
        x,
        *(vt.ReLU(), vt.Linear(8, 8), vt.BatchNorm(8), vt.BatchNorm(8), vt.ReLU(), vt.ReLU()),
        *(vt.SubmConv3d(8, 8), vt.NormalizedSubmConv3d(8, 8), vt.BatchNorm(8), vt.Tanh()),
        *(vt.SubmConv3d(8, 8), vt.BatchNorm(8, momentum=None), vt.ReLU()),
        *(vt.SubmConv3d(8, 8), vt.BatchNorm(8).eval(), vt.ReLU(), vt.SubmConv3d(8, 2)),
    )
    plain = copy.deepcopy(network)
    assert_close(step(network, x), step(plain, x, by_pytorch))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 2e-3), (torch.bfloat16, 2e-2)])
@pytest.mark.parametrize("autocast", [False, True])
def test_half_types_are_right_to_rounding(device, dtype, tolerance, autocast):
    x = tensor(device, torch.float32 if autocast else dtype)
    network = block(x)[:2]
    exact = step(copy.deepcopy(network).double(), x.replace(x.feats.double()), by_pytorch)
    with torch.autocast(device, dtype, enabled=autocast):
        out, grads, state = step(network, x)
    assert out.dtype == dtype and {grad.dtype for grad in grads} == {x.feats.dtype}
    wanted = exact[0], *exact[1], *exact[2].values()
    for actual, expected in zip((out, *grads, *state.values()), wanted, strict=True):
        assert (actual - expected).double().norm() <= tolerance * expected.double().norm()


@pytest.mark.parametrize("padding", [0, 2])
@pytest.mark.parametrize("name", ["all three", "no convolution", "groups"])
def test_first_and_second_derivatives_match_finite_differences(device, name, padding):
    x = tensor(device, rows=12, padding=padding)
    network = sequence(x, *LAYERS[name]())
    names = [name for name, _ in network.named_parameters()]

    def run(feats, *values):
        state = dict(zip(names, values, strict=True))
        return torch.func.functional_call(network, state, x.replace(feats)).feats

    inputs = x.feats.detach().nan_to_num().requires_grad_(), *network.parameters()
    assert gradcheck(run, inputs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(run, inputs, fast_mode=True)
    first, again = (
        torch.autograd.grad(run(*inputs).sin().sum(), inputs, create_graph=create)
        for create in (False, True)
    )
    assert_close(first, again)


@pytest.mark.parametrize("frozen", ["feats", "0", "1"])
def test_parts_that_take_no_gradient(device, frozen):
    x = tensor(device)
    network = block(x)
    (x.feats if frozen == "feats" else network.get_submodule(frozen)).requires_grad_(False)
    plain = copy.deepcopy(network)
    assert_close(step(network, x), step(plain, x, by_pytorch))


def test_a_retained_graph_and_a_checkpoint_give_the_same_bits(device):
    x = tensor(device, torch.float32)
    network = block(x, track_running_stats=False)
    loss = network(x).feats.square().sum()
    grads = [torch.autograd.grad(loss, x.feats, retain_graph=keep) for keep in (True, False)]
    assert_close(*grads, atol=0, rtol=0)
    checkpointed = step(network, x, lambda f, x: checkpoint(f, x, use_reentrant=False))
    assert_close(checkpointed, step(network, x), atol=0, rtol=0)


def test_statistics_stay_once_tracking_is_turned_off(device):
    x = tensor(device)
    network = block(x)
    network[1].track_running_stats = False
    before = copy.deepcopy(network.state_dict())
    network(x)
    assert_close(network.state_dict(), before)


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("how", ["hook", "wrapper"])
@pytest.mark.parametrize("training", [False, True])
@torch.no_grad()
def test_a_watched_layer_is_called(device, place, how, training):
    x = tensor(device)
    network, seen = block(x).train(training), []
    plain, layer, forward = copy.deepcopy(network), network[place], network[place].forward
    if how == "hook":
        layer.register_forward_hook(lambda _, inputs, out: seen.append(out))
    else:
        layer.forward = lambda x: seen.append(forward(x)) or seen[-1]
    assert_close(network(x).feats, by_pytorch(plain, x).feats)
    assert_close([out.feats for out in seen], [by_pytorch(plain[: place + 1], x).feats])


def test_mistakes_raise_as_in_a_plain_sequence(device):
    x = tensor(device)
    with pytest.raises(ValueError, match="takes 4 input channels"):
        sequence(x, vt.SubmConv3d(4, 8), vt.BatchNorm(8))(x)
    with pytest.raises(RuntimeError, match="8"):
        sequence(x, vt.SubmConv3d(8, 8), vt.BatchNorm(4))(x)
    with pytest.raises(RuntimeError, match="8"), torch.no_grad():
        sequence(x, vt.SubmConv3d(8, 8), vt.BatchNorm(4)).eval()(x)
    with pytest.raises(ValueError, match="more than 1 value"):
        block(x)(tensor(device, rows=1))
    with pytest.raises(TypeError, match="SparseTensor"):
        block(x)(x.feats)


def test_it_is_a_sequential_to_every_tool(device, tmp_path):
    x = tensor(device, torch.float32)
    named = OrderedDict(zip(("conv", "norm", "relu"), block(x), strict=True))
    network = pickle.loads(pickle.dumps(vt.Sequential(named)))
    assert list(network.state_dict()) == list(nn.Sequential(named).state_dict())
    compiled = torch.compile(copy.deepcopy(network), backend="aot_eager", fullgraph=IS_ONE_GRAPH)
    assert_close(compiled(x).feats, network(x).feats)
    vt.export(network, tmp_path / "block.safetensors")
    with torch.no_grad():
        expected = network.eval()(x).feats
        assert_close(vt.freeze(network)(x).feats, expected)
        assert_close(vl.load(tmp_path / "block.safetensors")(x).feats, expected)


@pytest.mark.parametrize("padding", [0, 7])
def test_a_norm_by_itself_trains_as_its_namesake(device, padding):
    x = tensor(device, padding=padding)
    network = nn.Sequential(*sequence(x, vt.BatchNorm(8), vt.ReLU(inplace=True)))
    plain = copy.deepcopy(network)
    assert_close(step(network, x), step(plain, x, by_pytorch))
