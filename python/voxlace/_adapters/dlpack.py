"""Any other producer of DLPack."""

import sys
from collections.abc import Callable

from voxlace import _core
from voxlace._adapters.base import Adapter
from voxlace._adapters.numpy import ADAPTER as NUMPY
from voxlace._types import Array

_CUDA_DEVICE_TYPES = (2, 13)
_DEFAULT_STREAM = 1


class DLPackAdapter(Adapter):
    """Results go through the producer's own `from_dlpack`; without one, they are NumPy arrays on
    the CPU and bare DLPack producers on a GPU. GPU calls use the default stream and wait for it.
    """

    def __init__(self, example: Array) -> None:
        self._from_dlpack = _find_from_dlpack(example)

    def export(self, array: Array) -> object:
        return array.__dlpack__(stream=_DEFAULT_STREAM) if _is_on_gpu(array) else array.__dlpack__()

    def adopt(self, array: _core.Array) -> Array:
        if self._from_dlpack:
            return self._from_dlpack(array)
        return array if _is_on_gpu(array) else NUMPY.adopt(array)

    def copy(self, array: Array) -> Array:
        return _core.Place.of(array, "array").copy(array)

    def version(self, array: Array) -> None:
        return None


def _is_on_gpu(array: Array) -> bool:
    return array.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES


def _find_from_dlpack(array: Array) -> Callable[[_core.Array], Array] | None:
    if hasattr(array, "__array_namespace__"):
        return getattr(array.__array_namespace__(), "from_dlpack", None)
    package = sys.modules.get(type(array).__module__.partition(".")[0])
    return getattr(package, "from_dlpack", None)
