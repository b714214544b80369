"""What the benchmark asks of a library."""

import abc
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from bench.cells import ALGEBRA_SUITES, SUITES, Cell
from bench.matrices import Matrix
from bench.systems import Solver, Systems
from bench.timing import Run

# Features and a weight to features, over a relation that is already built.
Convolution = Callable[[Tensor, Tensor], Tensor]


def allows_tf32() -> bool:
    """Unless the run asks for TF32, float32 means float32 for every library."""
    return torch.get_float32_matmul_precision() != "highest"


@dataclass(frozen=True)
class Sites:
    """Coordinates (rows, 4), with the bounds that peers need to be told."""

    coords: Tensor
    batch_size: int
    extent: tuple[int, ...]

    def halved(self, coords: Tensor) -> "Sites":
        return Sites(coords, self.batch_size, tuple(length // 2 for length in self.extent))


@dataclass(frozen=True)
class Strided:
    """A size-2 stride-2 relation: its coarse sites, the way there, and the way back."""

    coarse: Sites
    down: Convolution
    up: Convolution


@dataclass(frozen=True)
class NeighborSearch:
    # What is timed.
    run: Callable[[], Any]
    # From what `run` returned to each edge's query and source row, in any order.
    edges: Callable[[Any], tuple[Tensor, Tensor]]


class Library(abc.ABC):
    name: str
    version: str
    variant = ""
    suites: Collection[str] = SUITES.keys() - {"pooling", "neighbors", *ALGEBRA_SUITES}
    # The devices on which it keeps memory between calls, where the gauges cannot see it.
    keeps_memory_on: tuple[str, ...] = ()
    # It runs on the CPU whatever the device.
    on_host = False
    # Its relation is a neighbour table, without the sorting that its faster variants need.
    table_alone = False
    # Weights are (C_out, k, k, k, C_in) and not (taps, C_in, C_out).
    outputs_first = False

    @abc.abstractmethod
    def submanifold(self, sites: Sites, size: int, training: bool) -> Convolution: ...

    @abc.abstractmethod
    def strided(self, sites: Sites, training: bool) -> Strided: ...

    def ready_submanifold(self, sites: Sites) -> Convolution:
        """A size-3 relation, with whatever its first convolution would otherwise build."""
        return self.submanifold(sites, 3, training=False)

    def neighbor_search(self, sites: Sites, cell: Cell) -> NeighborSearch:
        raise NotImplementedError

    def sparse_product(self, matrix: Matrix, x: Tensor) -> Run:
        raise NotImplementedError

    def transposed_values(self, matrix: Matrix) -> Run:
        raise NotImplementedError

    def tridiagonal_solver(self, systems: Systems) -> Solver:
        raise NotImplementedError

    def enters(self, cell: Cell) -> bool:
        return cell.suite in self.suites

    def import_weight(self, weight: Tensor) -> Tensor:
        """From (taps, C_in, C_out) to the library's own layout."""
        if not self.outputs_first:
            return weight
        size = round(len(weight) ** (1 / 3))
        return weight.permute(2, 0, 1).reshape(-1, size, size, size, weight.shape[1]).contiguous()

    def export_weight(self, weight: Tensor) -> Tensor:
        return weight.flatten(1, 3).permute(1, 2, 0) if self.outputs_first else weight

    @abc.abstractmethod
    def layers(self) -> Any:
        """A namespace with the modules of `voxlace.torch`."""

    @abc.abstractmethod
    def tensor(self, sites: Sites, feats: Tensor) -> Any:
        """An input for `layers`, with no relation cached."""

    def frame(self, network: nn.Module) -> Callable[[Sites, Tensor], Tensor]:
        """Runs a network on coordinates that it has not seen."""
        return lambda sites, feats: network(self.tensor(sites, feats)).feats

    def __str__(self) -> str:
        return f"{self.name}:{self.variant}" if self.variant else self.name


class AlgebraOnly(Library):
    def refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError(f"{self.name} has no sparse convolution")

    submanifold = strided = layers = tensor = refuse
