"""What travels with a tensor from layer to layer."""

from enum import Enum
from typing import Any, NamedTuple

from voxlace.compat._coordinates import Coordinates
from voxlace.compat._missing import not_provided
from voxlace.compat._multiset import Link
from voxlace.compat._taps import Cell
from voxlace.torch._compile.parts import Part


class KernelMap(NamedTuple):
    """A layer's relation, with the coordinates and the spatial range at either end."""

    rules: object
    """All that decided the relation, but for the input's rows."""
    link: Link
    source: Coordinates
    source_range: Cell | None
    output: Coordinates
    output_range: Cell | None


class TensorCache(Part):
    """`cmaps` has the first coordinates seen at each stride.

    `kmaps` has a list of KernelMaps for each (input stride, size, stride, dilation). A layer reuses
    only one that was built on its own rows, so stale entries do no harm.
    """

    def __init__(self) -> None:
        self.cmaps: dict[Cell, Any] = {}
        self.kmaps: dict[tuple[Cell, ...], list[KernelMap]] = {}
        self.hashmaps: dict[Cell, Any] = {}

    def known(self, coordinates: Coordinates) -> Coordinates:
        """Those of an earlier layer that stand for the same tensor, or else the ones given."""
        tensor, stride = coordinates.tensor, coordinates.units.stride
        for kernel_maps in self.kmaps.values():
            for kernel_map in kernel_maps:
                for earlier in (kernel_map.output, kernel_map.source):
                    if earlier.holds(tensor) and earlier.units.stride == stride:
                        return earlier
        return coordinates

    def __copy__(self) -> "TensorCache":
        self._settle()
        alike = TensorCache()
        vars(alike).update(vars(self))
        return alike

    def __getstate__(self) -> dict[str, Any]:
        """Relations stay behind."""
        return vars(self) | {"kmaps": {}}


class TensorCacheMode(Enum):
    SEPARATE_TENSOR_CACHE = 0
    GLOBAL_TENSOR_CACHE = 1


_mode = TensorCacheMode.SEPARATE_TENSOR_CACHE
_shared: TensorCache | None = None


def set_tensor_cache_mode(mode: TensorCacheMode) -> None:
    global _mode
    _mode = TensorCacheMode(mode)


def get_tensor_cache_mode() -> TensorCacheMode:
    return _mode


def get_global_tensor_cache() -> TensorCache | None:
    return _shared


def set_global_tensor_cache(tensor_cache: TensorCache | None) -> None:
    global _shared
    _shared = tensor_cache


def clear_global_tensor_cache() -> None:
    set_global_tensor_cache(None)


def cache_for_new_tensor() -> TensorCache:
    if _mode is TensorCacheMode.SEPARATE_TENSOR_CACHE:
        return TensorCache()
    cache = _shared or TensorCache()
    set_global_tensor_cache(cache)
    return cache


__getattr__ = not_provided(__name__)
