"""Primitives on a sparse matrix's values, but for the products."""

from typing import Any, ClassVar

from voxlace._adapters import adapter_of
from voxlace._primitives.base import Flags, PerOperand, Primitive, Spec
from voxlace._primitives.sparse_patterns import Compressed
from voxlace._types import Array, dtype_name

PATTERN: tuple[str, ...] = Compressed._fields[:5]


def batch_of(pattern: Compressed, *operands: tuple[Array, int]) -> tuple[int, ...]:
    """(B,) or (), from each operand and the rank of one item of it."""
    sizes = [array.shape[0] for array, rank in operands if len(array.shape) > rank]
    return pattern.blocks or tuple([size for size in sizes if size != 1][:1] or sizes[:1])


def as_gradient(grad: Array, operand: Array) -> Array:
    """Undoes the broadcasting and the promotion of `operand`."""
    if grad.shape != operand.shape:
        grad = grad.sum(0).reshape(tuple(operand.shape))
    if grad.dtype == operand.dtype:
        return grad
    if "complex" in str(grad.dtype) and "complex" not in str(dtype_name(operand.dtype)):
        grad = grad.real
    return adapter_of(grad).astype(grad, operand.dtype)


class OnPattern(Primitive):
    """A function of one array and a compressed pattern."""

    reads = PATTERN
    item_rank: ClassVar[int] = 1

    def item_shape(self, pattern: Compressed) -> tuple[int, ...]:
        return (pattern.nnz,)

    def result(self, _: None, operand: Array, *pattern: Any) -> Spec:
        rows = Compressed(*pattern)
        batch = batch_of(rows, (operand, self.item_rank))
        return Spec((*batch, *self.item_shape(rows)), operand.dtype)

    def batch(self, size: int, batched: Flags, _: None, operand: Array, *pattern: Any) -> Array:
        if any(batched[1:]) or Compressed(*pattern).blocks or operand.ndim > self.item_rank + 1:
            return None
        return self(None, operand, *pattern)


class LinearOnPattern(OnPattern):
    linear = ("values",)
    transpose: OnPattern

    def vjp(self, _: Flags, grad: Array, __: None, *arguments: Any) -> PerOperand:
        operand, *pattern = arguments[1:]
        return as_gradient(self.transpose(None, grad, *pattern), operand), *[None] * len(PATTERN)


class Densify(LinearOnPattern):
    def item_shape(self, pattern: Compressed) -> tuple[int, ...]:
        return pattern.height, pattern.width


class ValuesAt(LinearOnPattern):
    item_rank = 2


class RowSoftmax(OnPattern):
    reads = (*PATTERN, "result")

    def jvp(self, tangents: PerOperand, result: Array, _: None, __: Spec, *pattern: Any) -> Array:
        return _through_softmax(tangents[0], result, pattern)

    def vjp(self, _: Flags, grad: Array, result: Array, *arguments: Any) -> PerOperand:
        values, *pattern = arguments[1:]
        return as_gradient(_through_softmax(grad, result, pattern), values), *[None] * len(PATTERN)


def _through_softmax(change: Array, weights: Array, pattern: Any) -> Array:
    """The product with the Jacobian, which is symmetric."""
    weighted = weights * change
    return weighted - weights * row_totals(None, weighted, *pattern)


class Moving(Primitive):
    """Moves values along their last axis."""

    linear = ("values",)

    def batch(self, size: int, batched: Flags, _: None, values: Array, *rest: Any) -> Array:
        return None if any(batched[1:]) or values.ndim > 2 else self(None, values, *rest)


class TakeValues(Moving):
    reads = ("index",)

    def result(self, _: None, values: Array, index: Array, is_distinct: bool) -> Spec:
        return Spec((*values.shape[:-1], index.shape[0]), values.dtype)

    def vjp(self, _: Flags, grad: Array, __: None, *arguments: Any) -> PerOperand:
        values, index, is_distinct = arguments[1:]
        return sum_values(None, grad, index, values.shape[-1], is_distinct), None


class SumValues(Moving):
    reads = ("index",)

    def result(self, _: None, values: Array, index: Array, size: int, is_distinct: bool) -> Spec:
        return Spec((*values.shape[:-1], size), values.dtype)

    def vjp(self, _: Flags, grad: Array, __: None, *arguments: Any) -> PerOperand:
        index, _size, is_distinct = arguments[2:]
        return take_values(None, grad, index, is_distinct), None


class Spoil(Moving):
    """The values, or NaN if there is a fault."""

    reads = ("faults",)

    def result(self, _: None, values: Array, faults: Array) -> Spec:
        return Spec(tuple(values.shape), values.dtype)

    def vjp(self, _: Flags, grad: Array, __: None, *arguments: Any) -> PerOperand:
        return self(None, grad, arguments[2]), None


class ResizeEntries(Moving):
    """It serves index arrays too."""

    def result(self, _: None, values: Array, size: int) -> Spec:
        return Spec((*values.shape[:-1], size), values.dtype)

    def vjp(
        self, _: Flags, grad: Array, __: None, ___: None, values: Spec, size: int
    ) -> PerOperand:
        return (self(None, grad, values.shape[-1]),)


row_softmax = RowSoftmax("sparse_row_softmax")
row_totals = LinearOnPattern("sparse_row_totals")
densify = Densify("sparse_densify")
values_at = ValuesAt("sparse_values_at")
row_totals.transpose, densify.transpose, values_at.transpose = row_totals, values_at, densify

take_values = TakeValues("sparse_take_values")
sum_values = SumValues("sparse_sum_values")
spoil = Spoil("sparse_spoil")
resize_entries = ResizeEntries("sparse_resize_entries")
