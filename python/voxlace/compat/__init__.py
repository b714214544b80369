"""Drop-ins that run spconv, MinkowskiEngine and TorchSparse models on voxlace."""

from voxlace.compat._errors import NotProvidedError
from voxlace.compat._install import install, torchsparse_dialect, uninstall

__all__ = ["NotProvidedError", "install", "torchsparse_dialect", "uninstall"]
