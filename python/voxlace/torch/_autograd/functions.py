"""The two autograd Functions that serve every primitive in eager mode."""

from typing import Any

from torch.autograd import Function, forward_ad

from voxlace._primitives import Primitive
from voxlace.torch._autograd.rules import gradients, mapped, recall, remember
from voxlace.torch._modes import without_autocast


class Recorded(Function):
    """For reverse mode alone. It takes a third of the time of `Transformed`."""

    @staticmethod
    def forward(ctx: Any, primitive: Primitive, *arguments: Any) -> Any:
        result = primitive.compute(*arguments)
        ctx.to_save = tuple(remember(ctx, primitive, arguments, result))  # save_for_backward
        return result

    backward: Any = staticmethod(gradients)


class Transformed(Recorded):
    """For `torch.func` and forward mode."""

    @staticmethod
    def forward(primitive: Primitive, *arguments: Any) -> Any:  # type: ignore[override]
        return primitive.compute(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        saved = remember(ctx, inputs[0], inputs[1:], output)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        # PyTorch turns forward mode off here, which would drop the tangents of an enclosing jvp.
        with forward_ad._set_fwd_grad_enabled(True), without_autocast():
            saved = [
                x if x is None else forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors
            ]
            primitive, result, arguments = recall(ctx.call, saved)
            given = tangents[2 : 1 + primitive.end_of_operands]
            tangent = primitive.jvp(given, result, *arguments)
        return tangent if primitive.results == 1 else (tangent, *[None] * (primitive.results - 1))

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], primitive: Primitive, *arguments: Any) -> Any:
        of_operands = axes[2 : 1 + primitive.end_of_operands]
        return mapped(primitive, info.batch_size, of_operands, arguments)


# `apply` spends microseconds on `torch.func` before it calls C++, so this calls C++ directly.
record = super(Function, Recorded).apply
transform = Transformed.apply
