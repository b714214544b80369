"""Tensors that a function closes over, which autograd does not see among its arguments."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _functorch
from torch.autograd import Function, forward_ad
from torch.overrides import TorchFunctionMode

from voxlace.linear._trees import leaves_of

is_wrapped = _functorch.is_functorch_wrapped_tensor


def _refusal(name: str) -> RuntimeError:
    return RuntimeError(
        f"[{name}] closes over a tensor that is differentiated, which works for one plain backward "
        "pass alone; pass the tensor in res, or detach it"
    )


class ClosureWatch(TorchFunctionMode):
    """Refuses tensors of an enclosing transformation, which would pass for constants here."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not _are_functorch_transforms_active() and any(map(_varies, leaves_of([args, kwargs]))):
            raise _refusal(self.name)
        return func(*args, **kwargs)


def _varies(value: object) -> bool:
    if not isinstance(value, Tensor):
        return False
    if not is_wrapped(value):
        with forward_ad._set_fwd_grad_enabled(True):
            return forward_ad.unpack_dual(value).tangent is not None
    if _functorch.is_dead_tensor_wrapper(value):  # type: ignore[attr-defined]
        return False
    may_have_tangent = forward_ad._current_level >= 0
    if _functorch.is_batchedtensor(value) or value.requires_grad or may_have_tangent:
        return True
    return _varies(_functorch.get_unwrapped(value))


class _Joined(Function):
    @staticmethod
    def forward(ctx: Any, name: str, result: Tensor, closure_result: Tensor) -> Tensor:
        ctx.function_name = name
        return result.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        if torch.is_grad_enabled():  # The mixed derivative of the two is not known.
            raise _refusal(ctx.function_name)
        return None, grad, grad


def joined(name: str, result: Tensor, closure_result: Tensor) -> Tensor:
    """`result`, with a gradient that also reaches the tensors behind `closure_result`."""
    if is_wrapped(result) or forward_ad._current_level >= 0:
        raise _refusal(name)
    both: Tensor = _Joined.apply(name, result, closure_result)
    return both
