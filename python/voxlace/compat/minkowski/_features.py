"""What a sparse tensor and a tensor field have in common: rows of features under a key."""

from __future__ import annotations

import builtins
import operator
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self, TypeAlias

import torch
from torch import Tensor

from voxlace._tensor import SparseTensor as VoxlaceTensor
from voxlace._types import Reduction
from voxlace.compat._errors import UsageError
from voxlace.compat._holder import Holder
from voxlace.compat.minkowski._enums import MinkowskiAlgorithm
from voxlace.compat.minkowski._enums import SparseTensorQuantizationMode as Mode
from voxlace.compat.minkowski._key import CoordinateMapKey as Key
from voxlace.compat.minkowski._manager import CoordinateManager, dims_of
from voxlace.compat.minkowski._sharing import manager_for_new_tensor
from voxlace.torch._fusion import add
from voxlace.torch._unread import Rows, read

Device: TypeAlias = torch.device | str | int | None
Operation: TypeAlias = Callable[[Any, Any], Any]

_REDUCTIONS: dict[Mode, Reduction] = {
    Mode.RANDOM_SUBSAMPLE: "first",
    Mode.UNWEIGHTED_AVERAGE: "mean",
    Mode.UNWEIGHTED_SUM: "sum",
    Mode.MAX_POOL: "max",
}


class Features(Holder):
    _features_name = "_F"
    _F: Tensor
    _key: Key
    _manager: CoordinateManager
    _is_field = False
    quantization_mode = Mode.RANDOM_SUBSAMPLE

    @abstractmethod
    def _like(self, features: Rows) -> Self:
        """Other features on the same rows."""

    @abstractmethod
    def _read_coordinates(self) -> Tensor: ...

    @abstractmethod
    def _read_origin_map(self) -> tuple[Tensor, list[Tensor]]: ...

    @abstractmethod
    def _by_item(self) -> VoxlaceTensor:
        """The rows, for operators that look at batch indices alone."""

    @property
    def features(self) -> Tensor:
        return self._F

    F = features

    @property
    def coordinates(self) -> Tensor:
        """A copy, made once: editing it does not move the rows."""
        return self._C

    C = coordinates

    @cached_property
    def _C(self) -> Tensor:
        return self._read_coordinates()

    @property
    def coordinate_manager(self) -> CoordinateManager:
        return self._manager

    @property
    def coordinate_key(self) -> Key:
        return self._key

    @property
    def tensor_stride(self) -> list[int]:
        return list(self._key.stride)

    @property
    def dimension(self) -> int:
        return self._manager.D

    D = _D = dimension

    @cached_property
    def _batchwise_row_indices(self) -> list[Tensor]:
        return self._read_origin_map()[1]

    @property
    def decomposition_permutations(self) -> list[Tensor]:
        return self._batchwise_row_indices

    @property
    def decomposed_coordinates(self) -> list[Tensor]:
        return [self._C[rows, 1:] for rows in self._batchwise_row_indices]

    @property
    def decomposed_features(self) -> list[Tensor]:
        return [self._F[rows] for rows in self._batchwise_row_indices]

    @property
    def decomposed_coordinates_and_features(self) -> tuple[list[Tensor], list[Tensor]]:
        return self.decomposed_coordinates, self.decomposed_features

    def coordinates_at(self, batch_index: int) -> Tensor:
        return self._C[self._rows_of_item(batch_index), 1:]

    def features_at(self, batch_index: int) -> Tensor:
        return self._F[self._rows_of_item(batch_index)]

    def coordinates_and_features_at(self, batch_index: int) -> tuple[Tensor, Tensor]:
        return self.coordinates_at(batch_index), self.features_at(batch_index)

    @property
    def shape(self) -> torch.Size:
        return self._F.shape

    @property
    def device(self) -> torch.device:
        return self._F.device

    @property
    def dtype(self) -> torch.dtype:
        return self._F.dtype

    @property
    def requires_grad(self) -> bool:
        return self._F.requires_grad

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        return self._become(self._F.requires_grad_(requires_grad))

    def size(self) -> torch.Size:
        return self._F.shape

    def get_device(self) -> int:
        return self._F.get_device()

    def float(self) -> Self:
        return self._become(self._F.float())

    def double(self) -> Self:
        return self._become(self._F.double())

    def detach(self) -> Self:
        return self._become(self._F.detach())

    def __len__(self) -> int:
        return len(self._F)

    def __add__(self, other: Self | Tensor) -> Self:
        is_alike = type(other) is type(self) and (
            other._key is self._key or other._key == self._key
        )
        total = add(self._rows(), self._rows_beside(other, "add")) if is_alike else None
        return self._combined(other, operator.add) if total is None else self._like(total)

    def __sub__(self, other: Self | Tensor) -> Self:
        return self._combined(other, operator.sub)

    def __mul__(self, other: Self | Tensor) -> Self:
        return self._combined(other, operator.mul)

    def __truediv__(self, other: Self | Tensor) -> Self:
        return self._combined(other, operator.truediv)

    def __pow__(self, power: builtins.float) -> Self:
        return self._like(self._F**power)

    def __iadd__(self, other: Self | Tensor) -> Self:
        rows = self._rows_beside(other, "+=")
        if add(self._rows(), rows, in_place=True) is None:
            self._F.add_(read(rows))
        return self

    def __isub__(self, other: Self | Tensor) -> Self:
        return self._become(self._F.sub_(self._operand(other, "-=")))

    def __imul__(self, other: Self | Tensor) -> Self:
        return self._become(self._F.mul_(self._operand(other, "*=")))

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(\n  coordinates={self._C}\n  features={self._F}\n"
            f"  {self._key!r}\n  spatial dimension={self.D})"
        )

    def _rows_of_item(self, batch_index: int) -> Tensor | slice:
        """None at all for an item after the last."""
        items = self._batchwise_row_indices
        return items[batch_index] if batch_index < len(items) else slice(0)

    def _become(self, features: Tensor) -> Self:
        self._F = features
        return self

    def _combined(self, other: Self | Tensor, operation: Operation) -> Self:
        return self._like(operation(self._F, self._operand(other, operation.__name__)))

    def _operand(self, other: Features | Tensor, where: str) -> Tensor:
        return read(self._rows_beside(other, where))

    def _rows_beside(self, other: Features | Tensor, where: str) -> Rows:
        """The features of `other`, which must be on the same rows, or `other` itself."""
        if not isinstance(other, Features):
            return other
        self._check_manager(other, where)
        if other._key is not self._key and other._key != self._key:
            raise UsageError(f"[{where}] needs one key, but has {self._key!r} and {other._key!r}")
        if other._is_field != self._is_field:
            raise TypeError(f"[{where}] cannot join a SparseTensor and a TensorField")
        return other._rows()

    def _check_manager(self, other: Features, where: str) -> None:
        if other._manager is not self._manager:
            raise UsageError(
                f"[{where}] needs tensors of one coordinate manager; "
                "pass coordinate_manager= when making the second"
            )

    def _take_arguments(
        self,
        features: Tensor,
        coordinates: Tensor | None,
        key: Key | None,
        manager: CoordinateManager | None,
        algorithm: MinkowskiAlgorithm | None,
        device: Device,
    ) -> Tensor | None:
        """Sets the features, the manager and any key. Returns the coordinates on `device`."""
        if not isinstance(features, Tensor):
            raise TypeError(f"[features] needs a torch.Tensor, not {type(features).__name__}")
        if features.dim() != 2:
            raise UsageError(f"[features] need shape (N, C), not {tuple(features.shape)}")
        if not isinstance(manager, CoordinateManager | None) or not isinstance(key, Key | None):
            raise TypeError(f"[key, manager] cannot be {key!r} and {manager!r}")
        self._F = features if device is None else features.to(device)
        if coordinates is None and key is not None and manager is not None:
            self._key, self._manager = manager._registry.held(key), manager
            return None
        if coordinates is None or key is not None:
            raise UsageError("[coordinates] give either these, or a key and its manager")
        dims = dims_of(coordinates)
        coordinates = coordinates if device is None else coordinates.to(device)
        if len(coordinates) != len(features) or coordinates.device != self._F.device:
            raise UsageError(
                f"[coordinates] have {len(coordinates)} rows on {coordinates.device}, "
                f"but features have {len(features)} on {self._F.device}"
            )
        self._manager = manager or manager_for_new_tensor(dims, algorithm)
        return coordinates


def reduction_of(mode: Mode) -> Reduction:
    if mode not in _REDUCTIONS:
        raise UsageError(f"[quantization_mode] {mode} cannot merge the rows that share a cell")
    return _REDUCTIONS[mode]
