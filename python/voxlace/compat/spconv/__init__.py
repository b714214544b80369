"""A drop-in for spconv 2.3.8. The names of `spconv.pytorch` can be had from here too."""

from voxlace.compat._missing import not_provided
from voxlace.compat.spconv import constants, core, pytorch, utils
from voxlace.compat.spconv.pytorch import *  # noqa: F403

__version__ = "2.3.8"
SPCONV_VERSION_NUMBERS = [int(number) for number in __version__.split(".")]

__all__ = ["constants", "core", "pytorch", "utils"]
__all__ += pytorch.__all__
__getattr__ = not_provided(__name__)
