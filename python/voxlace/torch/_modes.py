"""What PyTorch is doing besides running code. It has no public way to ask most of this."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch._C import (
    _are_functorch_transforms_active,
    _functorch,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as registry

from voxlace import _core
from voxlace._gate import is_recording, recorders

is_any_autocast_enabled = torch._C._is_any_autocast_enabled
without_autocast = torch._C._DisableAutocast


def is_transformed() -> bool:
    """Whether forward mode or `torch.func` is at work."""
    return forward_ad._current_level >= 0 or _are_functorch_transforms_active()


def is_watched() -> bool:
    """The same, or whether a compiler, a tracer, a recorder or a dispatch mode sees each step."""
    return (
        is_dynamo_compiling()
        or forward_ad._current_level >= 0
        or _are_functorch_transforms_active()
        or _len_torch_dispatch_stack() > 0
        or _is_tracing()
        or (is_recording() if recorders else False)
    )


_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
GLOBAL_HOOKS = tuple(getattr(registry, f"_global{name}") for name in _HOOKS)
_OBSERVERS = *_HOOKS, "_compiled_call_impl"

is_observed: Callable[[nn.Module], bool] = partial(_core.has_any, _OBSERVERS, GLOBAL_HOOKS)
"""Whether a call of it does more than `forward`."""
is_altered: Callable[[nn.Module], bool]
is_altered = partial(_core.has_any, (*_OBSERVERS, "forward"), GLOBAL_HOOKS)
"""The same, or whether it has a `forward` in place of that of its class."""


def refuse_jit_trace() -> None:
    if _is_tracing():
        raise NotImplementedError("[voxlace] torch.jit.trace would fix the cells of its example")


def wrappers_of(array: Tensor) -> list[Tensor]:
    """`array` as each level of `torch.func` sees it, from the innermost, and then by itself."""
    levels = [array]
    while _functorch.is_gradtrackingtensor(array) or _functorch.is_batchedtensor(array):
        levels.append(array := _functorch.get_unwrapped(array))
    return levels


def is_batched(array: Tensor) -> bool:
    return any(map(_functorch.is_batchedtensor, wrappers_of(array)))


def is_differentiated(array: Tensor) -> bool:
    """Whether a derivative or a batch would be lost if only the values of `array` were read."""
    refuse_jit_trace()
    if not is_transformed():
        return array.requires_grad and torch.is_grad_enabled()
    levels = wrappers_of(array)
    if is_batched(array) or (torch.is_grad_enabled() and any(x.requires_grad for x in levels)):
        return True
    # The tangent of an enclosing level cannot be seen from this one, so it is assumed.
    return forward_ad._current_level >= 0 and (
        len(levels) > 2 or forward_ad.unpack_dual(array).tangent is not None
    )


@contextmanager
def unwatched() -> Iterator[None]:
    """Tensors made in this block are plain ones, with memory."""
    with torch._C._DisableFuncTorch(), torch._C._DisableTorchDispatch():
        yield
