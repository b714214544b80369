"""spconv's masked implicit GEMM, and its native algorithm, the only one in its CPU wheel."""

import ctypes
import importlib
from collections.abc import Callable
from typing import Any

from torch import Tensor

from bench.libraries.base import Convolution, Library, Sites, Strided
from bench.libraries.peer import Peer


class Spconv(Peer):
    """Calls the functions beneath the modules, which cannot keep a strided relation."""

    variant = "native"
    outputs_first = True

    def __init__(self, package: str) -> None:
        self.name = package
        self.version = importlib.import_module(package).__version__
        self.ops = importlib.import_module(f"{package}.pytorch.ops")
        self.functional = importlib.import_module(f"{package}.pytorch.functional")
        self.algorithm = self.ops.ConvAlgo.Native

    def geometry(self, sites: Sites, size: int) -> tuple[Any, ...]:
        """The arguments that each of spconv's relation builders starts with."""
        submanifold = size % 2 == 1
        stride, padding = (1, size // 2) if submanifold else (2, 0)
        kernel = ([value] * 3 for value in (size, stride, padding, 1, 0))
        bounds = (sites.batch_size, list(sites.extent))
        return (sites.coords, *bounds, self.algorithm, *kernel, submanifold, False)

    def over(self, conv: Callable[..., Tensor], pairs: list[Tensor], out: Tensor) -> Convolution:
        return lambda feats, weight: conv(feats, weight, *pairs, len(out), self.algorithm)

    def submanifold(self, sites: Sites, size: int, training: bool) -> Convolution:
        _, *pairs = self.ops.get_indice_pairs(*self.geometry(sites, size))
        return self.over(self.functional.indice_subm_conv, pairs, sites.coords)

    def strided(self, sites: Sites, training: bool) -> Strided:
        coarse, *pairs = self.ops.get_indice_pairs(*self.geometry(sites, 2))
        return Strided(
            sites.halved(coarse),
            down=self.over(self.functional.indice_conv, pairs, coarse),
            up=self.over(self.functional.indice_inverse_conv, pairs, sites.coords),
        )


class Masked(Spconv):
    variant = "masked"

    def __init__(self, package: str) -> None:
        super().__init__(package)
        self.algorithm = self.ops.ConvAlgo.MaskImplicitGemm

    def gemm(
        self, tables: list[Any], masks: Any, out: Tensor, training: bool, submanifold: bool
    ) -> Convolution:
        """`tables` has pairs, sorted masks and their order, each forward and then backward."""
        rest = (len(out), masks, training, submanifold)
        if training:
            return lambda x, weight: self.functional.implicit_gemm(x, weight, *tables, *rest)
        forward = tables[::2]
        return lambda x, weight: self.ops.implicit_gemm(x, weight, *forward, *rest)[0]

    def submanifold(self, sites: Sites, size: int, training: bool) -> Convolution:
        build = self.ops.get_indice_pairs_implicit_gemm
        _, _, *tables, masks = build(*self.geometry(sites, size), is_train=training)
        return self.gemm(tables, masks, sites.coords, training, submanifold=True)

    def strided(self, sites: Sites, training: bool) -> Strided:
        build = self.ops.get_indice_pairs_implicit_gemm
        coarse, _, *tables, masks = build(*self.geometry(sites, 2), is_train=True)
        swapped = [tables[index ^ 1] for index in range(len(tables))]
        return Strided(
            sites.halved(coarse),
            down=self.gemm(tables, masks, coarse, training, submanifold=False),
            up=self.gemm(swapped, masks, sites.coords, training, submanifold=False),
        )


def on_one_thread(function: Callable[..., None]) -> Callable[..., None]:
    openmp = ctypes.CDLL(None)  # PyTorch's, to which spconv's calls are bound as well

    def call(*arguments: object) -> None:
        threads = openmp.omp_get_max_threads()
        openmp.omp_set_num_threads(1)
        try:
            function(*arguments)
        finally:
            openmp.omp_set_num_threads(threads)

    return call


def variants() -> list[Library]:
    library = Spconv("spconv")
    if not library.ops.CPU_ONLY_BUILD:
        return [Masked("spconv"), library]
    # Its backward pass asks for a CUDA stream even on the CPU.
    vars(library.ops)["get_current_stream"] = lambda: 0
    # Its scatter's threads share two pointers, which makes results several percent wrong.
    native = library.ops.SpconvOps
    native.scatter_add_cpu = on_one_thread(native.scatter_add_cpu)
    return [library]
