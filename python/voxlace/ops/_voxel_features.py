"""A network's input, computed from points by the function that the model runtime calls."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from voxlace import _core
from voxlace._adapters import NoGradient, adapter_of
from voxlace._arguments import as_names
from voxlace._gate import call, place_of
from voxlace._tensor import SparseTensor, tensor_on_new_set
from voxlace._types import Array, RealAxes

VoxelFeature: TypeAlias = Literal["occupancy", "offset", "offset_min", "offset_max"]


def voxel_features(
    points: Array,
    voxel_size: RealAxes,
    features: Sequence[VoxelFeature] = ("occupancy",),
    *,
    feats: Array | None = None,
    batch_indices: Array | None = None,
) -> tuple[SparseTensor, Array]:
    """The voxels of `points`, (N, D), on a grid at the world's origin, and each point's row or -1.

    The float32 channels are `features` in order, then the mean of `feats`, (N, C). "occupancy" is
    a one. "offset", "offset_min" and "offset_max" have D channels each: the mean, least and
    greatest `voxel_fractions` of the voxel's points. There is no gradient.
    """
    message = "[voxel_features] has no gradient for the points or the feats; detach them"
    barred = NoGradient(message, points=points, feats=feats)
    cells, values, inverse = call(
        _core.voxel_features,
        points,
        batch_indices,
        voxel_size,
        as_names(features, "features"),
        feats,
    )
    adapter_of(points).check_precision(points, None, voxel_size)
    return tensor_on_new_set(cells, place_of(points, "points"), barred(values)), inverse
