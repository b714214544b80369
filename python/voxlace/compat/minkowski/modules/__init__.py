"""Building blocks of networks."""

from voxlace.compat._missing import not_provided
from voxlace.compat.minkowski.modules import resnet_block, senet_block

__all__ = ["resnet_block", "senet_block"]

__getattr__ = not_provided(__name__)
