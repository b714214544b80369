"""Calls of PyTorch's own modules on a drop-in's features. A batch norm and a ReLU can fuse."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from voxlace.torch._fusion import normalize, relu
from voxlace.torch._modules.base import is_only_forward
from voxlace.torch._norm_kernels import state_of
from voxlace.torch._unread import Rows, read

# As PyTorch has them. A subclass or a patch that does something else must be called.
_NORM, _RELU = nn.BatchNorm1d.forward, nn.ReLU.forward


def is_plain_norm(module: nn.Module) -> bool:
    is_norm = type(module).forward is _NORM and isinstance(module, nn.BatchNorm1d)
    return is_norm and is_only_forward(module)


def is_plain_relu(module: nn.Module) -> bool:
    return type(module).forward is _RELU and is_only_forward(module)


def call(module: Any, rows: Rows) -> Any:
    """`module(features)`."""
    if is_dynamo_compiling():
        return module(read(rows))
    if is_plain_relu(module):
        return relu(rows, module.inplace)
    if is_plain_norm(module):
        return forward(module.forward, rows)
    if not isinstance(module, nn.BatchNorm1d):
        return module(read(rows))
    with _OwnArithmetic(module):
        return module(read(rows))


def forward(method: Any, rows: Rows) -> Any:
    """`method(features)`, for the bound `forward` of a module."""
    if not is_dynamo_compiling():
        function, module = method.__func__, method.__self__
        if function is _RELU:
            return relu(rows, module.inplace)
        is_norm = function is _NORM and isinstance(module, nn.BatchNorm1d)
        if is_norm and (out := normalize(module, rows)) is not None:
            return out
    return method(read(rows))


class _OwnArithmetic(TorchFunctionMode):
    """For a norm that must be called. A hook that only looks at it must change no bits."""

    def __init__(self, norm: nn.BatchNorm1d) -> None:
        self.norm = norm

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_own = function is nn.functional.batch_norm and self._is_own(*args, **kwargs)
        out = normalize(self.norm, args[0], counts=False) if is_own else None
        return function(*args, **kwargs or {}) if out is None else read(out)

    def _is_own(self, _: Tensor, mean: Any, var: Any, **options: Any) -> bool:
        norm, given = self.norm, (options["weight"], options["bias"], mean, var)
        settings = options["training"], options["momentum"], options["eps"]
        is_same = all(x is own for x, own in zip(given, state_of(norm), strict=True))
        return is_same and settings == (norm.training, norm.momentum, norm.eps)
