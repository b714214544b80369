"""The coordinate manager as users see it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from voxlace._gate import is_recording
from voxlace._types import Axes
from voxlace.compat._errors import UsageError
from voxlace.compat._multiset import Multiset
from voxlace.compat._rows import first_rows, sorted_multiset
from voxlace.compat._taps import Cell
from voxlace.compat.minkowski import _lattice
from voxlace.compat.minkowski._enums import MinkowskiAlgorithm, RegionType
from voxlace.compat.minkowski._kernel import (
    Kernel,
    KernelGenerator,
    checked_dimension,
    over,
    per_axis,
    times,
)
from voxlace.compat.minkowski._key import CoordinateMapKey as Key
from voxlace.compat.minkowski._registry import Registry
from voxlace.torch._compile.parts import Part


class CoordinateManager(Part):
    """Names sets and fields. Where a method reads a key, a stride stands for its first set."""

    def __init__(
        self,
        D: int = 0,
        num_threads: int = -1,
        coordinate_map_type: object = None,
        allocator_type: object = None,
        minkowski_algorithm: MinkowskiAlgorithm | None = None,
    ) -> None:
        self.D = checked_dimension(D)
        self.minkowski_algorithm = minkowski_algorithm or MinkowskiAlgorithm.DEFAULT
        self._registry = Registry(self.D)

    def insert_and_map(
        self, coordinates: Tensor, tensor_stride: Axes = 1, string_id: str = ""
    ) -> tuple[Key, tuple[Tensor, Tensor]]:
        """A new key, the first row of each cell, and each row's cell."""
        key, rows = self._insert(coordinates, tensor_stride, string_id)
        return key, row_maps(rows)

    def insert_field(self, coordinates: Tensor, tensor_stride: Axes, string_id: str = "") -> Key:
        stride = self._stride_for(coordinates, tensor_stride)
        return self._registry.insert_field(coordinates, stride, string_id)

    def stride(self, coordinate_map_key: Key, stride: Axes, string_id: str = "") -> Key:
        """The key of the parent cells."""
        key, step = coordinate_map_key, per_axis(stride, self.D, "stride")
        coarser = Key(times(key.stride, step), string_id or key.string_id)
        if coarser not in self._registry.sets:
            multiset = self._registry.multiset(key)
            self._registry.sets[coarser] = _lattice.parents(multiset, coarser.stride)
        return self._registry.held(coarser)

    def origin(self) -> Key:
        return self._registry.origin().key

    origin_field = origin

    def number_of_unique_batch_indices(self) -> int:
        return len(self._registry.origin().items)

    def size(self, coordinate_map_key: Key) -> int:
        return self._registry.multiset(coordinate_map_key).rows

    def get_coordinates(self, coords_key_or_tensor_strides: Key | Axes) -> Tensor:
        key = self._key(coords_key_or_tensor_strides)
        return _lattice.coordinates_of(self._registry.multiset(key), self._registry.unit(key))

    def get_coordinate_field(self, coords_key_or_tensor_strides: Key) -> Tensor:
        return self._registry.points(coords_key_or_tensor_strides).to(torch.float32, copy=True)

    def get_unique_coordinate_map_key(self, tensor_stride: Axes) -> Key:
        return self._registry.free_key(per_axis(tensor_stride, self.D, "tensor_stride"))

    def kernel_map(
        self,
        in_key: Key | Axes,
        out_key: Key | Axes,
        stride: Axes = 1,
        kernel_size: Axes = 3,
        dilation: Axes = 1,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offset: Tensor | None = None,
        is_transpose: bool = False,
        is_pool: bool = False,
    ) -> dict[int, Tensor]:
        """For each tap that has edges, int32 (2, E): their input rows, then their output rows."""
        axes = kernel_size, stride, dilation
        shape = KernelGenerator(*axes, False, region_type, region_offset, dimension=self.D)
        kernel = shape._kernel(is_transpose, is_pool)
        pairs, taps = self._edges(self._key(in_key), self._key(out_key), kernel)
        if is_pool and kernel.size == kernel.stride:
            return {0: pairs}
        return {tap: pairs[:, taps == tap] for tap in torch.unique(taps).tolist()}

    get_kernel_map = kernel_map

    def stride_map(self, in_key: Key, stride_key: Key) -> tuple[Tensor, Tensor]:
        """Every row of the finer set, ascending, and the row of its parent."""
        step = over(stride_key.stride, in_key.stride)
        to_children = Kernel(step, step, (1,) * self.D, is_transposed=True, is_pooling=True)
        parents, children = self._edges(stride_key, in_key, to_children)[0].long()
        return children, parents

    def origin_map(self, key: Key) -> tuple[Tensor, list[Tensor]]:
        """The batch indices in use, and the rows of every index up to the last."""
        return self._rows_by_item(self._registry.multiset(key).coords()[:, 0])

    def origin_field_map(self, key: Key) -> tuple[Tensor, list[Tensor]]:
        return self._rows_by_item(self._registry.points(key)[:, 0].round().long())

    def union_map(self, in_keys: Sequence[Key], out_key: Key) -> list[Tensor]:
        """Makes `out_key` name the union. For each set, (2, N): its rows, then the union's."""
        parts, stride = self._on_one_lattice(in_keys)
        cells = [part.coords() for part in parts]
        union = sorted_multiset(torch.cat(cells), parts[0].cells.stride)
        out_key._fill(self._registry.add(union, stride, "merge"))
        found = [_lattice.find(union, part).long() for part in cells]
        return [torch.stack([torch.arange(len(rows), device=rows.device), rows]) for rows in found]

    def interpolation_map_weight(self, key: Key, samples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each sample and each cell around it: the cell's row, the sample's, and the weight."""
        rows, weights = self._corners(key, samples)
        is_present = rows >= 0
        return rows[is_present], is_present.nonzero()[:, 0].int(), weights[is_present]

    def __repr__(self) -> str:
        sets = [f"{key!r}: {multiset.rows}" for key, multiset in list(self._registry.sets.items())]
        return f"CoordinateManager({', '.join(sets)})"

    def _insert(
        self, coordinates: Tensor, tensor_stride: Axes, string_id: str = ""
    ) -> tuple[Key, Multiset]:
        """The key of the distinct cells, and the rows as they were given."""
        stride = self._stride_for(coordinates, tensor_stride)
        rows = _lattice.read_coordinates(coordinates, stride, may_repeat=is_recording())
        return self._registry.insert(rows, stride, string_id), rows

    def _stride_for(self, coordinates: Tensor, tensor_stride: Axes) -> Cell:
        if dims_of(coordinates) != self.D:
            raise UsageError(
                f"[coordinates] need {1 + self.D} columns for this manager, "
                f"but have shape {tuple(coordinates.shape)}"
            )
        return per_axis(tensor_stride, self.D, "tensor_stride")

    def _key(self, key_or_stride: Key | Axes) -> Key:
        if isinstance(key_or_stride, Key):
            return key_or_stride
        stride = per_axis(key_or_stride, self.D, "tensor_stride")
        known = (key for key in list(self._registry.sets) if key.stride == stride)
        return next(known, Key(stride))

    def _edges(self, source: Key, target: Key, kernel: Kernel) -> tuple[Tensor, Tensor]:
        in_rows, out_rows, taps = self._registry.link(source, kernel, target)[0].relation.edges
        return torch.stack([in_rows, out_rows]), taps

    def _rows_by_item(self, batch: Tensor) -> tuple[Tensor, list[Tensor]]:
        origin = self._registry.origin()
        counts = torch.bincount(batch, minlength=origin.batch_size).tolist()
        rows = list(torch.split(batch.argsort(stable=True), counts))
        return torch.as_tensor(origin.items).to(batch.device, torch.int64), rows

    def _on_one_lattice(self, keys: Sequence[Key]) -> tuple[list[Multiset], Cell]:
        """The sets in the largest cells that measure them all, and the stride of their union."""
        unit = tuple(map(math.gcd, *map(self._registry.unit, keys)))
        parts = [_lattice.refined(self._registry.multiset(key), unit) for key in keys]
        return parts, tuple(map(math.gcd, *(key.stride for key in keys)))

    def _corners(self, key: Key, points: Tensor) -> tuple[Tensor, Tensor]:
        """(N, 2^D) twice: the rows around each point or -1, and their weights."""
        cells, weights = _lattice.surrounding_cells(points, self._stride_for(points, key.stride))
        return self._registry.find(key, cells).view(weights.shape), weights


def dims_of(coordinates: Tensor) -> int:
    if not isinstance(coordinates, Tensor):
        raise TypeError(f"[coordinates] needs a torch.Tensor, not {type(coordinates).__name__}")
    if coordinates.dim() != 2:
        raise UsageError(f"[coordinates] need shape (N, 1 + D), not {tuple(coordinates.shape)}")
    return coordinates.shape[1] - 1


def row_maps(rows: Multiset) -> tuple[Tensor, Tensor]:
    """int64: the first row of each cell, and each row's cell."""
    if rows.copies is None:
        numbers = torch.arange(rows.rows, device=rows.coords().device)
        return numbers, numbers.clone()
    inverse = rows.copies.index(rows.cells.place).long()
    return first_rows(inverse, rows.cells.rows), inverse
