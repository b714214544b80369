"""What spconv's NumPy voxeliser takes and returns."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxlace.compat._missing import not_provided
from voxlace.compat.cumm.core_cc.tensorview_bind import Activation, Tensor

__all__ = ["Activation", "Tensor", "from_numpy", "gemm"]

gemm = SimpleNamespace(Activation=Activation)


def from_numpy(array: NDArray[Any]) -> Tensor:
    return Tensor(np.asarray(array))


__getattr__ = not_provided(__name__)
