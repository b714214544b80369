"""Pieces of array arithmetic that several rules share."""

from collections.abc import Callable
from typing import Any

from voxlace._adapters import adapter_of
from voxlace._primitives.base import Flags, PerOperand, Primitive, Spec
from voxlace._types import Array, dtype_name

MAX_CHANNELS = 2**15


def astype(array: Array, dtype: object) -> Array:
    return adapter_of(array).astype(array, dtype)


def wide_type(dtype: object) -> str | None:
    """The type in which values of `dtype` are summed."""
    name = dtype_name(dtype)
    return "float32" if name in ("float16", "bfloat16") else name


def averaged(grad: Array, rows: int, add_up: Callable[[Array], Array]) -> Array:
    """`grad` over what the sum `add_up` makes of that many ones."""
    adapter = adapter_of(grad)
    wide = adapter.astype(grad, wide_type(grad.dtype))
    totals = add_up(adapter.full(grad, (rows, 1), 1, wide.dtype))
    return adapter.astype(wide / adapter.namespace.where(totals != 0, totals, 1), grad.dtype)


class Channelwise(Primitive):
    """Treats each channel of its (N, C) operands by itself, so that a batch is more channels."""

    def batch(self, size: int, batched: Flags, *arguments: Any) -> Any:
        topology, *operands = arguments[: 1 + len(batched)]
        channels = operands[0].shape[-1]
        if size * channels > MAX_CHANNELS:
            return None
        xp = adapter_of(operands[0]).namespace
        folded = [
            xp.broadcast_to(operand, (size, operand.shape[-2], channels))
            .swapaxes(0, 1)
            .reshape(operand.shape[-2], size * channels)
            for operand in operands
        ]
        results = self(topology, *folded, *arguments[1 + len(batched) :])
        unfolded = tuple(
            result.reshape(result.shape[0], size, channels).swapaxes(0, 1)
            for result in (results if self.results > 1 else [results])
        )
        return unfolded if self.results > 1 else unfolded[0]


class Selecting(Channelwise):
    """Gives values, and as int32 the row that each came from or -1."""

    reads = ("result",)

    def jvp(self, tangents: PerOperand, result: Any, *arguments: Any) -> Array:
        return adapter_of(tangents[0]).pick_rows(tangents[0], result[1])

    def vjp(self, needs: Flags, grad: Array, result: Any, *arguments: Any) -> PerOperand:
        """For a selection in which no row wins a channel twice."""
        return (adapter_of(grad).place_rows(grad, result[1], arguments[1].shape[0]),)


def rows_like(rows: int, feats: Array) -> Spec:
    return Spec((rows, feats.shape[1]), feats.dtype)


def with_winners(values: Spec) -> tuple[Spec, Spec]:
    return values, Spec(values.shape, "int32")
