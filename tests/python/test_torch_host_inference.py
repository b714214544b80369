"""In inference, sums and concatenations on the CPU keep PyTorch's bits, and norms its values."""

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.testing import assert_close

import voxlace as vl
import voxlace.torch as vt
from voxlace import ops
from voxlace.torch._inference import concatenated

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
OPERATORS = ["add", "sub", "mul", "maximum", "minimum"]


def pair(dtype, rows=301, channels=19):
    """Two tensors on one set; the second's features are not contiguous."""
    torch.manual_seed(0)
    coords = nn.functional.pad(torch.arange(rows)[:, None], (1, 2))
    x = vl.SparseTensor(coords, torch.randn(rows, channels).to(dtype))
    return x, x.replace(torch.randn(channels, rows).to(dtype).T)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", [0, 301])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_operators_and_concatenation_give_pytorchs_values(dtype, rows, mode):
    x, y = pair(dtype, rows)
    x.feats[:2], y.feats[1:3] = torch.nan, torch.inf
    y.feats[5:6] = torch.nan
    x.feats.requires_grad_()
    with mode():
        results = [ops.sparse_binary(x, y, op).feats for op in OPERATORS]
        expected = [getattr(torch, op)(x.feats, y.feats) for op in OPERATORS]
        results.append(ops.cat([x, y, x]).feats)
        expected.append(torch.cat([x.feats, y.feats, x.feats], 1))
    assert_close(results, expected, rtol=0, atol=0, equal_nan=True)
    assert not any(result.requires_grad for result in results)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize("rows", [0, 1, 301])
def test_batch_norm_is_its_namesake(dtype, affine, rows):
    ours, theirs = vt.BatchNorm(19, affine=affine), nn.BatchNorm1d(19, affine=affine)
    for value in theirs.state_dict().values():
        if value.is_floating_point():
            value.uniform_(0.5, 1.5)
    ours.load_state_dict(theirs.state_dict())
    ours, theirs = ours.to(dtype).eval(), theirs.to(dtype).double().eval()
    for x in pair(dtype, rows):
        with torch.inference_mode():
            actual = ours(x).feats
        assert_close(actual, theirs(x.feats.double()).to(dtype))


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "sigmoid", "silu", "tanh", "gelu"])
@pytest.mark.parametrize("rows", [0, 301])
def test_an_activation_is_its_namesake(name, rows):
    for x in pair(torch.float32, rows):
        with torch.no_grad():
            assert_close(getattr(ops, name)(x).feats, getattr(nn.functional, name)(x.feats))


def test_batch_norm_of_another_width_is_refused():
    x, _ = pair(torch.float32)
    with torch.no_grad(), pytest.raises(RuntimeError, match="19 elements not 20"):
        vt.BatchNorm(20).eval()(x)


def test_tangents_pass_where_gradients_are_off():
    x, y = pair(torch.float64)
    norm = vt.BatchNorm(19, eps=3).double().eval()  # It halves.
    with torch.no_grad(), forward_ad.dual_level():
        dual = x.replace(forward_ad.make_dual(x.feats, y.feats))
        tangent = forward_ad.unpack_dual(ops.cat([dual + dual, norm(dual)]).feats).tangent
    assert_close(tangent, torch.cat([2 * y.feats, y.feats / 2], 1))


def test_a_subclass_of_tensor_is_kept():
    class Marked(torch.Tensor):
        pass

    x, y = pair(torch.float32)
    marked = y.replace(y.feats.as_subclass(Marked))
    with torch.no_grad():
        assert type((x + marked).feats) is Marked
        assert type(ops.cat([x, marked]).feats) is Marked


@pytest.mark.parametrize("dim", [0, 1])
def test_the_drop_ins_concatenate_large_parts_as_pytorch_does(dim):
    parts = [torch.randn(9000, 64), torch.randn(64, 9000).T]
    with torch.no_grad():
        assert torch.equal(concatenated(parts, dim), torch.cat(parts, dim))
        with pytest.raises(RuntimeError, match="must match"):
            concatenated([*parts, torch.ones(3, 3)], dim)
