"""Containers, and modules that work on features row by row."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from torch import nn
from torch.compiler import is_compiling

from voxlace._gate import example_of
from voxlace.compat import _on_features
from voxlace.compat._missing import not_provided
from voxlace.compat.spconv.pytorch.core import SparseConvTensor
from voxlace.torch._fusion import normalize
from voxlace.torch._modes import is_watched
from voxlace.torch._modules.base import Layer
from voxlace.torch._modules.sync_norm import SyncBatchNorm
from voxlace.torch._unread import read


class SparseModule(nn.Module):
    """SparseSequential gives a module of this class the whole tensor, and others the features."""

    _is_convolution = False

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name
        self._sparse_unique_name = ""


class SparseSequential(SparseModule, Layer):
    """Runs modules in turn. They are given in order, as one OrderedDict, or by keyword."""

    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__()
        is_named = len(args) == 1 and isinstance(args[0], OrderedDict)
        for name, module in args[0].items() if is_named else enumerate(args):
            self.add_module(str(name), module)
        for name, module in kwargs.items():
            if name in self._modules:
                raise ValueError(f"[SparseSequential] the name {name!r} exists")
            self.add_module(name, module)

    def add(self, module: nn.Module, name: str | None = None) -> None:
        if name is None:
            name = str(len(self))
            if name in self._modules:
                raise KeyError(f"[SparseSequential] the name {name!r} exists")
        self.add_module(name, module)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __getitem__(self, idx: int) -> Any:
        return list(self)[idx]

    def forward(self, input: Any) -> Any:
        waiting = list(self)[::-1]
        may_fuse = not is_watched()
        while waiting:
            module = waiting.pop()
            if not isinstance(input, SparseConvTensor):
                input = module(input)
            elif may_fuse and (fused := _fused(module, waiting, input)) is not None:
                input = fused
            elif isinstance(module, _TAKE_TENSORS):
                input = module(input)
            elif is_compiling() or example_of(input._features.shape[0]) or _has_peers(module):
                input = input.replace_feature(read(_on_features.call(module, input._features)))
        return input


def _fused(first: Any, waiting: list[Any], x: SparseConvTensor) -> SparseConvTensor | None:
    """Runs a norm with any convolution before it and ReLU after it, and takes them off the list."""
    has_layer = isinstance(first, SparseModule) and first._is_convolution and bool(waiting)
    norm, taken = (waiting[-1], 1) if has_layer else (first, 0)
    if not _on_features.is_plain_norm(norm):
        return None
    relu = len(waiting) > taken and _on_features.is_plain_relu(waiting[-1 - taken])
    if has_layer:
        y = first._with_norm(x, norm, relu)
    else:
        rows = normalize(norm, x._features, relu)
        y = None if rows is None else x.replace_feature(read(rows))
    if y is not None:
        del waiting[len(waiting) - taken - relu :]
    return y  # type: ignore[no-any-return]


def _has_peers(module: nn.Module) -> bool:
    """Whether other processes wait for a norm in it, even if this one has no rows."""
    return any(isinstance(part, nn.SyncBatchNorm | SyncBatchNorm) for part in module.modules())


class _OnFeatures:
    """Lets the module that follows it among a class's bases take a sparse tensor too."""

    def forward(self, input: Any) -> Any:
        forward = super().forward  # type: ignore[misc]
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(read(_on_features.forward(forward, input._features)))
        return forward(input)


class SparseBatchNorm(_OnFeatures, nn.BatchNorm1d):
    pass


class SparseSyncBatchNorm(_OnFeatures, nn.SyncBatchNorm):
    pass


class SparseReLU(_OnFeatures, nn.ReLU):
    pass


class SparseIdentity(_OnFeatures, nn.Identity):
    pass


class ToDense(SparseModule):
    def forward(self, x: SparseConvTensor) -> Any:
        return x.dense()


class RemoveGrid(SparseModule):
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        x.grid = None
        return x


_TAKE_TENSORS = (SparseModule, SparseBatchNorm, SparseReLU)


def is_spconv_module(module: nn.Module) -> bool:
    return isinstance(module, _TAKE_TENSORS)


def is_sparse_conv(module: nn.Module) -> bool:
    return isinstance(module, SparseModule) and module._is_convolution


def assign_name_for_sparse_modules(module: nn.Module) -> None:
    for name, part in module.named_modules():
        if isinstance(part, SparseModule):
            part._sparse_unique_name = name


__getattr__ = not_provided(__name__)
