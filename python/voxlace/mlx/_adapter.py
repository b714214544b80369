"""MLX arrays. Arguments are evaluated and read in place; results are copied into MLX's memory."""

from typing import Any

import mlx.core as mx
import numpy as np

from voxlace import _core
from voxlace._adapters.numpy import ADAPTER as NUMPY
from voxlace._functional import FunctionalAdapter
from voxlace._primitives.arithmetic import wide_type
from voxlace._types import Array, dtype_name
from voxlace.mlx import _binder


def _as_dtype(dtype: object) -> Any:
    return getattr(mx, str(dtype_name(dtype)))


class MlxAdapter(FunctionalAdapter):
    def export(self, array: Array) -> object:
        is_bfloat16 = array.dtype == mx.bfloat16
        values = array.view(mx.uint16) if is_bfloat16 else array
        try:
            mx.eval(values)
        except ValueError as error:
            if "transformations" not in str(error):
                raise
            raise TypeError(
                "[voxlace] reads its arguments at once, which mx.compile and mx.vmap forbid; "
                "compile the steps between its operators"
            ) from error
        exported = NUMPY.export(np.asarray(values))
        return _core.Array.from_bfloat16_bits(exported) if is_bfloat16 else exported

    def adopt(self, array: _core.Array) -> Array:
        values = np.asarray(array.buffer(True))
        if array.dtype == "bfloat16":
            return mx.array(values).view(mx.bfloat16)
        return mx.array(values, dtype=_as_dtype(array.dtype))

    bind = staticmethod(_binder.bind)
    barring_gradient = staticmethod(_binder.barring_gradient)
    namespace = mx
    sigmoid = staticmethod(mx.sigmoid)
    erf = staticmethod(mx.erf)
    constant = staticmethod(mx.stop_gradient)

    def may_carry_derivative(self, array: Array) -> bool:
        """MLX does not tell."""
        return True

    def copy(self, array: Array) -> Array:
        return mx.array(array)

    def version(self, array: Array) -> None:
        return None

    def astype(self, array: Array, dtype: object) -> Array:
        return array.astype(_as_dtype(dtype))

    def full(self, like: Array, shape: tuple[int, ...], value: float, dtype: object) -> Array:
        return mx.full(shape, value, _as_dtype(dtype))

    def sum_rows(self, array: Array, dtype: object) -> Array:
        return self.astype(self.astype(array, wide_type(dtype)).sum(0), dtype)

    def to_device(self, array: Array, device: Any) -> Array:
        """MLX's arrays belong to no device."""
        return array


ADAPTER = MlxAdapter()
