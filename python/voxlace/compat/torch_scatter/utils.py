"""The helper that programs import from the original."""

from voxlace.compat._missing import not_provided
from voxlace.compat.torch_scatter._groups import broadcast

__all__ = ["broadcast"]
__getattr__ = not_provided(__name__)
