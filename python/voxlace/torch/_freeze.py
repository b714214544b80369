"""Copies of networks for inference, whose weights cannot change and so are packed only once."""

import copy
from types import ModuleType
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

from voxlace import _core
from voxlace._kernel import ONE_TAP, request
from voxlace._relation import KernelRelation
from voxlace._tensor import SparseTensor, tensor_on
from voxlace.ops._conv import check_dims, relation_of
from voxlace.ops._convolve import convolve, pack_weight
from voxlace.ops._relations import Target
from voxlace.torch._conv import Convolution
from voxlace.torch._features import BatchNorm, Linear, ReLU
from voxlace.torch._layer import Layer, check_input
from voxlace.torch._modes import is_any_autocast_enabled, is_watched
from voxlace.torch._norms import SyncBatchNorm
from voxlace.torch._operands import lowered
from voxlace.torch._sequential import Sequential

Network = TypeVar("Network", bound=nn.Module)


def freeze(network: Network) -> Network:
    """A copy of `network` in evaluation mode that runs faster and cannot be trained.

    Each convolution keeps its weight packed. In a `Sequential` it also takes over a `BatchNorm` and
    a `ReLU` that follow it, and so runs the three as one kernel. So does a `Linear` that is on
    the CPU. Layers with hooks are left alone.
    """
    if not isinstance(network, nn.Module):
        raise TypeError(f"[network] needs a torch.nn.Module, but got {type(network).__name__}")
    attributes = (value for part in network.modules() for value in vars(part).values())
    # A Python module cannot be copied, and need not be.
    shared = {id(value): value for value in attributes if isinstance(value, ModuleType)}
    with torch.no_grad():
        return cast(Network, _frozen(copy.deepcopy(network, shared).eval().requires_grad_(False)))


def is_frozen(network: nn.Module) -> bool:
    return any(isinstance(part, _Packed) for part in network.modules())


class _Packed(Layer):
    """A layer with what followed it folded in."""

    _weight: Tensor
    _bias: Tensor | None
    groups = 1

    def __init__(self, name: str, weight: Tensor, bias: Tensor | None, relu: bool) -> None:
        super().__init__()
        self.name, self.relu = name, relu
        # Out of the state_dict: loading one would leave the packed copies behind.
        self.register_buffer("_weight", weight.detach(), persistent=False)
        self.register_buffer("_bias", None if bias is None else bias.detach(), persistent=False)
        self._packed: dict[tuple[torch.dtype, int], _core.PackedWeight] = {}
        self.eval()

    def _over(self, relation: KernelRelation, x: SparseTensor) -> SparseTensor:
        feats = x._feats
        if torch.compiler.is_compiling() or self.groups > 1 or feats.requires_grad or is_watched():
            out = convolve(relation, feats, self._weight, self._bias, groups=self.groups)
            return tensor_on(relation._output, out.relu() if self.relu else out, x._manager)
        if is_any_autocast_enabled() and torch.is_autocast_enabled(device := feats.device.type):
            feats = lowered(feats, torch.get_autocast_dtype(device))
        packed = self._packed.get((feats.dtype, feats.get_device())) or self._pack(feats)
        out = _core.convolve_packed(relation._in_use(), feats, packed, self.relu)
        return tensor_on(relation._output, out, x._manager)

    def extra_repr(self) -> str:
        return f"{self.name}, weight={tuple(self._weight.shape)}, relu={self.relu}"

    def _pack(self, feats: Tensor) -> _core.PackedWeight:
        wide = torch.promote_types(self._weight.dtype, torch.float32)  # It suits either half type.
        bias = None if self._bias is None else self._bias.to(wide)
        packed = pack_weight(self._weight.to(wide), bias, dtype=feats.dtype)
        if self._weight.is_cuda:  # Any stream may read it from now on.
            torch.cuda.current_stream(self._weight.device).synchronize()
        self._packed[feats.dtype, feats.get_device()] = packed
        return packed

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._packed = {}
        return super()._apply(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_packed": {}}


class FrozenConvolution(_Packed):
    def __init__(self, layer: Convolution, norm: BatchNorm | None, relu: bool) -> None:
        super().__init__(type(layer).__name__, *_folded(layer.weight, layer.bias, norm), relu)
        self.dims, self.groups = layer.dims, layer.groups
        self.in_channels, self.out_channels = layer.in_channels, layer.out_channels
        kernel = layer.kernel_size, layer.stride, layer.padding, layer.dilation
        self.kernel_size, self.stride, self.padding, self.dilation = kernel
        self.asked = request(layer.kind, *kernel, None)

    def forward(self, x: SparseTensor, coordinates: Target | None = None) -> SparseTensor:
        if type(x) is not SparseTensor or type(x._feats) is not Tensor:
            check_input(x, self.name)
        if x._cells.dims != self.dims:
            check_dims(x, self.dims, self.name)
        return self._over(relation_of(x, self.asked, coordinates), x)


class FrozenLinear(_Packed):
    def __init__(self, layer: Linear, norm: BatchNorm | None, relu: bool) -> None:
        super().__init__("Linear", *_folded(layer.weight.T[None], layer.bias, norm), relu)
        self.in_features, self.out_features = layer.in_features, layer.out_features

    def forward(self, x: SparseTensor) -> SparseTensor:
        check_input(x, self.name)
        return self._over(relation_of(x, ONE_TAP, None), x)


class Folded(nn.Identity):
    """Keeps the place of a layer that the one before it has taken over."""


class FrozenSequential(Layer, nn.Sequential):
    def forward(self, x: Any) -> Any:
        for layer in self._modules.values():
            if layer is not None and type(layer) is not Folded:
                x = layer(x)
        return x


def _frozen(module: nn.Module) -> nn.Module:
    if _is_convolution(module):
        return FrozenConvolution(cast(Convolution, module), None, False)
    if type(module) in (nn.Sequential, Sequential):
        _fuse(cast(nn.Sequential, module))
    for name, child in module._modules.items():
        if child is not None:
            module._modules[name] = _frozen(child)
    return module


def _fuse(sequence: nn.Sequential) -> None:
    sequence.__class__ = FrozenSequential
    for place in range(len(sequence)):
        layer = sequence[place]
        if _is_convolution(layer):
            norm = _norm_at(sequence, place + 1, cast(Convolution, layer).out_channels)
            frozen: type[FrozenConvolution | FrozenLinear] = FrozenConvolution
        elif _is_at(sequence, place, Linear) and cast(Linear, layer).weight.is_cpu:
            norm = _norm_at(sequence, place + 1, cast(Linear, layer).out_features)
            frozen = FrozenLinear
        else:
            continue
        end = place + 1 + (norm is not None)
        relu = _is_at(sequence, end, ReLU)
        sequence[place] = frozen(cast(Any, layer), norm, relu)
        for later in range(place + 1, end + relu):
            sequence[later] = Folded().eval()


def _norm_at(sequence: nn.Sequential, place: int, channels: int) -> BatchNorm | None:
    """One of another width is left to raise."""
    if not _is_at(sequence, place, BatchNorm, SyncBatchNorm):
        return None
    norm = cast(BatchNorm, sequence[place])
    return norm if norm.running_var is not None and norm.num_features == channels else None


def _folded(
    weight: Tensor, bias: Tensor | None, norm: BatchNorm | None
) -> tuple[Tensor, Tensor | None]:
    """The weight and bias that do the norm's work too. With one, they are at least float32."""
    if norm is None:
        return weight, bias
    assert norm.running_mean is not None and norm.running_var is not None
    wide = torch.promote_types(weight.dtype, torch.float32)
    scale = torch.rsqrt(norm.running_var.to(wide) + norm.eps) * (norm.weight if norm.affine else 1)
    shift = (0 if bias is None else bias) - norm.running_mean.to(wide)
    return weight * scale, shift * scale + (norm.bias if norm.affine else 0)


def _is_convolution(module: nn.Module) -> bool:
    return type(module).forward is Convolution.forward and not _has_hooks(module)


def _is_at(sequence: nn.Sequential, place: int, *kinds: type) -> bool:
    is_kind = place < len(sequence) and type(sequence[place]) in kinds
    return is_kind and not _has_hooks(sequence[place])


def _has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)
