"""Kernel relations as JAX arrays."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import jax

from voxlace import _core
from voxlace._gate import StandIn
from voxlace._kernel import Request, as_taps, make_request
from voxlace._relation import KernelRelation, RelationPair, relation_between
from voxlace._sets import PlacedSet
from voxlace._types import Array
from voxlace.jax import _faults
from voxlace.jax._extend import outside_any_trace
from voxlace.jax._ffi import Call, Operand, Several, ints
from voxlace.jax._sets import STATIC, SetArrays, UnflattenedSet, holds_tracers, not_known, set_of

Kernel: TypeAlias = tuple[tuple[int, ...], ...]
"""Size, stride, padding and dilation, spelled out, and flat offsets if they replace the size."""
Parts: TypeAlias = tuple[Array, Array, Array]
"""The arrays of src/backends/edge_parts.h, which only the device that wrote them can read."""

FINE_TO_COARSE, COARSE_TO_FINE, PAIRS = range(3)


def kernel_of(native: _core.KernelRelation) -> Kernel:
    return tuple(tuple(values) for values in native.kernel)


def build_parts(fine: SetArrays, coarse: SetArrays | None, kernel: Kernel) -> Parts:
    """Three calls, of which XLA keeps those that something reads."""
    sets = _as_sets(fine, coarse, kernel)
    sizes = Call("edge_part", sets).edge_part_sizes()

    def build(part: str, size: int, tiles: Operand | None = None) -> Array:
        return Call("edge_part", sets, tiles, None, None, part).run(ints(size))[0]

    tiles = build("fine_to_coarse", sizes[FINE_TO_COARSE])
    reversed_tiles = build("coarse_to_fine", sizes[COARSE_TO_FINE])
    return tiles, reversed_tiles, build("pairs", sizes[PAIRS], Operand(tiles))


def _as_sets(fine: SetArrays, coarse: SetArrays | None, kernel: Kernel) -> Several:
    return Several((fine.as_set(), None if coarse is None else coarse.as_set(), *kernel))


@jax.tree_util.register_dataclass
@dataclass(eq=False)
class Relation(StandIn):
    fine: SetArrays
    coarse: SetArrays | None
    """None if it is the fine set."""
    parts: Parts
    kernel: Kernel = field(metadata=STATIC)
    fine_to_coarse: bool = field(metadata=STATIC)

    @property
    def faults(self) -> Array | None:
        return _faults.first(self.fine.faults, self.coarse and self.coarse.faults)

    @property
    def platform(self) -> str | None:
        """Where the parts are, if that is known."""
        pairs = self.parts[PAIRS]
        if holds_tracers(pairs) or not isinstance(pairs, jax.Array):
            return None
        return str(next(iter(pairs.devices())).platform)

    def wrapped(self) -> KernelRelation:
        native: Any = self
        source = UnflattenedSet(self.input)
        return relation_between(
            native, source, source if self.coarse is None else UnflattenedSet(self.output)
        )

    def as_relation(self, part: int) -> Several:
        """With only the `part` that the call reads. Symmetric tiles serve both directions."""
        part = part if self.parts[part].size else FINE_TO_COARSE
        parts = (Operand(array) if i == part else None for i, array in enumerate(self.parts))
        return Several((_as_sets(self.fine, self.coarse, self.kernel), *parts, self.fine_to_coarse))

    # The methods and properties of `_core.KernelRelation`.

    @property
    def input(self) -> SetArrays:
        return self.fine if self.fine_to_coarse else self.coarse or self.fine

    @property
    def output(self) -> SetArrays:
        return self.coarse or self.fine if self.fine_to_coarse else self.fine

    @property
    def offsets(self) -> list[int]:
        return _core.kernel_offsets(self._request()[1], len(self.fine.stride))

    @property
    def n_kernels(self) -> int:
        return len(self.offsets) // len(self.fine.stride)

    def transposed(self) -> Relation:
        return replace(self, fine_to_coarse=not self.fine_to_coarse)

    def check(self, place: object) -> None:
        _faults.check(self.faults)

    def edges(self, place: _core.Place) -> tuple[Array, ...]:
        return self.in_cpp().edges(place)

    def to_csr(self, place: _core.Place) -> tuple[Array, ...]:
        return self.in_cpp().to_csr(place)

    def _request(self) -> Request:
        size, stride, padding, dilation, offsets = self.kernel
        return make_request(
            "target", size, stride, padding, dilation, as_taps(offsets, len(size)) or None
        )

    def in_cpp(self) -> _core.KernelRelation:
        if holds_tracers(self):
            not_known("the number of edges", "list them outside jit")
        (fine, place), (coarse, _) = self.fine.in_cpp, (self.coarse or self.fine).in_cpp
        native = _core.KernelRelation.build(place, fine, self._request(), coarse)
        return native if self.fine_to_coarse else native.transposed()


_copied: WeakKeyDictionary[RelationPair, Relation] = WeakKeyDictionary()


def relation_of(relation: KernelRelation) -> Relation:
    """The arrays of any relation. Those of one in C++ are built once, for both directions."""
    native = relation._native
    if isinstance(native, Relation):
        return native
    if not native.fine_to_coarse:
        return relation_of(relation.T).transposed()
    pair = relation._pair
    if pair not in _copied:
        _copied[pair] = _rebuilt(relation._input, relation._output, kernel_of(native))
    return _copied[pair]


def _rebuilt(fine_cells: PlacedSet, coarse_cells: PlacedSet, kernel: Kernel) -> Relation:
    fine = set_of(fine_cells)
    coarse = None if fine_cells.native.is_same(coarse_cells.native) else set_of(coarse_cells)
    with outside_any_trace():
        return Relation(fine, coarse, build_parts(fine, coarse, kernel), kernel, True)
