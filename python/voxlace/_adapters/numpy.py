"""NumPy arrays, with bfloat16 from ml_dtypes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from voxlace import _core
from voxlace._adapters.base import Adapter
from voxlace._gate import bind_if_traced
from voxlace._types import Array

_LARGE_BYTES = 1 << 20
_PLAIN_TYPES = frozenset(map(np.dtype, ("int32", "int64", "float32", "float64")))


class NumPyAdapter(Adapter):
    buffer_type = np.ndarray

    def export(self, array: Array) -> object:
        if type(array) is not np.ndarray and np.ma.is_masked(array):
            raise BufferError("it has masked entries; fill them, or leave out their rows")
        if array.flags.aligned:
            try:
                return array.__dlpack__(max_version=(1, 0))
            except (BufferError, TypeError):
                pass
        if array.dtype.name == "bfloat16":
            return _core.Array.from_bfloat16_bits(self.export(array.view(np.uint16)))
        # What DLPack cannot describe: fields of records, the other byte order and, before
        # NumPy 2.1, read-only arrays.
        native = array.dtype.newbyteorder("=")
        try:
            return np.require(array, native, ["ALIGNED", "WRITEABLE"]).__dlpack__()
        except BufferError:
            return array.astype(native, order="C").__dlpack__()

    def adopt(self, array: _core.Array, read_only: bool = False) -> Array:
        view = np.asarray(array.buffer(read_only))
        if array.dtype != "bfloat16":
            return view
        import ml_dtypes

        return view.view(ml_dtypes.bfloat16)

    def adopt_read_only(self, array: _core.Array) -> Array:
        return self.adopt(array, read_only=True)

    def runs_on_cpu(self, array: Array) -> bool:
        return True

    def needs_only_values(self, lhs: Array, rhs: Array) -> bool:
        return type(rhs) is np.ndarray

    def as_bytes(self, mask: Array) -> Array:
        return mask.view(np.uint8)

    def copy(self, array: Array) -> Array:
        """A large one is made by all threads, in memory that is recycled."""
        is_large = type(array) is np.ndarray and array.nbytes >= _LARGE_BYTES
        if is_large and array.dtype in _PLAIN_TYPES:
            return _core.Place.of(array, "array").copy(array)
        return array.copy()

    def protected(self, array: Array) -> Array:
        return np.broadcast_to(array, array.shape)

    def claim_for_writing(self, array: Array, operands: Sequence[Array]) -> bool:
        return bool(array.flags.writeable)

    def bind(self, primitive: Any, arguments: tuple[Any, ...]) -> Any:
        return bind_if_traced(primitive, arguments)  # NumPy's arrays may be mixed with tracers.

    def to_device(self, array: Array, device: Any) -> Array:
        if str(device) != "cpu":
            raise ValueError(
                f"[to] NumPy arrays live on 'cpu', not {device!r}; use PyTorch tensors for a GPU"
            )
        return array


ADAPTER = NumPyAdapter()
