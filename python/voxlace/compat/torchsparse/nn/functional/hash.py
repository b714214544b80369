"""Finding cells by their hashes, as point-voxel networks do."""

from torch import Tensor
from torch.nn import functional

from voxlace.compat._missing import not_provided
from voxlace.compat._rows import places_in

# 64-bit FNV-1a, in the signed integers that PyTorch has.
_BASIS = 0xCBF29CE484222325 - 2**64
_PRIME = 0x100000001B3


def sphash(coords: Tensor, offsets: Tensor | None = None) -> Tensor:
    """The original's 60-bit hash of each (x, y, z, b): (N,), or (K, N) after adding (K, 3)."""
    if coords.is_floating_point() or coords.shape[1:] != (4,):
        raise ValueError(
            f"[sphash] needs (N, 4) integers, not {coords.dtype} {tuple(coords.shape)}"
        )
    if offsets is not None:
        coords = coords + functional.pad(offsets, (0, 1))[:, None]
    words = coords.long() & 0xFFFFFFFF
    hashes = words.new_full(words.shape[:-1], _BASIS)
    for word in words.unbind(-1):
        hashes = (hashes ^ word) * _PRIME
    return (hashes >> 60 & 0xF) ^ (hashes & 2**60 - 1)


def sphashquery(queries: Tensor, references: Tensor) -> Tensor:
    """For each query, the first place in `references` that holds it, or -1."""
    ordered, rows = references.sort(stable=True)
    return functional.pad(rows, (0, 1), value=-1)[places_in(ordered, queries)]


__getattr__ = not_provided(__name__)
