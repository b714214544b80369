"""Small helpers. Collation, quantisation and the cache have modules of their own."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from voxlace.compat._missing import not_provided, stand_for_files
from voxlace.compat._rows import to_grid

__all__ = ["make_divisible", "make_ntuple", "make_tensor", "to_dense", "tune"]


def make_ntuple(x: Any, ndim: int) -> tuple[int, ...]:
    """From one value for all axes, or one for each."""
    given = x.tolist() if hasattr(x, "tolist") else x
    values = tuple(given) if isinstance(given, list | tuple) else (given,) * ndim
    if len(values) != ndim:
        raise ValueError(f"[make_ntuple] needs one value or {ndim} of them, but got {x}")
    return values


@lru_cache
def make_tensor(x: tuple[Any, ...], dtype: torch.dtype, device: Any) -> Tensor:
    """Cached, so that a constant goes to the GPU once. Do not edit the result."""
    with torch.inference_mode(False):
        return torch.tensor(x, dtype=dtype, device=device)


def make_divisible(x: int, divisor: int) -> int:
    return x + -x % divisor


def to_dense(feats: Tensor, coords: Tensor, spatial_range: Sequence[int]) -> Tensor:
    """(*spatial_range, C), from rows (b, x, y, z)."""
    return to_grid(feats, coords, spatial_range)


def tune(*args: Any, **kwargs: Any) -> None:
    """Does nothing: voxlace has nothing to tune."""


stand_for_files(__name__, "to_dense tune utils")
__getattr__ = not_provided(__name__)
