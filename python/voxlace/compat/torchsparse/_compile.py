"""What `torch.compile` traces in place of TorchSparse's layers."""

from typing import Any

import torch
from torch import Tensor

from voxlace._types import PoolMode
from voxlace.compat import _compile as shared
from voxlace.compat.torchsparse import _dialect
from voxlace.compat.torchsparse._geometry import Rules
from voxlace.compat.torchsparse.nn.functional import _rowwise, conv
from voxlace.compat.torchsparse.tensor import LateRange, SparseTensor, tensor_on
from voxlace.compat.torchsparse.utils import tensor_cache
from voxlace.torch._compile.plans import describe
from voxlace.torch._compile.steps import run, step
from voxlace.torch._fusion import NO_LAYER, Weighted
from voxlace.torch._polyfills.base import polyfill_of

describe(_dialect._FinestUnits, "stride _scale")
describe(SparseTensor, "feats _coordinates _stride _range _caches", _is_settled=True)


@step
def _find_cache(like: Tensor) -> Any:
    return torch.empty_like(like), tensor_cache.cache_for_new_tensor()


@polyfill_of(tensor_cache.cache_for_new_tensor)
def _cache_for_new_tensor() -> tensor_cache.TensorCache:
    like = torch.empty(0, dtype=torch.float32, device="cpu")
    return tensor_cache.TensorCache._standing_for(run(_find_cache, (like,), (0,), like)[1], "")


@polyfill_of(vars(SparseTensor)["coords"].fget)
def _coords(x: SparseTensor) -> Tensor:
    return shared.fetched(x._coordinates, x.feats, 4)


def _given(x: SparseTensor, feats: Tensor) -> SparseTensor:
    return tensor_on(feats, shared.indexed(x._coordinates), x._stride, x._range, x._caches)


@step
def _apply(x: SparseTensor, weight: Tensor, *others: Any) -> Any:
    out = conv.convolve(NO_LAYER, x, conv.as_taps(weight), *others)
    return out.feats, (out._coordinates, LateRange(out.spatial_range))


@polyfill_of(conv.convolve)
def _convolve(
    layer: Weighted,
    input: SparseTensor,
    weight: Tensor,
    bias: Tensor | None,
    geometry: conv.Geometry,
    config: conv.Config,
    transposed: bool,
    generative: bool,
) -> SparseTensor:
    (size, stride, padding, _), extent = geometry, input._range
    feats, weight, bias = shared.cast(input.feats, weight, bias)
    modes = config and {name: config.get(name) for name in ("kmap_mode", "downsample_mode")}
    arguments = _given(input, feats), weight, bias, geometry, modes, transposed, generative
    is_matrix = size == stride == (1, 1, 1)
    keeps_rows = is_matrix or (stride == (1, 1, 1) and not transposed)
    shape = feats.shape[0] if keeps_rows else None, weight.shape[-1]
    feats, made = run(_apply, arguments, shape, feats, saves_inputs=True)
    if not is_matrix:
        if transposed or isinstance(extent, LateRange):
            extent = LateRange._standing_for(made, ".1")
        else:
            extent = Rules(size, stride, padding, extent, "", False).output_range
    pairs = zip(input._stride, stride, strict=True)
    strides = tuple([own // by if transposed else own * by for own, by in pairs])
    coordinates = shared.made_by(made, ".0", _dialect.units_at(strides))
    return tensor_on(feats, coordinates, strides, extent, input._caches)


@step
def _pool_items(x: SparseTensor, mode: PoolMode) -> tuple[Tensor, None]:
    return _rowwise.global_pool(x, mode), None


@polyfill_of(_rowwise.global_pool)
def _global_pool(x: SparseTensor, mode: PoolMode) -> Tensor:
    return run(_pool_items, (_given(x, x.feats), mode), (None, x.feats.shape[1]), x.feats)[0]
