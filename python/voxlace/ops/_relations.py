"""Relations on tensors, cached by their manager. Arguments are those of the `build_` forms."""

from collections.abc import Callable
from inspect import signature
from typing import Concatenate, ParamSpec, TypeAlias, cast

from voxlace import _core
from voxlace._gate import call
from voxlace._kernel import Request, make_request
from voxlace._manager import CoordinateManager, CoordinateMapKey
from voxlace._relation import KernelRelation
from voxlace._sets import PlacedSet
from voxlace._tensor import SparseTensor, cells_of
from voxlace._types import Array, Axes, Offsets

Target: TypeAlias = SparseTensor | CoordinateMapKey | Array
"""An output set: that of a tensor, a key of the input's manager, or raw coordinates."""


P = ParamSpec("P")


def _on_tensor(
    method: Callable[Concatenate[CoordinateManager, CoordinateMapKey, P], KernelRelation],
    name: str,
) -> Callable[Concatenate[SparseTensor, P], KernelRelation]:
    """A manager's builder, with a tensor in place of the manager and the key."""

    def builder(x: SparseTensor, *args: P.args, **kwargs: P.kwargs) -> KernelRelation:
        cells_of(x)
        return method(x._manager, x.coord_key, *args, **kwargs)

    own, inherited = signature(builder), signature(method)
    parameters = [own.parameters["x"], *list(inherited.parameters.values())[2:]]
    vars(builder)["__signature__"] = own.replace(parameters=parameters)
    builder.__name__ = builder.__qualname__ = name
    builder.__doc__ = method.__doc__
    return cast("Callable[Concatenate[SparseTensor, P], KernelRelation]", builder)


kernel_relation = _on_tensor(CoordinateManager.kernel_relation, "kernel_relation")
submanifold_kernel_relation = _on_tensor(
    CoordinateManager.submanifold_kernel_relation, "submanifold_kernel_relation"
)
transposed_kernel_relation = _on_tensor(
    CoordinateManager.transposed_kernel_relation, "transposed_kernel_relation"
)
generative_kernel_relation = _on_tensor(
    CoordinateManager.generative_relation, "generative_kernel_relation"
)


def target_kernel_relation(
    x: SparseTensor,
    target: Target,
    *,
    kernel_size: Axes = 3,
    stride: Axes = 1,
    padding: Axes = 0,
    dilation: Axes = 1,
    offsets: Offsets | None = None,
) -> KernelRelation:
    """From fine to the given coarse set, which joins the manager of `x`."""
    return relation_onto(
        x, make_request("target", kernel_size, stride, padding, dilation, offsets), target
    )


def relation_onto(x: SparseTensor, request: Request, target: Target) -> KernelRelation:
    """The relation that was asked for, with `target` for its output set."""
    source = cells_of(x)
    kind, kernel, support, bounds, capacity = request
    if kind == "submanifold":
        raise ValueError("[coordinates] a submanifold convolution keeps the cells of its input")
    if support != "parents" or bounds is not None or capacity is not None:
        raise ValueError(
            "[coordinates] fixes the output set; leave out support, bounds and capacity"
        )
    onto: Request = ("target", kernel, "parents", None, None)
    to_finer = kind in ("transposed", "generative")
    cells = _target_cells(x, target, onto, to_finer=to_finer)
    if to_finer:
        return x._manager._relation(cells, onto, source).T
    return x._manager._relation(source, onto, cells)


def _target_cells(
    x: SparseTensor, target: Target, request: Request, *, to_finer: bool
) -> PlacedSet:
    manager = x._manager
    if isinstance(target, SparseTensor):
        cells = target._cells
        return cells if target._manager is manager else manager._insert(cells.native, cells.place)
    if isinstance(target, CoordinateMapKey):
        return manager._cells_of(target)
    stride = call(_core.stride_across, x._cells.native, request[1], to_finer)
    return manager._insert_for_reuse(target, stride, None)
