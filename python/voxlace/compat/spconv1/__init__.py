"""A drop-in for the convolutions of spconv 1.2.1, on those of spconv 2."""

from voxlace.compat._missing import not_provided, stand_for_files
from voxlace.compat.spconv.core import ConvAlgo
from voxlace.compat.spconv.pytorch.modules import (
    RemoveGrid,
    SparseModule,
    SparseSequential,
    ToDense,
)
from voxlace.compat.spconv1._tensor import SparseConvTensor
from voxlace.compat.spconv1.conv import (
    SparseConv2d,
    SparseConv3d,
    SparseConv4d,
    SparseConvTranspose2d,
    SparseConvTranspose3d,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SubMConv2d,
    SubMConv3d,
    SubMConv4d,
)

__version__ = "1.2.1"

__all__ = [
    "ConvAlgo",
    "RemoveGrid",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConv4d",
    "SparseConvTensor",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseModule",
    "SparseSequential",
    "SubMConv2d",
    "SubMConv3d",
    "SubMConv4d",
    "ToDense",
]
stand_for_files(__name__, "modules")
__getattr__ = not_provided(__name__)
