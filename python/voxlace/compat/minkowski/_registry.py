"""The sets that a manager has named, and the rules by which a layer picks its output set."""

import weakref
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from voxlace._gate import is_recording
from voxlace.compat._errors import UsageError
from voxlace.compat._multiset import Link, Multiset
from voxlace.compat._taps import Cell, mirrored
from voxlace.compat.minkowski import _lattice
from voxlace.compat.minkowski._kernel import Kernel, over, times
from voxlace.compat.minkowski._key import CoordinateMapKey as Key

_MOST_UNCOUNTED = 8
_NOT_COPIED = "_links", "_leases"


class _Lease:
    """Held by every key in a user's hands that has one made-up string, and by nothing else."""

    __slots__ = ("__weakref__",)


class Origin(NamedTuple):
    """The set at stride 0, which has a row for each batch item."""

    key: Key
    items: Tensor | list[int]
    """The batch indices in use, ascending, on the host."""
    batch_size: int

    @property
    def has_gaps(self) -> bool:
        """A recording must allow for them, though its example has none."""
        return is_recording() or len(self.items) != self.batch_size


class Registry:
    """A set is found by its key alone, so a layer lands on whichever set first took that key.

    A set whose key was taken gets a string of its own, which its coarser sets inherit. Nothing can
    ask for those once the keys are gone, so they go too.
    """

    def __init__(self, dims: int) -> None:
        self.dims = dims
        self.sets: dict[Key, Multiset] = {}
        self.fields: dict[Key, Tensor] = {}
        self._links: dict[tuple[Key, Kernel, Key | None], tuple[Link, Key]] = {}
        self._rows_of_points: dict[tuple[Key, Key], Tensor] = {}
        self._origin = Origin(Key((0,) * dims), [], 0)
        # Inputs whose batch items the origin may lack.
        self._uncounted: list[Multiset | Tensor] = []
        self._suffix = 0
        self._leases: dict[str, weakref.ref[_Lease]] = {}

    def __getstate__(self) -> dict[str, object]:
        """A copy builds its relations again, onto the sets that it has."""
        return {name: value for name, value in vars(self).items() if name not in _NOT_COPIED}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state | {name: {} for name in _NOT_COPIED})

    def held(self, key: Key) -> Key:
        """`key`, in the form that keeps its sets alive."""
        lease = self._leases.get(key.string_id)
        return key if lease is None else key._with_lease(lease())

    def multiset(self, key: Key) -> Multiset:
        multiset = self.sets.get(key)
        if multiset is None:
            raise UsageError(f"[coordinate_map_key] this manager has no set with the {key!r}")
        return multiset

    def unit(self, key: Key) -> Cell:
        return _lattice.unit_of(self.multiset(key), self.dims)

    def find(self, key: Key, cells: Tensor) -> Tensor:
        """The row of each cell of the key's stride, or -1."""
        if max(scale := over(key.stride, self.unit(key))) > 1:
            cells = cells * cells.new_tensor((1, *scale))
        return _lattice.find(self.multiset(key), cells)

    def points(self, key: Key) -> Tensor:
        if key not in self.fields:
            raise UsageError(f"[coordinate_field_map_key] this manager has no field with {key!r}")
        return self.fields[key]

    def free_key(self, stride: Cell, string_id: str = "", *, of_field: bool = False) -> Key:
        key = Key(stride, string_id)
        while key in (self.fields if of_field else self.sets):
            self._suffix += 1
            key = Key(stride, f"{string_id}-{self._suffix}")
        return key

    def add(self, multiset: Multiset, stride: Cell, string_id: str = "") -> Key:
        """Names a set that was derived from others."""
        key = self._new_key(stride, string_id)
        self.sets[_bare(key)] = multiset
        return key

    def insert(self, multiset: Multiset, stride: Cell, string_id: str = "") -> Key:
        """Names the distinct cells of a user's rows."""
        distinct = Multiset(multiset.cells, multiset.manager)
        self._count_later(distinct)
        return self.add(distinct, stride, string_id)

    def insert_field(self, points: Tensor, stride: Cell, string_id: str = "") -> Key:
        """The original narrows all points to float32, which would merge cells far from 0."""
        key = self._new_key(stride, string_id, of_field=True)
        is_narrow = points.is_floating_point() and points.element_size() <= 4
        own = points.detach().to(torch.float32 if is_narrow else torch.float64, copy=True)
        self.fields[_bare(key)] = own
        self._count_later(own)
        return key

    def rows_of_points(self, field: Key, key: Key) -> Tensor:
        rows = self._rows_of_points.get((field, key))
        if rows is None:
            cells, _ = _lattice.containing_cells(self.points(field), key.stride)
            rows = self.find(key, cells).long()
            self._rows_of_points[_bare(field), _bare(key)] = rows
        return rows

    def keep_rows_of_points(self, field: Key, key: Key, merged: Multiset) -> None:
        """Spares `rows_of_points` a search, for the set that merging the points' cells made."""
        if merged.copies is not None:
            rows = merged.copies.index(merged.cells.place).long()
            self._rows_of_points[_bare(field), _bare(key)] = rows

    def origin(self) -> Origin:
        """Waits for the device, once after each insertion."""
        if self._uncounted:
            rows = [x.coords() if isinstance(x, Multiset) else x.round() for x in self._uncounted]
            found = torch.unique(torch.cat([x[:, 0].int() for x in rows])).cpu()
            items = torch.unique(torch.cat([torch.as_tensor(self._origin.items).to(found), found]))
            batch_size = int(functional.pad(items, (0, 1), value=-1).max()) + 1
            self._origin = Origin(self._origin.key, items, batch_size)
            cells = functional.pad(items[:, None], (0, self.dims))
            origin = _lattice.read_cells(cells.to(rows[0].device), (1,) * self.dims)
            self.sets[self._origin.key] = origin
            self._uncounted.clear()
        return self._origin

    def link(
        self, key: Key, kernel: Kernel, target: Key | None = None, expand: bool = False
    ) -> tuple[Link, Key]:
        """A layer's relation, and the key of its output. `expand` always makes a new key."""
        if expand and target is None:
            return self._grow(key, kernel)
        answer = self._links.get((key, kernel, target))
        if answer is None:
            link, output = self._answer(key, kernel, target)
            answer = self._links[_bare(key), kernel, target and _bare(target)] = link, _bare(output)
        if answer[1].string_id not in self._leases:
            return answer
        return answer[0], self.held(key if answer[1] == key else answer[1])

    def output_stride(self, key: Key, kernel: Kernel) -> Cell:
        if 0 in key.stride:
            raise UsageError("[input] a globally pooled tensor has no neighbours for a kernel")
        if not kernel.is_transposed:
            return times(key.stride, kernel.stride)
        finer = over(key.stride, kernel.stride)
        if times(finer, kernel.stride) != key.stride:
            raise UsageError(
                f"[stride] {list(kernel.stride)} of a transposed layer must divide "
                f"the tensor_stride {list(key.stride)}"
            )
        return finer

    def _new_key(self, stride: Cell, string_id: str, *, of_field: bool = False) -> Key:
        key = self.free_key(stride, string_id, of_field=of_field)
        if key.string_id == string_id:
            return self.held(key)
        lease = _Lease()
        release = partial(_release, weakref.ref(self), key.string_id)
        self._leases[key.string_id] = weakref.ref(lease, release)
        return key._with_lease(lease)

    def _count_later(self, rows: Multiset | Tensor) -> None:
        if len(self._uncounted) >= _MOST_UNCOUNTED:
            self.origin()
        self._uncounted.append(rows)

    def _answer(self, key: Key, kernel: Kernel, target: Key | None) -> tuple[Link, Key]:
        if target is not None:
            return self._onto(key, kernel, target), target
        stride = self.output_stride(key, kernel)
        usual = Key(stride, "" if kernel.is_transposed else key.string_id)
        if kernel.is_transposed and usual not in self.sets:
            return self._grow(key, kernel)
        if self.unit(key) != key.stride and not kernel.is_transposed:
            if usual not in self.sets:
                self.sets[usual] = _lattice.parents(self.multiset(key), stride)
            return self._onto(key, kernel, usual), usual
        if kernel.is_transposed or (usual in self.sets and usual != key):
            return self._onto(key, kernel, usual), usual
        taps = kernel.taps(kernel.stride)
        link = self.multiset(key).link(_lattice.request_for("forward", taps, kernel.stride))
        self.sets.setdefault(usual, link.output)
        return link, key if usual == key else usual

    def _onto(self, key: Key, kernel: Kernel, target: Key) -> Link:
        source, output = (self.multiset(key), key.stride), (self.multiset(target), target.stride)
        if kernel.is_transposed:
            return _lattice.link_between(*output, *source, kernel).T
        return _lattice.link_between(*source, *output, kernel)

    def _grow(self, key: Key, kernel: Kernel) -> tuple[Link, Key]:
        """Onto every input plus offset that lies on the output's lattice."""
        stride, region = self.output_stride(key, kernel), kernel.region
        if self.unit(key) != key.stride:
            steps = (stride, None) if kernel.is_transposed else (key.stride, stride)
            grown = self.add(_lattice.spread(self.multiset(key), region, *steps), stride)
            return self._onto(key, kernel, grown), grown
        if kernel.is_transposed:
            taps, request = region, _lattice.request_for("transposed", region, kernel.stride)
        else:
            # A cell reads output plus offset, so these are not the cells that read something.
            is_symmetric = set(region) == set(mirrored(region))
            taps = region if is_symmetric else mirrored(region)
            request = _lattice.request_for("forward", taps, kernel.stride, "reached")
        link = self.multiset(key).link(request)
        grown = self.add(link.output, stride)
        return link if taps == kernel.taps(kernel.stride) else self._onto(key, kernel, grown), grown


def _bare(key: Key) -> Key:
    """The form in which a registry stores a key."""
    return key._with_lease(None)


def _release(owner: weakref.ref[Registry], string_id: str, _: object) -> None:
    """Forgets all that involves a key with this string."""
    if (registry := owner()) is None:
        return
    del registry._leases[string_id]
    tables: list[dict[Any, Any]] = [registry.sets, registry.fields]
    for table in (*tables, registry._links, registry._rows_of_points):
        for entry in list(table):
            parts = entry if isinstance(entry, tuple) else (entry,)
            if any(isinstance(part, Key) and part.string_id == string_id for part in parts):
                table.pop(entry, None)
