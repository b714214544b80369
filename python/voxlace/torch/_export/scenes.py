"""Other scenes than the example, made from it, on which export tries a file."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from voxlace._tensor import SparseTensor
from voxlace.torch._export.network import Scene

_MOST_ROWS = 2000
_FEWEST_ROWS = 16
_ALIGNED = 64  # No more, since a dense grid may reach that far.

SMALLER, LARGER = "a smaller scene", "a larger scene"


def scenes_from(example: Scene) -> Iterator[tuple[str, Scene]]:
    sparse = {name: x for name, x in example.items() if isinstance(x, SparseTensor)}
    plain = {name: x for name, x in example.items() if isinstance(x, Tensor)}
    yield "the example", example
    yield "other values", with_other_values(example)
    for kind, change in _CHANGES.items():
        others = _resized(plain, kind) if kind in (SMALLER, LARGER) else {}
        if sparse or others:
            yield kind, example | others | {name: change(x) for name, x in sparse.items()}


def with_other_values(example: Scene) -> Scene:
    def changed(x: Tensor) -> Tensor:
        return torch.where(_is_whole(x), x, x * 0.875) if x.is_floating_point() else x

    return {
        name: changed(x) if isinstance(x, Tensor) else x.replace(changed(x.feats))
        for name, x in example.items()
    }


def _is_whole(x: Tensor) -> Tensor:
    """For each column, whether it holds integers, as one of batch indices does."""
    return (x == x.round()).all(0) if x.dim() == 2 and len(x) >= _FEWEST_ROWS else x != x


def _resized(tensors: dict[str, Tensor], kind: str) -> dict[str, Tensor]:
    """The longest tensors are taken to have a row for each point."""
    rows = max((len(x) for x in tensors.values() if x.dim()), default=0)
    resized = {}
    for name, x in tensors.items() if rows >= _FEWEST_ROWS else ():
        if x.dim() and len(x) == rows:
            resized[name] = (
                torch.stack([x, _other_rows(x)], 1).flatten(0, 1) if kind == LARGER else x[::2]
            )
        elif x.dim() == 1 and len(x) and x[-1] == rows:  # Where each batch item's points end.
            resized[name] = 2 * x if kind == LARGER else (x + 1) // 2
    return resized


def _other_rows(x: Tensor) -> Tensor:
    """Cells move along their last axis, and positions a little along theirs."""
    if x.dim() != 2 or x.dtype is torch.bool or not x.shape[1]:
        return x
    moved = x.clone()
    if x.is_floating_point():
        return torch.where(_is_whole(x), x, torch.lerp(x, x.roll(1, 0), 0.25))
    moved[:, -1] += x[:, -1].max() - x[:, -1].min() + 1
    return moved


def _part_of(x: SparseTensor, highest: int | None = None) -> SparseTensor:
    """Most of one batch item, cut off along the first axis, and moved to end at `highest`."""
    coords = x.coords
    rows = (coords[:, 0] == coords[0, 0]).nonzero()[:, 0]
    rows = rows[coords[rows, 1].argsort(stable=True)[: min(_MOST_ROWS, 1 + len(rows) * 3 // 4)]]
    coords = coords[rows]
    coords[:, 0] = 0
    if highest is not None:
        coords = _moved(coords, highest - coords.amax(0))
    return SparseTensor(coords, x.feats[rows], x.stride)


def _twice(x: SparseTensor) -> SparseTensor:
    """Equal features would tie wherever a network picks the greatest."""
    coords = x.coords
    beside = _moved(coords, coords.amax(0) - coords.amin(0) + 1)
    if torch.equal(beside, coords):
        return x
    return SparseTensor(torch.cat([coords, beside]), torch.cat([x.feats, x.feats * 0.75]), x.stride)


def _batched(x: SparseTensor) -> SparseTensor:
    """With more batch items than `x`, of which the last is a part of the first."""
    part = _part_of(x)
    coords = part.coords
    coords[:, 0] = x.coords[:, 0].max() + 1
    return SparseTensor(torch.cat([x.coords, coords]), torch.cat([x.feats, part.feats]), x.stride)


def _moved(coords: Tensor, by: Tensor | int) -> Tensor:
    """The batch index stays, and so does an axis of zeros, which may be how a line is held."""
    moves = coords.any(0)
    moves[0] = False
    return torch.where(moves, coords + by, coords)


# What strided layers keep at a scene's edge depends on how that divides by their strides.
_CHANGES: dict[str, Callable[[SparseTensor], SparseTensor]] = {
    SMALLER: _part_of,
    LARGER: _twice,
    "a batched scene": _batched,
    "a shifted scene": lambda x: _part_of(x, _ALIGNED),
    "another shifted scene": lambda x: _part_of(x, _ALIGNED - 1),
    "a partly negative scene": lambda x: _part_of(x, 2),
}
