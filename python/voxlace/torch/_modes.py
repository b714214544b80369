"""What PyTorch is doing besides running code. It has no public way to ask most of this."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch._C import (
    _are_functorch_transforms_active,
    _functorch,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.nn.modules import module as registry

from voxlace._gate import is_recording, recorders

is_any_autocast_enabled = torch._C._is_any_autocast_enabled
without_autocast = torch._C._DisableAutocast


def is_transformed() -> bool:
    """Whether forward mode or `torch.func` is at work."""
    return forward_ad._current_level >= 0 or _are_functorch_transforms_active()


def is_watched() -> bool:
    """The same, or whether a tracer, a recorder or a dispatch mode must see each operator."""
    return bool(
        forward_ad._current_level >= 0
        or _are_functorch_transforms_active()
        or _len_torch_dispatch_stack()
        or _is_tracing()
        or (recorders and is_recording())
    )


def is_observed(module: nn.Module) -> bool:
    """Whether a call of it does more than `forward`."""
    own = module.__dict__  # Quicker than a module's attributes.
    return bool(
        own["_forward_hooks"]
        or own["_forward_pre_hooks"]
        or own["_backward_hooks"]
        or own["_backward_pre_hooks"]
        or own.get("_compiled_call_impl")
        or registry._global_forward_hooks
        or registry._global_forward_pre_hooks
        or registry._global_backward_hooks
        or registry._global_backward_pre_hooks
    )


def is_only_forward(module: nn.Module) -> bool:
    """Whether a call of it would run its class's `forward`, and nothing else."""
    is_patched = "forward" in module.__dict__ or type(module).__call__ is not _CALL
    return not (is_patched or is_observed(module))


_CALL = nn.Module.__call__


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
