"""The checks of C++, for steps that a framework takes with its own operators."""

from voxlace import _core
from voxlace._layers import Activation, Norm
from voxlace._tracing import call
from voxlace._types import Array, BinaryOp


def check_activation(activation: Activation) -> None:
    _core.check_activation(activation)


def check_linear(feats: Array, weight: Array) -> None:
    call(_core.check_linear, feats, weight)


def check_norm(feats: Array, norm: Norm) -> None:
    call(_core.check_norm, feats, norm)


def check_operands(op: BinaryOp, lhs: Array, rhs: Array) -> None:
    call(_core.check_operands, op, lhs, rhs)
