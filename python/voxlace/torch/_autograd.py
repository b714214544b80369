"""The two autograd Functions that serve every primitive in eager mode."""

from typing import Any

from torch import Tensor
from torch.autograd import Function, forward_ad

from voxlace._primitives import Primitive
from voxlace.torch import _rules

_FIRST_OPERAND = 2


class Recorded(Function):
    """For reverse mode alone. It takes a third of the time of `Transformed`."""

    @staticmethod
    def forward(ctx: Any, primitive: Primitive, *arguments: Any) -> Any:
        result = primitive.compute(*arguments)
        ctx.save_for_backward(*_rules.remember(ctx, primitive, arguments, result))
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: Any) -> Any:
        return _rules.gradients(ctx, grad, _FIRST_OPERAND)


class Transformed(Recorded):
    """For `torch.func` and forward mode."""

    @staticmethod
    def forward(primitive: Primitive, *arguments: Any) -> Any:  # type: ignore[override]
        return primitive.compute(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        saved = _rules.remember(ctx, inputs[0], inputs[1:], output)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        # PyTorch turns forward mode off here, which would drop the tangents of an enclosing jvp.
        with forward_ad._set_fwd_grad_enabled(True):
            saved = [
                x if x is None else forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors
            ]
            primitive, result, arguments = _rules.recall(ctx, saved)
            given = tangents[_FIRST_OPERAND:][: len(primitive.operands)]
            tangent = primitive.jvp(given, result, *arguments)
        return tangent if primitive.results == 1 else (tangent, *[None] * (primitive.results - 1))

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], primitive: Primitive, *arguments: Any) -> Any:
        of_operands = axes[_FIRST_OPERAND:][: len(primitive.operands)]
        return _rules.mapped(primitive, info.batch_size, of_operands, arguments)


# The C++ call that `apply` ends in, without the microseconds that it spends on `torch.func`.
record = super(Function, Recorded).apply
transform = Transformed.apply
