"""Sparse voxel tensors and sparse convolution, for arrays of any framework."""

from voxlace import _adapters, _core, _gate, io, linear, ops, simulation, sparse
from voxlace._backend import backend
from voxlace._core import (
    Ceilings,
    PackedWeight,
    cuda_is_available,
    get_num_threads,
    measure_ceilings,
    release_idle_memory,
    set_num_threads,
)
from voxlace._files import FileSummary
from voxlace._kernel import KernelSpec, kernel_offsets
from voxlace._manager import CacheInfo, CoordinateManager, CoordinateMapKey
from voxlace._model import Model, load
from voxlace._neighbors import NeighborEdges, NeighborRelation
from voxlace._quantized import QuantizedWeight, dequantize_weight, quantize_weight
from voxlace._relation import KernelEdges, KernelRelation
from voxlace._sets import CoordinateSet, OccupancyExpansion, SparseOccupancy
from voxlace._tensor import SparseTensor
from voxlace.sparse._kernel_csr import KernelCsr

__version__: str = _core.version

# A front end, and so its framework, is imported when its first array appears.
_adapters.register("torch", "voxlace.torch._adapter")
_adapters.register("jax", "voxlace.jax._adapter")
_adapters.register("jaxlib", "voxlace.jax._adapter")
_adapters.register("mlx", "voxlace.mlx._adapter")
_gate.register("jax.core", "voxlace.jax._stand_ins")

__all__ = [
    "CacheInfo",
    "Ceilings",
    "CoordinateManager",
    "CoordinateMapKey",
    "CoordinateSet",
    "FileSummary",
    "KernelCsr",
    "KernelEdges",
    "KernelRelation",
    "KernelSpec",
    "Model",
    "NeighborEdges",
    "NeighborRelation",
    "OccupancyExpansion",
    "PackedWeight",
    "QuantizedWeight",
    "SparseOccupancy",
    "SparseTensor",
    "backend",
    "cuda_is_available",
    "dequantize_weight",
    "get_num_threads",
    "io",
    "kernel_offsets",
    "linear",
    "load",
    "measure_ceilings",
    "ops",
    "quantize_weight",
    "release_idle_memory",
    "set_num_threads",
    "simulation",
    "sparse",
]
