"""What a layer with an `indice_key` leaves for later layers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

from voxlace.compat._coordinates import Coordinates
from voxlace.compat._errors import UsageError
from voxlace.compat._multiset import Link, Multiset
from voxlace.compat.spconv._window import Window
from voxlace.torch._compile.parts import Part


@dataclass(eq=False)
class IndiceData(Part):
    """A relation with its two sides, either of which may have been edited since."""

    window: Window
    source: Coordinates
    spatial_shape: list[int]
    output: Coordinates
    out_spatial_shape: list[int]

    @cached_property
    def link(self) -> Link:
        """Given by the layer, and built here only in a copy: relations do not pickle."""
        return self.window.link(self.source.multiset(), self.out_spatial_shape)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "link"}

    def check_shared(self, key: object, layer: Any, shape: list[int], rows: int) -> None:
        """Raises unless another layer may run the relation forwards."""
        if not (self.is_subm and layer.subm):
            raise UsageError(f"[indice_key] {key!r} exists; only submanifold layers can share one")
        stored = self.window.size, self.window.dilation, self.spatial_shape, self.link.source.rows
        if stored != (given := (layer.kernel_size, layer.dilation, shape, rows)):
            _refuse(key, stored, given)

    def check_inverse(self, key: object, size: list[int], shape: list[int], rows: int) -> None:
        """Raises unless a layer may run the relation backwards."""
        if self.is_subm:
            raise UsageError(f"[indice_key] {key!r} is a submanifold layer's, which has no inverse")
        stored = self.window.size, None, self.out_spatial_shape, self.link.output.rows
        if stored != (given := (size, None, shape, rows)):
            _refuse(key, stored, given)

    def check_unedited(self, key: object, given: Multiset) -> None:
        """Raises unless the relation leads back from `given` to the rows that `source` has now."""
        link = self.link
        if not (given.has_rows_of(link.output) and self.source.multiset().has_rows_of(link.source)):
            raise UsageError(
                f"[indice_key] indices were changed after the layer with the key {key!r} ran, so "
                "an inverse layer cannot undo it; edit a copy of them, or use SparseConvTranspose"
            )

    # The names that spconv's users read.

    @property
    def indices(self) -> Tensor:
        return self.source.tensor  # type: ignore[no-any-return]

    @property
    def out_indices(self) -> Tensor:
        return self.output.tensor  # type: ignore[no-any-return]

    @property
    def is_subm(self) -> bool:
        return self.window.kind == "submanifold"

    ksize = property(lambda self: self.window.size)
    stride = property(lambda self: self.window.stride)
    padding = property(lambda self: self.window.padding)
    dilation = property(lambda self: self.window.dilation)


def _refuse(key: object, stored: tuple[object, ...], given: tuple[object, ...]) -> None:
    names = "kernel size", "dilation", "spatial_shape", "number of indices"
    for name, first, this in zip(names, stored, given, strict=True):
        if first != this:
            raise UsageError(
                f"[indice_key] layers that share {key!r} must have the same {name}, "
                f"but the first had {first} and this has {this}"
            )
