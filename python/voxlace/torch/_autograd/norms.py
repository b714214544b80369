"""The autograd nodes of batch norms.

That of a training one takes in any convolution before it and ReLU after it. On a GPU a step waits
for the host, whose time goes by the count of nodes and launches.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import Function

from voxlace import _core
from voxlace._primitives import convolve, without_padding
from voxlace._relation import KernelRelation
from voxlace._sets import PlacedSet
from voxlace.torch._modes import is_any_autocast_enabled, is_watched, without_autocast
from voxlace.torch._rowwise import moments


class Steps(NamedTuple):
    """All that has no gradient."""

    padded: PlacedSet | None
    eps: float
    running: tuple[Tensor | None, Tensor | None, Tensor | None, float]
    """The mean, the variance, the count of batches and the momentum."""
    relu: bool
    relation: KernelRelation | None
    """Of the convolution, if there is one."""
    groups: int


class _Trained(Function):
    @staticmethod
    def forward(ctx: Any, steps: Steps, *operands: Any) -> Any:
        """The operands are the features, then each of the two layers' weight and bias."""
        feats, taps, taps_bias, weight, bias = operands
        padded, eps, running, relu, relation, groups = steps
        convolved = None
        if relation is not None:
            feats = convolved = convolve.compute(relation, feats, taps, taps_bias, groups)
        cells = None if padded is None else padded.in_use()
        out, ctx.factors = _core.train_batch_norm(cells, feats, weight, bias, eps, relu, running)
        ctx.steps, ctx.to_save = steps, (convolved, *operands)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if is_any_autocast_enabled():  # The forward pass has settled the types.
            with without_autocast():
                return _Trained.backward(ctx, grad)
        convolved, feats, taps, taps_bias, weight, bias = ctx.saved_tensors
        padded, eps, _, relu, relation, groups = ctx.steps
        layer = relation, feats, taps, taps_bias, groups
        is_final = not is_grad_enabled() and not is_watched()
        if is_final:
            ctx.maybe_clear_saved_tensors()
            rows = feats if relation is None else convolved
            cells = None if padded is None else padded.in_use()
            grad, *of_norm = _core.batch_norm_grads(
                cells, rows, weight, bias, eps, relu, ctx.factors, grad
            )
        else:  # The saved rows have no history, so they are made again.
            rows = feats if relation is None else convolve(*layer)
            grad, *of_norm = _differentiable_grads(ctx.steps, rows, weight, bias, grad)
        if relation is None:
            return None, grad, None, None, *of_norm
        del rows, convolved  # Their memory can hold the next gradient.
        needs = ctx.needs_input_grad[1:4]
        of_layer = is_final and convolve.compute_vjp(needs, grad, None, *layer)
        return None, *(of_layer or convolve.vjp(needs, grad, None, *layer)), *of_norm


def _differentiable_grads(
    steps: Steps, rows: Tensor, weight: Tensor | None, bias: Tensor | None, grad: Tensor
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    def real(values: Tensor) -> Any:
        return values if steps.padded is None else without_padding(steps.padded, values)

    values = real(rows.to(torch.promote_types(rows.dtype, torch.float32)))
    count, pivot, offset, squares = moments(steps.padded, values)
    count, centred = count.clamp(min=1), values - pivot - offset
    inverse = torch.rsqrt(squares / count + steps.eps)
    scale = inverse if weight is None else inverse * weight
    grad = real(grad.to(values.dtype))
    if steps.relu:
        grad = grad.masked_fill(centred * scale + (0 if bias is None else bias) <= 0, 0)
    units = centred * inverse
    of_weight, of_bias = (grad * units).sum(0), grad.sum(0)
    return (
        real(scale * (grad - (of_bias + units * of_weight) / count)).to(rows.dtype),
        None if weight is None else of_weight.to(weight.dtype),
        None if bias is None else of_bias.to(bias.dtype),
    )


def join_relu(out: Tensor) -> bool:
    """Applies a ReLU in place within the node of `out`, which nothing has used, if it can."""
    node: Any = out.grad_fn
    if not isinstance(getattr(node, "steps", None), Steps) or not is_grad_enabled():
        return False
    node.steps = node.steps._replace(relu=True)
    out.detach().relu_()
    return True


class _Given(Function):
    """With given statistics. It has the bits that the norm has where no gradient is recorded."""

    @staticmethod
    def forward(ctx: Any, feats: Tensor, weight: Any, bias: Any, *statistics: Any) -> Any:
        mean, var, ctx.eps = statistics
        ctx.to_save = feats if ctx.needs_input_grad[1] else None, weight, mean, var
        ctx.bias_dtype = None if bias is None else bias.dtype
        return _core.normalize(None, feats, ("batch_norm", weight, bias, *statistics))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        feats, weight, mean, var = ctx.saved_tensors
        wide, needs = torch.promote_types(grad.dtype, torch.float32), ctx.needs_input_grad
        inverse = torch.rsqrt(var.to(wide) + ctx.eps)
        of_feats = of_weight = of_bias = None
        if needs[0]:
            of_feats = (grad * (inverse if weight is None else inverse * weight)).to(grad.dtype)
        if needs[1]:
            of_weight = (((feats - mean.to(wide)) * grad).sum(0) * inverse).to(weight.dtype)
        if needs[2]:
            of_bias = grad.sum(0, dtype=wide).to(ctx.bias_dtype)
        return of_feats, of_weight, of_bias, None, None, None


# The C++ calls that `apply` ends in, as in `functions`.
train = super(Function, _Trained).apply
normalize_by_given = super(Function, _Given).apply
