"""Features that nobody has had in hand, and that later steps may therefore still join.

Fused steps give the bits of separate ones, so nothing here changes a result. A step is put off
only if the next one joined it the last time, and only if all that it reads is a copy or unread.
"""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any, TypeAlias
from weakref import finalize, ref

import torch
from torch import Tensor, is_inference_mode_enabled
from torch.compiler import is_compiling

from voxlace import _core
from voxlace.torch._modes import is_watched

# The stages of one kernel, in their order. An Enum's members take longer to look up.
LAYER, NORM, SUM, RELU = range(4)


class Habit:
    """What has become of the results of one step of a network."""

    __slots__ = ("is_joined", "of_sum", "stage")

    def __init__(self, stage: int) -> None:
        self.stage = stage
        self.is_joined: bool | None = None
        """Whether each went to a later stage and nowhere else. None before the first has gone."""
        self.of_sum = Habit(SUM) if stage == NORM else None


_habits: dict[int, Habit] = {}


def habit_of(layer: object, stage: int) -> Habit:
    """It is not an attribute, which pickles and copies would take along."""
    if (habit := _habits.get(key := id(layer))) is None:
        habit = _habits[key] = Habit(stage)
        finalize(layer, _habits.pop, key, None)
    return habit


class Loan:
    """Lives for as long as steps that may yet read a tensor. `habit` is why they were put off."""

    __slots__ = ("__weakref__", "habit")

    def __init__(self, habit: Habit) -> None:
        self.habit = habit


Setting: TypeAlias = tuple[bool, Any]


def setting_on(gpu: int) -> Setting:
    """What a step that runs later must find as it was: the mode, and the stream."""
    return is_inference_mode_enabled(), None if gpu < 0 else torch._C._cuda_getCurrentStream(gpu)


class Steps:
    """Work that has been put off. It answers for its result's shape and type, as a tensor would."""

    __slots__ = ("dtype", "factors", "gpu", "loans", "residual", "setting", "shape", "source")
    requires_grad = False

    def __init__(
        self,
        source: _core.DeferredLayer | Tensor,
        factors: _core.Array | None,
        loans: object,
        shape: tuple[int, ...],
        like: Tensor | Steps,
    ) -> None:
        self.source, self.factors, self.loans, self.shape = source, factors, loans, shape
        self.residual: Tensor | None = None
        self.dtype: torch.dtype = like.dtype
        self.gpu: int = like.get_device()
        self.setting: Setting = like.setting if type(like) is Steps else setting_on(self.gpu)

    def followed_by(
        self, factors: _core.Array | None, residual: Tensor | None, loan: Loan | None = None
    ) -> Steps:
        longer = Steps(self.source, factors, (self.loans, loan), self.shape, self)
        longer.residual = residual
        return longer

    def get_device(self) -> int:
        return self.gpu

    def run(self, relu: bool, norm: Any = None, residual: Tensor | None = None) -> Tensor:
        """With these further steps, of which it has none yet."""
        source, norm = self.source, self.factors if norm is None else norm
        residual = self.residual if residual is None else residual
        if type(source) is _core.DeferredLayer:
            return source.run(norm, residual, relu)  # type: ignore[no-any-return]
        return _core.apply_epilogue(source, norm, residual, relu)  # type: ignore[no-any-return]


class Unread:
    """Sparse tensors that share their features share one of these."""

    __slots__ = ("content", "habit", "is_read", "is_used", "loans")

    def __init__(self, content: Tensor | Steps, habit: Habit | None = None) -> None:
        self.content = content
        self.habit = habit
        self.is_read = self.is_used = False
        self.loans: tuple[ref[Loan], ...] = ()

    def read(self) -> Tensor:
        """The features, for someone who may keep them or write to them."""
        feats = self.peek()
        if self.loans:
            feats = self._recall(feats)
        self.is_read = True
        return feats

    def peek(self) -> Tensor:
        """The features, for a step that only reads them, and does so now."""
        self.is_used = True
        if self.habit is not None:
            self.habit.is_joined, self.habit = False, None
        if type(steps := self.content) is Steps:
            with _as_it_was(steps):
                feats = steps.run(False)
            self._settle(steps, feats)
        return self.content  # type: ignore[return-value]

    def join(self, stage: int) -> Tensor | Steps:
        """What a step of that stage starts from."""
        habit, content = self.habit, self.content
        if (
            habit is None
            or self.is_used
            or habit.stage >= stage
            or (type(content) is Steps and content.setting != setting_on(content.gpu))
        ):
            return self.peek()
        self.is_used, habit.is_joined = True, habit.is_joined is not False
        return content

    @staticmethod
    def add(rows: Rows, other: Rows, in_place: bool = False) -> Rows | None:
        """The sum if one of the two comes straight from a norm, and else None."""
        if is_compiling() or is_watched():
            return None
        if not _is_from_norm(rows):
            return Unread.add(other, rows) if not in_place and _is_from_norm(other) else None
        assert type(rows) is Unread and rows.habit is not None
        habit, like = rows.habit.of_sum, rows.content
        residual: Any = other.peek() if type(other) is Unread else other
        if (
            other is rows
            or type(residual) is not Tensor
            or residual.requires_grad
            or residual.shape != like.shape
            or residual.dtype is not like.dtype
            or residual.get_device() != like.get_device()
        ):
            return None
        assert habit is not None
        start: Any = rows.join(SUM)
        total: Tensor | Steps
        if type(start) is not Steps:
            total = start + residual if not in_place else rows.writable(start).add_(residual)
        elif habit.is_joined and can_lend(other, residual):
            total = start.followed_by(start.factors, residual, other.lend(habit))  # type: ignore[union-attr]
        else:
            total = start.run(False, None, residual)
        return rows.become(total, habit) if in_place else Unread(total, habit)

    def lend(self, habit: Habit) -> Loan:
        """For steps that will read the finished features later."""
        loan, living = Loan(habit), self.loans and [x for x in self.loans if x() is not None]
        self.loans = *living, ref(loan)
        return loan

    def become(self, content: Tensor | Steps, habit: Habit | None) -> Unread:
        """The result of a step in place."""
        self.content, self.habit, self.is_used, self.loans = content, habit, False, ()
        return self

    def writable(self, feats: Tensor) -> Tensor:
        """The finished features, which a step is about to overwrite."""
        return self._recall(feats) if self.loans else feats

    def _recall(self, feats: Tensor) -> Tensor:
        """Leaves them to the steps that may still read them, and goes on with a copy."""
        living = [loan for each in self.loans if (loan := each()) is not None]
        for loan in living:
            loan.habit.is_joined = False
        if living:
            _wait(feats)
            with torch.inference_mode(feats.is_inference()):
                self._settle(feats, feats.clone())
        self.loans = ()
        return self.content  # type: ignore[return-value]

    def _settle(self, earlier: Tensor | Steps, feats: Tensor) -> None:
        """The user may have ordered other streams after the layer already, so this waits."""
        _wait(feats)
        if self.content is earlier:  # Else another thread has been quicker.
            self.content = feats


Rows: TypeAlias = Tensor | Unread


def read(rows: Rows) -> Tensor:
    return rows.read() if type(rows) is Unread else rows  # type: ignore[return-value]


def shape_of(rows: Rows) -> tuple[int, ...]:
    return (rows.content if isinstance(rows, Unread) else rows).shape


def can_lend(rows: Rows, content: Tensor | Steps) -> bool:
    return type(rows) is Unread and not rows.is_read and not content.requires_grad


def _is_from_norm(rows: Rows) -> bool:
    return type(rows) is Unread and rows.habit is not None and rows.habit.stage == NORM


def _as_it_was(steps: Steps) -> ExitStack:
    was_inference, stream = steps.setting
    stack = ExitStack()
    stack.enter_context(torch.inference_mode(was_inference))
    if stream is not None:
        fields = dict(zip(("stream_id", "device_index", "device_type"), stream, strict=True))
        stack.enter_context(torch.cuda.stream(torch.cuda.Stream(**fields)))
    return stack


def _wait(feats: Tensor) -> None:
    if feats.is_cuda:
        torch.cuda.synchronize(feats.device)
