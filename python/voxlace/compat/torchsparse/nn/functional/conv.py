"""Convolution: finding a relation in the tensor's caches, and applying it."""

import sys
from collections.abc import Mapping
from typing import Any, TypeAlias

from torch import Tensor

from voxlace._types import Axes
from voxlace.compat._coordinates import Coordinates
from voxlace.compat._install import torchsparse_dialect
from voxlace.compat._missing import not_provided, stand_for_files
from voxlace.compat._multiset import Multiset
from voxlace.compat._taps import Cell
from voxlace.compat.torchsparse._dialect import is_old, units_at
from voxlace.compat.torchsparse._geometry import Rules, forward_link, generative_link
from voxlace.compat.torchsparse.nn.functional import conv_config
from voxlace.compat.torchsparse.tensor import (
    SparseTensor,
    get_allow_negative_coordinates,
    tensor_on,
)
from voxlace.compat.torchsparse.utils import make_ntuple
from voxlace.compat.torchsparse.utils.tensor_cache import KernelMap
from voxlace.torch._fusion import NO_LAYER, Weighted

Config: TypeAlias = Mapping[str, Any] | None
Geometry: TypeAlias = tuple[Cell, Cell, Cell, Cell]
"""Size, stride, padding and dilation."""

_ONES = (1, 1, 1)
# A cache keeps the first relation of each kind, as the original does, and the latest few.
_RECENT_MAPS = 8
_MODES = {
    ("hashmap_on_the_fly", "spconv"): "hashmap_on_the_fly",
    ("hashmap_on_the_fly", "minkowski"): "hashmap_on_the_fly",
    ("hashmap", "spconv"): "hashmap",
    ("hashmap", "minkowski"): "minkowski",
}


def conv3d(*args: Any, **kwargs: Any) -> SparseTensor:
    """conv3d(input, weight, kernel_size, bias=None, stride=1, ...), and then as the dialect has it.

    2.1 goes on with padding, dilation, config, transposed and generative, and the earlier versions
    with dilation and transposed.
    """
    return (_old_conv3d if is_old() else _conv3d)(*args, **kwargs)


def spelled_out(value: Axes, name: str, least: int = 1) -> Cell:
    axes = make_ntuple(value, 3)
    if any(number < least or number != int(number) for number in axes):
        raise ValueError(f"[{name}] needs integers from {least} on, but is {value!r}")
    return tuple(int(number) for number in axes)


def as_taps(kernel: Tensor) -> Tensor:
    return kernel[None] if kernel.dim() == 2 else kernel


def convolve(
    layer: Weighted,
    input: SparseTensor,
    weight: Tensor,
    bias: Tensor | None,
    geometry: Geometry,
    config: Config,
    transposed: bool,
    generative: bool,
) -> SparseTensor:
    if not isinstance(input, SparseTensor):
        raise TypeError(f"[conv3d] needs a SparseTensor, but got {type(input).__name__}")
    size, stride, padding, dilation = geometry
    multiset, caches = input._multiset(), input._caches
    if size == _ONES and stride == _ONES:
        rows = input._rows()
        feats = multiset.one_tap(rows).convolve(layer, rows, weight, bias)
        output = input._like(feats)
        output._coordinates = input._coordinates.kept()
    else:
        if transposed and not generative:
            found, output_stride = _reversed(input, multiset, size, stride, dilation)
        else:
            negatives = get_allow_negative_coordinates()
            rules = Rules(size, stride, padding, input.spatial_range, _mode(config), negatives)
            found, output_stride = (
                _generated(input, multiset, rules)
                if transposed
                else _forward(input, multiset, rules, dilation)
            )
        feats = found.link.convolve(layer, input._rows(), weight, bias)
        output = tensor_on(feats, found.output, output_stride, found.output_range, caches)
    if output._stride not in caches.cmaps:
        coords = output._coordinates.peek()
        caches.cmaps[output._stride] = coords if is_old() else (coords, output.spatial_range)
    return output


def _forward(
    input: SparseTensor, multiset: Multiset, rules: Rules, dilation: Cell
) -> tuple[KernelMap, Cell]:
    (x, y, z), (sx, sy, sz) = input._stride, rules.stride
    output_stride = x * sx, y * sy, z * sz
    known = input._caches.kmaps.setdefault((input._stride, rules.size, rules.stride, dilation), [])
    for found in known:
        if found.link.source is multiset and found.rules == rules and _is_unedited(found, input):
            return found, output_stride
    link, source = forward_link(multiset, rules), input._coordinates.kept()
    output = (
        source if link.output is multiset else Coordinates.of(link.output, units_at(output_stride))
    )
    known.append(KernelMap(rules, link, source, rules.spatial_range, output, rules.output_range))
    del known[1:-_RECENT_MAPS]
    return known[-1], output_stride


def _is_unedited(found: KernelMap, input: SparseTensor) -> bool:
    if found.link.output is found.link.source and found.output is input._coordinates:
        return True  # They have just been read.
    return found.output.multiset() is found.link.output


def _reversed(
    input: SparseTensor, multiset: Multiset, size: Cell, stride: Cell, dilation: Cell
) -> tuple[KernelMap, Cell]:
    """The relation that made the input's rows."""
    finer = _finer(input, stride)
    known = input._caches.kmaps.get((finer, size, stride, dilation), [])
    fitting = [found for found in known if found.link.output is multiset]
    fitting = fitting or [found for found in known if found.link.output.has_rows_of(multiset)]
    fitting = [found for found in fitting if found.source.multiset().has_rows_of(found.link.source)]
    if not fitting:
        raise ValueError(
            f"[conv3d] a transposed layer reverses an earlier one, but the caches hold none from "
            f"stride {finer} onto these {multiset.rows} rows with kernel_size {size}, stride "
            f"{stride} and dilation {dilation}; pass the caches on, and edit only copies of coords"
        )
    rules, link, source, extent, output, output_range = fitting[0]
    if not is_old() and finer in input._caches.cmaps:
        extent = input._caches.cmaps[finer][1]
    return KernelMap(rules, link.T, output, output_range, source, extent), finer


def _generated(input: SparseTensor, multiset: Multiset, rules: Rules) -> tuple[KernelMap, Cell]:
    """The caches forget their relations, and the earlier set at the finer stride."""
    finer = _finer(input, rules.stride)
    units = units_at(finer)
    link = generative_link(multiset, rules, units.stride)
    input._caches.kmaps = {}
    input._caches.cmaps.pop(finer, None)
    ends = input._coordinates, rules.spatial_range, Coordinates.of(link.output, units)
    return KernelMap(rules, link, *ends, rules.output_range), finer


def _finer(input: SparseTensor, stride: Cell) -> Cell:
    return tuple(own // step for own, step in zip(input._stride, stride, strict=True))


def _mode(config: Config) -> str:
    if is_old():
        return torchsparse_dialect()
    default = conv_config.get_default_conv_config()
    config = config or conv_config.get_global_conv_config() or default
    chosen = (
        config.get("kmap_mode") or default["kmap_mode"],
        config.get("downsample_mode") or default["downsample_mode"],
    )
    if chosen not in _MODES:
        raise ValueError(f"[kmap_mode, downsample_mode] {chosen} is not one of {list(_MODES)}")
    return _MODES[chosen]


def _conv3d(
    input: SparseTensor,
    weight: Tensor,
    kernel_size: Axes,
    bias: Tensor | None = None,
    stride: Axes = 1,
    padding: Axes = 0,
    dilation: Axes = 1,
    config: Config = None,
    transposed: bool = False,
    generative: bool = False,
    training: bool = False,
) -> SparseTensor:
    geometry = (
        spelled_out(kernel_size, "kernel_size"),
        spelled_out(stride, "stride"),
        spelled_out(padding, "padding", 0),
        spelled_out(dilation, "dilation"),
    )
    return convolve(
        NO_LAYER, input, as_taps(weight), bias, geometry, config, transposed, generative
    )


def _old_conv3d(
    input: SparseTensor,
    weight: Tensor,
    kernel_size: Axes,
    bias: Tensor | None = None,
    stride: Axes = 1,
    dilation: Axes = 1,
    transposed: bool = False,
    epsilon: float = 0.0,
    mm_thresh: int = 0,
    kmap_mode: str = "hashmap",
) -> SparseTensor:
    return _conv3d(input, weight, kernel_size, bias, stride, 0, dilation, None, transposed)


# In 2.1 this module is a package, which holds the settings.
sys.modules[f"{__name__}.conv_config"] = sys.modules[f"{__name__}.conv_mode"] = conv_config
stand_for_files(__name__, "conv")
__getattr__ = not_provided(__name__)
