"""What `torch.compile` traces in place of spconv's layers."""

from typing import Any

from torch import Tensor

from voxlace.compat import _compile as shared
from voxlace.compat._coordinates import Coordinates
from voxlace.compat.cumm.tensorview import Activation
from voxlace.compat.spconv import _window
from voxlace.compat.spconv._convolution import SparseConvolution
from voxlace.compat.spconv._indice_data import IndiceData
from voxlace.compat.spconv.pytorch import pool
from voxlace.compat.spconv.pytorch.core import SparseConvTensor
from voxlace.torch._compile.plans import describe
from voxlace.torch._compile.stand_ins import outside_the_graph
from voxlace.torch._compile.steps import run, step
from voxlace.torch._polyfills.base import polyfill_of

_WINDOW = "ndim kernel_size stride padding dilation subm indice_key"

_CARRIED = (
    *("_coordinates", "indice_dict", "batch_size", "grid", "voxel_num"),
    *("benchmark", "benchmark_record", "force_algo"),
)

describe(Activation)
describe(_window._Line, "stride")
describe(SparseConvTensor, "_features _coordinates indice_dict", sizes="_shape batch_size")
describe(
    SparseConvolution,
    f"{_WINDOW} output_padding transposed inverse conv1x1 in_channels out_channels",
    act_type=Activation.None_,
    **shared.NO_PARAMETERS,
)
describe(pool._Pool, f"{_WINDOW} _mode", **shared.NO_PARAMETERS)
describe(pool._GlobalPool, "_mode", **shared.NO_PARAMETERS)


@polyfill_of(SparseConvTensor.replace_feature)
def _replace_feature(x: SparseConvTensor, feature: Tensor) -> SparseConvTensor:
    other = object.__new__(SparseConvTensor)
    for name in _CARRIED:
        setattr(other, name, getattr(x, name))
    other._features, other._shape = feature, x._shape[:]
    return other


@polyfill_of(SparseConvTensor._coordinates_for)
def _coordinates_for(x: SparseConvTensor, indices: Tensor) -> Coordinates:
    return Coordinates(indices, _window.units_for(indices.shape[1] - 1))


@polyfill_of(vars(SparseConvTensor)["indices"].fget)
def _indices(x: SparseConvTensor) -> Tensor:
    return shared.fetched(x._coordinates, x._features, 1 + len(x._shape))


def _given(x: SparseConvTensor, feats: Tensor, key: Any = None) -> SparseConvTensor:
    """All of `x` that a layer with that key reads."""
    given = x.replace_feature(feats)
    given._coordinates = shared.indexed(x._coordinates)
    given.indice_dict = {key: x.indice_dict[key]} if key in x.indice_dict else {}
    return given


@step
def _apply(layer: Any, x: SparseConvTensor, parameters: dict[str, Any]) -> Any:
    out = shared.with_attributes(layer, parameters).forward(x)
    return out._features, (out._coordinates, *out.indice_dict.values())


def _through(
    layer: Any, x: SparseConvTensor, feats: Tensor, channels: int, **parameters: Any
) -> Any:
    """The result of a layer with a window."""
    layer._check_input(x)
    if layer.record_voxel_count:
        outside_the_graph(int)
    is_matrix, is_inverse = getattr(layer, "conv1x1", False), getattr(layer, "inverse", False)
    key, keeps_rows = None if is_matrix else layer.indice_key, is_matrix or layer.subm
    shape = feats.shape[0] if keeps_rows else None, channels
    arguments = layer, _given(x, feats, key), parameters
    feats, made = run(_apply, arguments, shape, feats, saves_inputs="weight" in parameters)
    out = x.replace_feature(feats)
    out._coordinates = shared.made_by(made, ".0", x._coordinates.units)
    if is_matrix:
        return out
    out.indice_dict = x.indice_dict.copy()
    if is_inverse:
        if key in x.indice_dict:  # Else the layer raises.
            out._shape = x.indice_dict[key].spatial_shape[:]
        return out
    out._shape = layer._window().output_shape(out._shape)
    if key is not None and key not in x.indice_dict:
        data = out.indice_dict[key] = IndiceData._standing_for(made, ".1")
        data.spatial_shape = x._shape[:]
    return out


@polyfill_of(SparseConvolution.forward)
def _convolve(
    self: SparseConvolution, input: SparseConvTensor, add_input: SparseConvTensor | None = None
) -> Any:
    feats, weight, bias = shared.cast(input._features, self.weight, self.bias)
    out = _through(self, input, feats, self.out_channels, weight=weight, bias=bias)
    return self._finish(out, out._features, add_input)


@polyfill_of(pool._Pool.forward)
def _pool(self: pool._Pool, input: SparseConvTensor) -> Any:
    return _through(self, input, input._features, input._features.shape[1])


@step
def _pool_items(layer: pool._GlobalPool, x: SparseConvTensor) -> tuple[Tensor, None]:
    return layer.forward(x), None


@polyfill_of(pool._GlobalPool.forward)
def _global_pool(self: pool._GlobalPool, input: SparseConvTensor) -> Tensor:
    feats = input._features
    shape = input.batch_size, feats.shape[1]
    return run(_pool_items, (self, _given(input, feats)), shape, feats)[0]


@step
def _to_grid(x: SparseConvTensor, channels_first: bool) -> tuple[Tensor, None]:
    return x.dense(channels_first), None


@polyfill_of(SparseConvTensor.dense)
def _dense(x: SparseConvTensor, channels_first: bool = True) -> Tensor:
    feats, channels = x._features, x._features.shape[1]
    sizes = (channels, *x._shape) if channels_first else (*x._shape, channels)
    return run(_to_grid, (_given(x, feats), channels_first), (x.batch_size, *sizes), feats)[0]
