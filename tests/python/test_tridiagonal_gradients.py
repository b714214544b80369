"""Derivatives of the tridiagonal solve, against those of a dense one."""

import numpy as np
import pytest
import torch
from targets import flat
from torch.autograd import gradcheck, gradgradcheck

from voxlace.sparse import tridiagonal_solve

# Of dl, d, du and b.
SHAPES = [
    [(1,), (1,), (1,), (1,)],
    [(2, 3), (2, 3), (2, 3), (2, 3, 2)],
    [(3,), (2, 3), (1, 3), (3,)],
    [(3,), (3,), (3,), (2, 3, 3)],
]


def operands(on, shapes):
    rng = np.random.default_rng(0)
    dl, d, du, b = (rng.uniform(-1, 1, shape) for shape in shapes)
    return tuple(on.array(x, "float64").requires_grad_() for x in (dl, d + 3, du, b))


def dense_solve(dl, d, du, b, transpose):
    matrix = d.diag_embed() + dl[..., 1:].diag_embed(-1) + du[..., :-1].diag_embed(1)
    inverse = (matrix.mT if transpose else matrix).inverse()
    return inverse @ b if b.ndim >= matrix.ndim else (inverse @ b[..., None])[..., 0]


def test_f36_the_backward_pass_transposes(on_torch):
    b = on_torch.array([3, 1]).requires_grad_()
    tridiagonal_solve(*map(on_torch.array, ([0, 0], [2, 1], [1, 0])), b)[0].backward()
    assert flat(b.grad) == [0.5, -0.5]


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("shapes", SHAPES)
def test_both_modes_and_both_orders(on_torch, shapes, transpose):
    def solve(*arrays):
        return tridiagonal_solve(*arrays, transpose=transpose)

    inputs = operands(on_torch, shapes)
    assert gradcheck(solve, inputs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(solve, inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("shapes", SHAPES[1:])
def test_hessians_are_those_of_a_dense_solve(device, shapes):
    inputs = [torch.rand(shape, dtype=torch.float64, device=device) + 1 for shape in shapes]

    def hessian(solve):
        def loss(dl, d, du, b):
            return solve(dl, d + 4, du, b, transpose=True).sin().sum()

        return torch.func.hessian(loss, argnums=(0, 1, 2, 3))(*inputs)

    torch.testing.assert_close(hessian(tridiagonal_solve), hessian(dense_solve))


def test_nan_in_the_corners_reaches_no_derivative(on_torch):
    inputs = operands(on_torch, SHAPES[1])
    expected = torch.autograd.grad(dense_solve(*inputs, False).sum(), inputs)
    with torch.no_grad():
        inputs[0][:, 0] = inputs[2][:, -1] = np.nan
    torch.testing.assert_close(
        torch.autograd.grad(tridiagonal_solve(*inputs).sum(), inputs), expected
    )
    assert torch.func.jvp(tridiagonal_solve, inputs, inputs)[1].isfinite().all()


def test_overwrite_b_loses_no_gradient(on_torch):
    dl, d, du, b = operands(on_torch, SHAPES[1])
    b = b.detach()
    kept = b.clone()
    assert tridiagonal_solve(dl, d, du, b, overwrite_b=True).requires_grad
    assert torch.equal(b, kept)
    product = d[..., None] * b
    tridiagonal_solve(dl.detach(), d.detach(), du.detach(), b, overwrite_b=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()
