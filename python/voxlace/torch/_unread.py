"""Features that nobody has had in hand. python/bindings/unread.h has their rules."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import TypeAlias
from weakref import ref

import torch
from torch import Tensor

from voxlace import _core
from voxlace._core import Unread as Unread
from voxlace.torch._cuda import stream_at
from voxlace.torch._modes import is_watched

Rows: TypeAlias = Tensor | Unread

_habits: dict[int, tuple[_core.Habits, object]] = {}


def habits_of(layer: object) -> _core.Habits:
    """They are not an attribute, which pickles and copies would take along."""
    if (entry := _habits.get(id(layer))) is None:
        entry = _habits[id(layer)] = _core.Habits(), ref(layer, partial(_habits.pop, id(layer)))
    return entry[0]


def read(rows: Rows) -> Tensor:
    return rows.read() if type(rows) is Unread else rows  # type: ignore[return-value]


def peek(rows: Rows) -> Tensor:
    """The features, for a step that reads them now, and neither keeps them nor writes to them."""
    return rows.peek() if type(rows) is Unread else rows  # type: ignore[return-value]


def fresh(feats: Tensor) -> Rows:
    """A result that shares no memory, and that the user has not seen."""
    is_plain = not is_watched() and type(feats) is Tensor and not feats.requires_grad
    return Unread(feats) if is_plain else feats


def _run_as(work: Callable[[], None], like: Tensor, is_inference: bool, stream: int) -> None:
    gpu = like.get_device()
    on_stream = nullcontext() if gpu < 0 else torch.cuda.stream(stream_at(gpu, stream))
    with torch.inference_mode(is_inference), on_stream:
        work()


def _wait(feats: Tensor) -> None:
    if feats.is_cuda:
        torch.cuda.synchronize(feats.device)


def _copy(feats: Tensor) -> Tensor:
    """One that any stream may use."""
    _wait(feats)
    with torch.inference_mode(feats.is_inference()):
        copy = feats.clone()
    _wait(copy)
    return copy


_core.lend_torch(
    tensor_type=Tensor,
    is_watched=is_watched,
    is_inference_mode=torch.is_inference_mode_enabled,
    is_capturing=torch.cuda.is_current_stream_capturing,
    run_as=_run_as,
    wait=_wait,
    copy=_copy,
)
