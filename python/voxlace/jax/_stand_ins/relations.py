"""Stand-ins for the builders of kernel and neighbour relations."""

from collections.abc import Callable
from functools import partial
from typing import Any

from voxlace import _core
from voxlace._kernel import Request
from voxlace.jax._ffi import Call, Several
from voxlace.jax._neighbors import Neighbors, search
from voxlace.jax._relations import Kernel, Relation, build_parts, kernel_of
from voxlace.jax._sets import SetArrays
from voxlace.jax._stand_ins.registry import stands_in_for
from voxlace.jax._stand_ins.sets import new_set


@stands_in_for(_core.KernelRelation.build)
def build_relation(place: object, source_set: Any, request: Request, target_set: Any) -> Relation:
    source = SetArrays.of(source_set)
    target = source if target_set is source_set else SetArrays.of(target_set)
    (empty, host), (empty_target, _) = source.emptied(), target.emptied()
    sample = _core.KernelRelation.build(host, empty, (*request[:4], None), empty_target)
    if request[0] != "target" and not sample.output.is_same(empty):
        target = _output_set(source, request, sample)
    fine, coarse = (source, target) if sample.fine_to_coarse else (target, source)
    return _relate(fine, coarse, kernel_of(sample), sample.fine_to_coarse)


stands_in_for(_core.CoordinateManager.relation)(lambda _, *arguments: build_relation(*arguments))


@stands_in_for(_core.stride_across)
def stride_across(native: SetArrays, kernel: Any, to_finer: bool) -> tuple[int, ...]:
    return _core.stride_across(native.emptied()[0], kernel, to_finer)


def _output_set(source: SetArrays, request: Request, sample: _core.KernelRelation) -> SetArrays:
    _, _, support, bounds, capacity = request
    kernel, to_coarse = kernel_of(sample), sample.fine_to_coarse
    by_stride_alone = to_coarse and support == "parents"
    options = support, None if bounds is None else Several(bounds)
    key = to_coarse, kernel[1] if by_stride_alone else kernel, Call("", *options, capacity).text
    if key not in source.built:
        with source.hoisting():
            (source.built[key],) = new_set(
                "coarser_set" if to_coarse else "finer_set",
                (source.as_set(), *kernel, *options),
                capacity,
                most=source.rows * (1 if by_stride_alone else sample.n_kernels),
                stride=sample.output.summary()[1],
                where="kernel_relation" if to_coarse else "transposed_kernel_relation",
                sources=[source],
            )
    made: SetArrays = source.built[key]
    return made


def _relate(fine: SetArrays, coarse: SetArrays, kernel: Kernel, fine_to_coarse: bool) -> Relation:
    other = None if coarse.is_same(fine) else coarse
    if fine.trace is not coarse.trace:
        return Relation(fine, other, build_parts(fine, other, kernel), kernel, fine_to_coarse)
    if (other, kernel) not in fine.built:
        with fine.hoisting():
            fine.built[other, kernel] = build_parts(fine, other, kernel)
    return Relation(fine, other, fine.built[other, kernel], kernel, fine_to_coarse)


def _search_sets(
    find: Callable[..., Any], _: object, place: object, sources: Any, queries: Any, request: Any
) -> Neighbors:
    source, query = SetArrays.of(sources), SetArrays.of(queries)
    (empty, host), (empty_query, _) = source.emptied(), query.emptied()
    find(_core.CoordinateManager(), host, empty, empty_query, (*request[:-1], None))
    sides = [(side.cells, None, side.count_on_device) for side in (source, query)]
    if query.is_same(source):
        sides[1] = None, None, None
    return search(sides[0], sides[1], request, source.faults, query.faults)


for _find in (_core.NeighborRelation.knn, _core.NeighborRelation.radius):
    stands_in_for(_find)(partial(_search_sets, _find))
for _build in (_core.NeighborRelation.build_knn, _core.NeighborRelation.build_radius):
    stands_in_for(_build)(lambda place, *arguments: search(*arguments))
