"""FlexGEMM's sparse tensor, which is three separate arguments."""

from collections.abc import Sequence

from torch import Tensor

from voxlace.compat._box import NO_LIMIT, Box
from voxlace.compat._errors import UsageError
from voxlace.compat._indices import check_integers
from voxlace.compat._multiset import Multiset
from voxlace.compat._points import floored


def check_rows(feats: Tensor, coords: Tensor) -> None:
    check_integers("coords", coords)
    if feats.dim() != 2 or coords.shape != (len(feats), 4):
        raise UsageError(
            "[feats, coords] need shapes (N, C) and (N, 4), "
            f"but have {tuple(feats.shape)} and {tuple(coords.shape)}"
        )


def indexed(coords: Tensor, shape: Sequence[int]) -> Multiset:
    """The original would take a cell outside `shape` for another one."""
    if len(shape) < 4:
        raise UsageError(f"[shape] needs to end in (C, W, H, D), but is {tuple(shape)}")
    sizes = [int(size) for size in shape[-3:]]
    multiset = Multiset.read_with_box(floored(coords))
    if not multiset.lies_within(Box((0, 0, 0, 0), (NO_LIMIT, *[size - 1 for size in sizes]))):
        lowest, highest = (list(ends[1:]) for ends in multiset.box())
        raise UsageError(f"[coords] run from {lowest} to {highest}, outside the shape {sizes}")
    return multiset
