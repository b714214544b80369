"""TorchSparse++'s implicit GEMM: on unsorted rows, and sorted by a whole mask or by thirds."""

import importlib
from typing import Any

from torch import Tensor

from bench.libraries.base import Convolution, Library, Sites, Strided
from bench.libraries.peer import Peer

functional = importlib.import_module("torchsparse.nn.functional")
ImplicitGemm = importlib.import_module(
    "torchsparse.nn.functional.conv.func"
).ImplicitGEMMConvolutionFuntion

MASK_PARTS = {"unsorted": 0, "sorted": 1, "split": 3}


def with_axes_reversed(weight: Tensor) -> Tensor:
    """Its odd kernels have the first axis fastest."""
    size = round(len(weight) ** (1 / 3))
    if size % 2 == 0:
        return weight
    return weight.reshape(size, size, size, -1).transpose(0, 2).reshape(weight.shape)


class TorchSparse(Peer):
    name = "torchsparse"
    version = importlib.import_module("torchsparse").__version__

    def __init__(self, variant: str) -> None:
        self.variant = variant
        self.table_alone = MASK_PARTS[variant] == 0
        self.sorting = {
            "ifsort": not self.table_alone,
            "split_mask_num": max(MASK_PARTS[variant], 1),
            "split_mask_num_bwd": 3,
        }

    def kernel_map(self, sites: Sites, size: int, training: bool) -> Any:
        stride, padding = (1, size // 2) if size % 2 == 1 else (2, 0)
        return functional.build_kernel_map(
            *(sites.coords, len(sites.coords), size, stride, padding),
            spatial_range=(sites.batch_size, *sites.extent),
            mode="hashmap_on_the_fly",
            training=training,
            **self.sorting,
        )

    def over(self, kernel_map: Any, transposed: bool = False) -> Convolution:
        return lambda x, weight: ImplicitGemm.apply(x, weight, kernel_map, self.sorting, transposed)

    def submanifold(self, sites: Sites, size: int, training: bool) -> Convolution:
        return self.over(self.kernel_map(sites, size, training))

    def strided(self, sites: Sites, training: bool) -> Strided:
        down = self.kernel_map(sites, 2, training)
        up = functional.transpose_kernel_map(down, training=training, **self.sorting)
        return Strided(sites.halved(down["coords"]), self.over(down), self.over(up, True))

    def import_weight(self, weight: Tensor) -> Tensor:
        return with_axes_reversed(weight)

    def export_weight(self, weight: Tensor) -> Tensor:
        return with_axes_reversed(weight)


def variants() -> list[Library]:
    return [TorchSparse(variant) for variant in MASK_PARTS]
