"""TorchSparse 2.1, 2.0 and 1.4 on voxlace. `voxlace.compat.install()` names it and the dialect."""

from voxlace.compat._install import torchsparse_dialect
from voxlace.compat._missing import not_provided, stand_for_files
from voxlace.compat.torchsparse import _compile, _forms, backend, backends, nn, utils  # noqa: F401
from voxlace.compat.torchsparse.operators import cat, generative_add
from voxlace.compat.torchsparse.tensor import PointTensor, SparseTensor
from voxlace.compat.torchsparse.utils import tune

__all__ = [
    "PointTensor",
    "SparseTensor",
    "backend",
    "backends",
    "cat",
    "generative_add",
    "nn",
    "tune",
    "utils",
]
__version__ = f"{torchsparse_dialect()}.0"

stand_for_files(__name__, "version")
__getattr__ = not_provided(__name__)
