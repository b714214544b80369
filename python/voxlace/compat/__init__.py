"""Drop-ins that run spconv, MinkowskiEngine and TorchSparse models on voxlace."""

from voxlace.compat._install import install, torchsparse_dialect, uninstall
from voxlace.compat._missing import NotProvidedError

__all__ = ["NotProvidedError", "install", "torchsparse_dialect", "uninstall"]
