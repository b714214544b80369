"""Preparing inputs and weights."""

from voxlace.compat._missing import not_provided, stand_for_files
from voxlace.compat.minkowski.utils import gradcheck
from voxlace.compat.minkowski.utils._summary import summary
from voxlace.compat.minkowski.utils.collation import (
    SparseCollation,
    batch_sparse_collate,
    batched_coordinates,
    sparse_collate,
)
from voxlace.compat.minkowski.utils.init import kaiming_normal_
from voxlace.compat.minkowski.utils.quantization import (
    fnv_hash_vec,
    ravel_hash_vec,
    sparse_quantize,
    unique_coordinate_map,
)

__all__ = [
    "SparseCollation",
    "batch_sparse_collate",
    "batched_coordinates",
    "fnv_hash_vec",
    "gradcheck",
    "kaiming_normal_",
    "ravel_hash_vec",
    "sparse_collate",
    "sparse_quantize",
    "summary",
    "unique_coordinate_map",
]

stand_for_files(__name__, "summary")
__getattr__ = not_provided(__name__)
