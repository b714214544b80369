"""What `torch.compile` traces in place of MinkowskiEngine's layers."""

import operator
from typing import Any

import torch
from torch import Tensor

from voxlace._types import Axes
from voxlace.compat import _compile as shared
from voxlace.compat._multiset import Multiset
from voxlace.compat.minkowski import _convolution, _global, _normalization, _pooling, _sets
from voxlace.compat.minkowski._enums import BroadcastMode, PoolingMode, RegionType
from voxlace.compat.minkowski._enums import SparseTensorQuantizationMode as Mode
from voxlace.compat.minkowski._features import Features
from voxlace.compat.minkowski._kernel import KernelGenerator
from voxlace.compat.minkowski._key import CoordinateMapKey as Key
from voxlace.compat.minkowski._manager import CoordinateManager
from voxlace.compat.minkowski._tensor import SparseTensor, TensorField, tensor_on
from voxlace.torch._compile.plans import describe
from voxlace.torch._compile.stand_ins import outside_the_graph
from voxlace.torch._compile.steps import run, step
from voxlace.torch._polyfills.base import polyfill_of, spelled_out

_KERNEL = "kernel_generator dimension is_transpose"
_REST = shared.NO_PARAMETERS

for _kind in BroadcastMode, PoolingMode, RegionType, Mode:
    describe(_kind)
describe(SparseTensor, "_F _key _manager")
describe(TensorField, "_F _key _manager quantization_mode")
describe(
    KernelGenerator,
    "kernel_size kernel_stride kernel_dilation dimension region_type expand_coordinates",
)
describe(_convolution.MinkowskiConvolutionBase, f"{_KERNEL} use_mm", **_REST)
describe(_convolution.MinkowskiChannelwiseConvolution, f"{_KERNEL} in_channels", **_REST)
describe(_pooling.MinkowskiPoolingBase, f"{_KERNEL} pooling_mode", **_REST)
describe(_global.MinkowskiGlobalPooling, "pooling_mode", **_REST)
describe(_normalization.MinkowskiInstanceNorm, "eps weight bias", **_REST)
describe(_sets.MinkowskiPruning, **_REST)


@step
def _method(owner: Any, name: str, attributes: dict[str, Any], *arguments: Any) -> Any:
    out = getattr(shared.with_attributes(owner, attributes), name)(*arguments)
    return (out, None) if isinstance(out, Tensor) else (out._F, out._key)


def _call(call: tuple[Any, ...], shape: tuple[Any, int], like: Tensor) -> tuple[Tensor, Tensor]:
    return run(_method, call, shape, like, saves_inputs="kernel" in call[2])


def _rows_alone(x: Features) -> Any:
    return x._like(x._F.new_empty(x._F.shape[0], 0))


def _key(handle: Tensor, route: str, stride: Any) -> Key:
    key = Key._standing_for(handle, route)
    key.stride = tuple(stride)
    return key


def _on_new_rows(x: Features, stride: Any, channels: int, *call: Any) -> SparseTensor:
    feats, made = _call(call, (None, channels), x._F)
    return tensor_on(feats, _key(made, "", stride), x._manager)


def _on_rows_of(x: Any, like: Tensor, channels: int, *call: Any) -> Any:
    return x._like(_call(call, (x._F.shape[0], channels), like)[0])


def _through(layer: Any, x: Any, target: Any, channels: int, grows: bool, **parameters: Any) -> Any:
    """The result of a layer with a kernel."""
    layer._check(x)
    call, steps = (layer, "forward", parameters, x, target), layer.kernel_generator.kernel_stride
    if isinstance(target, SparseTensor):
        return _on_rows_of(target, x._F, channels, *call[:-1], _rows_alone(target))
    if target is not None and not isinstance(target, Key):
        outside_the_graph(int)
    is_matrix = getattr(layer, "use_mm", False)
    if target is None and (is_matrix or not (max(steps) > 1 or layer.is_transpose or grows)):
        return _on_rows_of(x, x._F, channels, *call)
    if target is not None:
        if target._origin is None and not target.is_key_set():
            outside_the_graph(int)
        return _on_new_rows(x, target.stride, channels, *call)
    pairs = zip(x._key.stride, steps, strict=True)
    stride = [own // by if layer.is_transpose else own * by for own, by in pairs]
    return _on_new_rows(x, stride, channels, *call)


def _convolved(layer: Any, x: SparseTensor, target: Any, grows: bool) -> Any:
    feats, kernel, bias = shared.cast(x._F, layer.kernel, layer.bias)
    channels = kernel.shape[-1]
    return _through(layer, x._like(feats), target, channels, grows, kernel=kernel, bias=bias)


@polyfill_of(_convolution.MinkowskiConvolutionBase.forward)
def _convolve(self: Any, input: SparseTensor, coordinates: Any = None) -> Any:
    return _convolved(self, input, coordinates, self.kernel_generator.expand_coordinates)


@polyfill_of(_convolution.MinkowskiChannelwiseConvolution.forward)
def _convolve_channels(self: Any, input: SparseTensor, coords: Any = None) -> Any:
    return _convolved(self, input, coords, False)


@polyfill_of(_pooling.MinkowskiPoolingBase.forward)
def _pool(self: Any, input: SparseTensor, coordinates: Any = None) -> Any:
    return _through(self, input, coordinates, input._F.shape[1], False)


@polyfill_of(_global.MinkowskiGlobalPooling.forward)
def _global_pool(self: Any, input: Features, coordinates: Any = None) -> SparseTensor:
    if coordinates is not None:
        outside_the_graph(int)
    stride = [0] * input._manager.D
    return _on_new_rows(input, stride, input._F.shape[1], self, "forward", {}, input)


@step
def _spread(x: Features, values: Tensor, mode: Any) -> tuple[Tensor, None]:
    return _global._broadcast(x, values, mode)._F, None


@polyfill_of(_global._broadcast)
def _broadcast(input: Features, values: Tensor, mode: str) -> Features:
    if mode != "copy" and torch.is_autocast_enabled(values.device.type):
        values = values.to(input._F.dtype)
    like = values if mode == "copy" else input._F
    shape = input._F.shape[0], like.shape[1]
    return input._like(run(_spread, (input, values, mode), shape, like)[0])


@polyfill_of(_normalization.MinkowskiInstanceNorm.forward)
def _instance_norm(self: Any, input: Features) -> Any:
    return _on_rows_of(input, input._F, input._F.shape[1], self, "forward", {}, input)


@polyfill_of(_sets.MinkowskiPruning.forward)
def _prune(self: Any, input: SparseTensor, mask: Tensor) -> SparseTensor:
    call: Any = self, "forward", {}, input, mask
    return _on_new_rows(input, input._key.stride, input._F.shape[1], *call)


def _is_alike(x: Features, other: Any) -> bool:
    """Whether it is known already that they have one key."""
    return other._key is x._key and other._manager is x._manager and type(other) is type(x)


@polyfill_of(Features._rows_beside)
def _rows_beside(self: Features, other: Any, where: str) -> Any:
    if not isinstance(other, Features):
        return other
    if _is_alike(self, other):
        return other._F
    call: Any = _rows_alone(self), "_operand", {}, other, where
    return _on_rows_of(self, other._F, other._F.shape[1], *call)._F


@polyfill_of(Features.__add__)
def _add(self: Features, other: Any) -> Any:
    return self._combined(other, operator.add)


@polyfill_of(SparseTensor._combined)
def _combined(self: SparseTensor, other: Any, operation: Any) -> Any:
    if not isinstance(other, SparseTensor) or _is_alike(self, other):
        return Features._combined(self, other, operation)
    dtype = torch.promote_types(self._F.dtype, other._F.dtype)
    x, y = self._like(self._F.to(dtype)), other._like(other._F.to(dtype))
    channels = max(x._F.shape[1], y._F.shape[1])
    return _on_new_rows(x, x._key.stride, channels, x, f"__{operation.__name__}__", {}, y)


@polyfill_of(vars(Features)["coordinates"].fget)
def _coordinates(x: Features) -> Tensor:
    if isinstance(x, TensorField):
        return outside_the_graph(getattr, x, "_C")  # type: ignore[no-any-return]
    shape = x._F.shape[0], 1 + x._manager.D
    return run(_method, (x, "_read_coordinates", {}), shape, x._F, torch.int32)[0]


@step
def _insert(feats: Tensor, coordinates: Tensor, stride: Any, manager: Any, mode: Mode) -> Any:
    x = SparseTensor(feats, coordinates, stride, None, manager, mode)
    return x._F, (x._key, x._manager, x._given)


@polyfill_of(SparseTensor.__init__)
def _init(
    self: SparseTensor,
    features: Tensor,
    coordinates: Tensor | None = None,
    tensor_stride: Axes = 1,
    coordinate_map_key: Key | None = None,
    coordinate_manager: CoordinateManager | None = None,
    quantization_mode: Mode = Mode.RANDOM_SUBSAMPLE,
    allocator_type: object = None,
    minkowski_algorithm: Any = None,
    requires_grad: bool | None = None,
    device: Any = None,
) -> None:
    key, manager = coordinate_map_key, coordinate_manager
    if requires_grad is not None or (coordinates is None) != (
        key is not None and manager is not None
    ):
        outside_the_graph(int)
    features = features if device is None else features.to(device)
    if coordinates is not None:
        given = coordinates.to(features.device) if device is not None else coordinates
        arguments = features, given, tensor_stride, manager, quantization_mode
        features, made = run(_insert, arguments, (None, features.shape[1]), features)
        dims = coordinates.shape[1] - 1
        key = _key(made, ".0", spelled_out(tensor_stride, dims))
        self._given = Multiset._standing_for(made, ".2")
        if manager is None:
            manager = CoordinateManager._standing_for(made, ".1")
            manager.D = dims
    assert key is not None and manager is not None
    self._F, self._key, self._manager = features, key, manager
    self.quantization_mode = quantization_mode


@polyfill_of(TensorField.sparse)
def _sparse(
    self: TensorField,
    tensor_stride: Axes = 1,
    coordinate_map_key: Key | None = None,
    quantization_mode: Mode | None = None,
) -> SparseTensor:
    key = coordinate_map_key
    stride = spelled_out(tensor_stride, self._manager.D) if key is None else key.stride
    call: Any = self, "sparse", {}, tensor_stride, key, quantization_mode
    return _on_new_rows(self, stride, self._F.shape[1], *call)


@polyfill_of(SparseTensor.slice)
def _slice(self: SparseTensor, X: Any) -> Any:
    if not isinstance(X, TensorField):
        outside_the_graph(int)
    return _on_rows_of(X, self._F, self._F.shape[1], self, "slice", {}, _rows_alone(X))
