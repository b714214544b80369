"""Row-by-row steps: their options, and C++'s checks for frameworks that compute them themselves."""

from typing import Literal, NamedTuple

from voxlace import _core
from voxlace._gate import call
from voxlace._types import Array, BinaryOp


class Activation(NamedTuple):
    kind: str
    slope: float = 0.01
    beta: float = 1.0
    threshold: float = 20.0


class Norm(NamedTuple):
    kind: Literal["batch_norm", "layer_norm", "rms_norm", "group_norm"]
    weight: Array | None
    bias: Array | None
    mean: Array | None
    var: Array | None
    eps: float


def check_activation(activation: Activation) -> None:
    _core.check_activation(activation)


def check_linear(feats: Array, weight: Array) -> None:
    call(_core.check_linear, feats, weight)


def check_norm(feats: Array, norm: Norm) -> None:
    call(_core.check_norm, feats, norm)


def check_operands(op: BinaryOp, lhs: Array, rhs: Array) -> None:
    call(_core.check_operands, op, lhs, rhs)
