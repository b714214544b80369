"""Whole networks under torch.func, autocast, checkpointing and dispatch modes."""

import numpy as np
import pytest
import torch
from targets import random_cells
from torch import func, nn
from torch.autograd.functional import jacobian
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import voxlace as vl
import voxlace.torch as vt
from voxlace import ops


class Network(nn.Module):
    """It makes its cells in `forward`, and so under the transformation."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            vt.SubmConv2d(2, 3), vt.InstanceNorm(3), vt.Tanh(), vt.MaxPool2d()
        )
        self.up = vt.ConvTranspose2d(3, 2)

    def forward(self, coords, feats):
        x = vl.SparseTensor(coords + 2, feats)
        kept = ops.prune(x.replace(feats.sin()), coords[:, 1] > 0)
        out = ops.layer_norm(
            ops.cat([self.up(self.body(x), x) + kept, x]), weight=feats[:2].flatten()
        )
        return ops.global_avg_pool(ops.linear(out, feats[:4].T)).square().sum()


@pytest.fixture
def case(device):
    torch.manual_seed(0)
    coords = torch.tensor(random_cells(np.random.default_rng(0), 12, 2, 4), device=device)
    feats = torch.randn(12, 2, dtype=torch.float64, device=device)
    return Network().to(device, torch.float64), coords, feats


def test_gradients_for_each_sample(case):
    network, coords, feats = case
    parameters, samples = dict(network.named_parameters()), torch.stack([feats, feats.cos()])

    def loss(parameters, feats):
        return func.functional_call(network, parameters, (coords, feats))

    grads = func.vmap(func.grad(loss), (None, 0))(parameters, samples)
    for i, sample in enumerate(samples):
        expected = torch.autograd.grad(network(coords, sample), [*parameters.values()])
        assert_close([grad[i] for grad in grads.values()], expected)


def test_an_ensemble_runs_as_one(case):
    network, coords, feats = case
    members = [network, Network().to(feats.device, torch.float64)]
    parameters, _ = func.stack_module_state(members)
    losses = func.vmap(lambda own: func.functional_call(network, own, (coords, feats)))(parameters)
    assert_close(losses, torch.stack([member(coords, feats) for member in members]))


def test_the_hessian_and_products_with_the_jacobian(case):
    network, coords, feats = case

    def loss(feats):
        return network(coords, feats)

    assert_close(func.hessian(loss)(feats), torch.autograd.functional.hessian(loss, feats))
    (grad,) = func.vjp(loss, feats)[1](feats.new_ones(()))
    assert_close(func.jvp(loss, (feats,), (feats,))[1], (grad * feats).sum())


def test_batched_gradients_of_plain_autograd_are_refused(case):
    network, coords, feats = case
    x = vl.SparseTensor(coords, feats)
    with pytest.raises(TypeError, match="cannot be read"):
        jacobian(lambda f: network.body[0](x.replace(f)).feats, feats, vectorize=True)


def test_cells_cannot_be_mapped_over(case):
    _, coords, feats = case
    with pytest.raises(TypeError, match="not over cells"):
        func.vmap(lambda cells: vl.SparseTensor(cells, feats).feats)(coords[None])


@pytest.mark.filterwarnings("ignore")
def test_points_that_carry_a_derivative_are_refused_at_any_depth(case):
    _, coords, feats = case
    x = vl.SparseTensor(coords, feats)

    def sampled(feats, points):
        return ops.devoxelize(points * 2, x.replace(feats)).sum()

    def inner(points):
        return func.grad(sampled)(feats, points).sum()

    assert inner(feats) > 0
    for outer in func.grad(inner), func.jacfwd(inner), func.jacfwd(lambda p: sampled(feats, p)):
        with pytest.raises(RuntimeError, match="no gradient for the points"):
            outer(feats)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_gives_the_same_gradients(case, reentrant):
    network, coords, feats = case
    x = vl.SparseTensor(coords, feats.requires_grad_())

    def block(feats):
        return network.up(network.body(x.replace(feats)), x).feats

    expected = torch.autograd.grad(block(feats).sin().sum(), [feats, *network.parameters()])
    checkpoint(block, feats, use_reentrant=reentrant).sin().sum().backward()
    assert_close([leaf.grad for leaf in (feats, *network.parameters())], expected)


def test_checkpointing_takes_and_gives_sparse_tensors(case):
    network, coords, feats = case
    x = vl.SparseTensor(coords, feats.requires_grad_())
    results = network.body(x), checkpoint(network.body, x, use_reentrant=False)
    assert_close(*(torch.autograd.grad(out.feats.sin().sum(), feats) for out in results))


def test_a_backward_pass_under_autocast_keeps_the_forward_types(case):
    _, coords, feats = case
    x = vl.SparseTensor(coords, feats.float().requires_grad_())
    layer = vt.NormalizedSubmConv2d(2, 3).to(feats.device)
    loss, leaves = layer(x).feats.sum(), [x.feats, layer.weight]
    expected = torch.autograd.grad(loss, leaves, retain_graph=True)
    with torch.autocast(feats.device.type, torch.bfloat16):
        assert_close(torch.autograd.grad(loss, leaves), expected, atol=0, rtol=0)


def test_a_dispatch_mode_sees_operators_and_not_constants(case):
    network, coords, feats = case
    x = vl.SparseTensor(coords, feats)

    def function(feats):
        return network.body[0](x.replace(feats)).feats

    assert_close(make_fx(function)(feats)(feats.cos()), function(feats.cos()))


def test_a_gradient_that_is_known_to_be_zero(case):
    network, coords, feats = case
    out = network.body[0](vl.SparseTensor(coords, feats.requires_grad_())).feats
    # The gradient of `sgn` has no memory, and that of `cat` is a view into it.
    torch.cat([out[:1].detach(), out]).sgn().sum().backward()
    assert not feats.grad.any()
