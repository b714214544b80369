"""The few names of cumm, spconv's base library, that spconv's users and their pickles need."""

from voxlace.compat._missing import not_provided
from voxlace.compat.cumm import tensorview

__all__ = ["tensorview"]
__version__ = "0.7.11"
__getattr__ = not_provided(__name__)
