"""The layers, which `torchsparse.nn` offers too."""

from voxlace.compat._missing import not_provided, stand_for_files
from voxlace.compat.torchsparse.nn.modules.activation import LeakyReLU, ReLU, SiLU
from voxlace.compat.torchsparse.nn.modules.bev import (
    ToBEVConvolution,
    ToBEVHeightCompression,
    ToBEVReduction,
    ToDenseBEVConvolution,
)
from voxlace.compat.torchsparse.nn.modules.conv import Conv3d
from voxlace.compat.torchsparse.nn.modules.norm import BatchNorm, GroupNorm, InstanceNorm
from voxlace.compat.torchsparse.nn.modules.pooling import GlobalAvgPool, GlobalMaxPool, SparseCrop

__all__ = [
    "BatchNorm",
    "Conv3d",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "GroupNorm",
    "InstanceNorm",
    "LeakyReLU",
    "ReLU",
    "SiLU",
    "SparseCrop",
    "ToBEVConvolution",
    "ToBEVHeightCompression",
    "ToBEVReduction",
    "ToDenseBEVConvolution",
]

stand_for_files(__name__, "crop")
__getattr__ = not_provided(__name__)
