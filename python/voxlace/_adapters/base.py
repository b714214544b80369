"""What the operators need from a framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy

from voxlace import _core
from voxlace._rowwise import Activation, Norm
from voxlace._sets import PlacedSet
from voxlace._types import Array, BinaryOp


class Adapter(ABC):
    """Moves one framework's arrays in and out, and binds the primitives to its transformations."""

    # Exchange, called by the bindings.

    exchange_table: object = None
    """A DLPack C exchange table, which replaces `export`, `adopt` and `current_stream`."""

    buffer_type: type | None = None
    """Arrays of exactly this class are read by the buffer protocol where possible, which is quicker
    than `export`. Their buffers must last as long as they do."""

    @abstractmethod
    def export(self, array: Array) -> object:
        """A DLPack capsule or a `_core.Array`, on the same memory if possible."""

    @abstractmethod
    def adopt(self, array: _core.Array) -> Array:
        """The framework's array on the same memory."""

    def adopt_read_only(self, array: _core.Array) -> Array | None:
        """The same, but impossible to write; None if the framework has no such arrays."""
        return None

    needs_export: tuple[Callable[[Array], bool], ...] = ()
    """Tests for the arrays that the exchange table would misread."""

    def blank(self, array: Array) -> Array:
        """For an array whose values cannot be read, one of its shape, type and device."""
        return array

    def as_points(self, array: Array) -> Array:
        """In the type that the framework's mixed precision would give to a search."""
        return array

    def check_precision(  # noqa: B027
        self, points: Array, active_rows: Array | None, voxel_size: Any
    ) -> None:
        """Raises if the framework has narrowed `points` so far that voxels of that size merge."""

    # Threads, memory and streams, for a framework that lends its own.

    uses_openmp = False
    manages_cpu = False
    manages_cuda = False

    def array_maker(self, dtype: str, gpu: int) -> Callable[..., Array]:
        """A function from `*shape` or `()` to a packed array on that GPU, or the CPU for -1."""
        raise NotImplementedError

    def current_stream(self, gpu: int) -> int:
        raise NotImplementedError

    def allows_tf32(self) -> bool:
        """Whether the framework's user has asked for TF32. Float32 calls on a GPU ask."""
        return False

    def order_streams(self, gpu: int, first: int, second: int) -> None:
        """Makes the `second` stream wait for what is now queued on the `first`."""
        raise NotImplementedError

    # Primitives, and the arithmetic that their rules need and frameworks spell differently.

    def bind(self, primitive: Any, arguments: tuple[Any, ...]) -> Any:
        """Calls a `Primitive`. A framework with transformations gives it its rules here."""
        return primitive.compute(*arguments)

    def is_traced(self, array: Array) -> bool:
        """Whether `array` belongs to a transformation, so that only primitives can read it."""
        return False

    def untraced(self) -> AbstractContextManager[object]:
        """A scope in which arrays that are not traced give arrays that can be kept."""
        return nullcontext()

    def runs_on_cpu(self, array: Array) -> bool:
        """A hint that primitives on `array` run on the CPU."""
        return False

    def takes_gradient(self, array: Array) -> bool:
        """A hint that a gradient for `array` will be asked for."""
        return False

    def may_carry_derivative(self, array: Array) -> bool:
        """False only if no derivative can be taken through `array`."""
        return self.is_traced(array)

    def needs_only_values(self, lhs: Array, rhs: Array) -> bool:
        """Whether a kernel that has no derivative and that no tracer sees may take these two."""
        return False

    def constant(self, array: Array) -> Array:
        """The same values, with no derivative."""
        return array

    namespace: Any = numpy
    """For `where`, `concatenate`, `stack`, `broadcast_to`, `moveaxis` and `zeros_like`."""

    def astype(self, array: Array, dtype: object) -> Array:
        """`dtype`, here and below, is a name or the framework's own type."""
        return array.astype(dtype)

    def as_bytes(self, mask: Array) -> Array:
        """Booleans as uint8, perhaps on the same memory. The library has no bool arrays."""
        return self.astype(mask, "uint8")

    def full(self, like: Array, shape: tuple[int, ...], value: float, dtype: object) -> Array:
        """On the device of `like`."""
        return self.namespace.full(shape, value, dtype)

    def sum_rows(self, array: Array, dtype: object) -> Array:
        return array.sum(0, dtype=dtype)

    def pick_rows(self, array: Array, winners: Array) -> Array:
        """out[m, c] = array[winners[m, c], c], or zero where that row is -1."""
        xp = self.namespace
        zeros = self.full(array, (1, array.shape[1]), 0, array.dtype)
        return xp.take_along_axis(xp.concatenate([zeros, array]), winners + 1, 0)

    def place_rows(self, array: Array, winners: Array, rows: int) -> Array:
        """The transpose of `pick_rows`, if no row wins a channel twice."""
        raise NotImplementedError

    # Steps that a framework with gradients takes with its own operators.

    def beside(self, array: Array, other: Array, name: str) -> Array:
        """`other` as the kind of array that `array` is."""
        if type(other) is type(array):
            return other
        return self.adopt(_core.Array.copy_of(other, name))

    def cat_channels(self, parts: Sequence[Array]) -> Array:
        return _core.cat_channels(list(parts))

    def cat_rows(self, parts: Sequence[Array]) -> Array:
        return _core.cat_rows(list(parts))

    def fill_missing(
        self, cells: PlacedSet, row_map: _core.RowMap, rows: Array, fill: float
    ) -> Array:
        """`rows` is what `gather_rows` gave."""
        return _core.fill_missing(cells.native, row_map, rows, fill)

    def combine(self, op: BinaryOp, lhs: Array, rhs: Array) -> Array:
        return _core.combine(op, lhs, rhs)

    def activate(self, feats: Array, activation: Activation) -> Array:
        return _core.activate(feats, activation)

    def normalize(self, cells: PlacedSet, feats: Array, norm: Norm) -> Array:
        return _core.normalize(cells.native, feats, norm)

    def reshape(self, array: Array, shape: tuple[int, ...]) -> Array:
        return _core.reshape(array, shape)

    def to_device(self, array: Array, device: Any) -> Array:
        """`array` itself if it is there already."""
        return array.to_device(device)

    def copy(self, array: Array) -> Array:
        """On memory of its own, with the derivative of `array`."""
        return array.copy()

    def protected(self, array: Array) -> Array:
        """The same values, in an array through which `array` cannot be written."""
        return self.copy(array)

    def version(self, array: Array) -> int | None:
        """A count of the writes to an array from `protected`, or None if nothing tells of them."""
        return 0

    def claim_for_writing(self, array: Array, operands: Sequence[Array]) -> bool:
        """Whether a call that also reads `operands` may write to `array`, as it then will."""
        return False

    def refuse_gradient(self, array: Array, message: str) -> None:  # noqa: B027
        """Raises if a derivative is being taken through `array`, for which there is no rule."""

    def barring_gradient(self, result: Array, sources: Sequence[Array], message: str) -> Array:
        """`result`, which came from `sources` after `refuse_gradient` had passed them.

        A framework that could not tell then raises when a derivative reaches what this returns.
        """
        return result
