"""The layers."""

from voxlace.compat._missing import not_provided
from voxlace.compat.torchsparse.nn import functional as functional
from voxlace.compat.torchsparse.nn import utils as utils
from voxlace.compat.torchsparse.nn.modules import *  # noqa: F403

__getattr__ = not_provided(__name__)
