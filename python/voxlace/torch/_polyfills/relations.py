"""Polyfills of what relates two sets: kernel relations and joins."""

import math
from typing import Any

from voxlace import _joins
from voxlace._kernel import Request
from voxlace._manager import CoordinateManager
from voxlace._relation import KernelRelation
from voxlace._sets import PlacedSet
from voxlace._tensor import SparseTensor
from voxlace._types import Axes
from voxlace.ops import _pool
from voxlace.torch._compile import builders
from voxlace.torch._compile.building import build, constant
from voxlace.torch._compile.stand_ins import (
    TracedRelation,
    TracedRowMap,
    TracedSet,
    stand_in_for,
)
from voxlace.torch._polyfills.base import polyfill_of, spelled_out


@polyfill_of(CoordinateManager._relation)
def _relation(
    manager: CoordinateManager, source: PlacedSet, request: Request, target: PlacedSet | None = None
) -> TracedRelation:
    kind, (size, stride, _, _, offsets), support, _, capacity = constant(request)
    steps = spelled_out(stride, source.dims)
    keeps_cells = kind in ("submanifold", "forward") and support == "parents" and max(steps) == 1
    output = source if keeps_cells else target
    known = capacity if output is None else output.rows
    handle, rows = build(builders.relation, manager, source, request, target, rows=known)
    if output is None:
        pairs = zip(source.stride, steps, strict=True)
        strides = [own * step if kind == "forward" else own // step for own, step in pairs]
        output = TracedSet(handle, "._output", rows, capacity is not None).at_stride(strides)
    taps = math.prod(spelled_out(size, source.dims)) if offsets is None else len(offsets)
    return TracedRelation(handle, "", source, output, taps)


@polyfill_of(vars(KernelRelation)["T"].fget)
def _transposed(relation: KernelRelation) -> Any:
    return stand_in_for(relation).T


@polyfill_of(vars(KernelRelation)["n_kernels"].fget)
def _n_kernels(relation: KernelRelation) -> Any:
    return stand_in_for(relation).n_kernels


@polyfill_of(_pool.tent_size)
def _tent_size(stride: Axes) -> Axes:
    return 2 * stride - 1 if isinstance(stride, int) else [2 * step - 1 for step in stride]


@polyfill_of(_joins._join_sets)
def _join_sets(
    owner: SparseTensor, operands: list[PlacedSet], op: str, join: str, capacity: int | None
) -> tuple[PlacedSet, list[TracedRowMap]]:
    own, kept = owner._cells, None
    if join == "right":
        kept = operands[-1]
    elif join == "left" or all([cells is operands[0] for cells in operands]):  # noqa: C419
        kept = operands[0]
    arguments = owner._manager, own, str(owner._feats.device), (op, join, capacity), *operands
    handle, rows = build(builders.join, *arguments, rows=None if kept is None else kept.rows)
    maps = [TracedRowMap(handle, f".{i + 1}", rows, x.rows) for i, x in enumerate(operands)]
    if kept is own:
        return own, maps
    may_be_padded = capacity is not None or any([x.is_padded for x in operands])  # noqa: C419
    return TracedSet(handle, ".0", rows, may_be_padded).at_stride(own.stride), maps
