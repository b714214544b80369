"""What spconv's NumPy voxeliser takes and returns."""

from types import SimpleNamespace
from typing import Any

from numpy.typing import NDArray

from voxlace.compat._missing import not_provided
from voxlace.compat._points import as_tensor
from voxlace.compat.cumm.core_cc.tensorview_bind import Activation, Tensor

__all__ = ["Activation", "Tensor", "from_numpy", "gemm"]

gemm = SimpleNamespace(Activation=Activation)


def from_numpy(array: NDArray[Any]) -> Tensor:
    return Tensor(as_tensor(array))


__getattr__ = not_provided(__name__)
