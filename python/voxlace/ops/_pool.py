"""Local pooling and up-sampling. Each is written once, then named for 2, 3 and 4 dimensions."""

from inspect import signature
from typing import Any

from voxlace import _core, _primitives
from voxlace._kernel import Request, make_request
from voxlace._relation import KernelRelation
from voxlace._tensor import SparseTensor, tensor_on
from voxlace._types import Array, Axes, Bounds, Offsets, PoolMode, Support
from voxlace.ops._conv import Operator, named_by_dims, relation_of
from voxlace.ops._convolve import not_a_relation
from voxlace.ops._relations import Target


def pool_features(relation: KernelRelation, feats: Array, *, mode: PoolMode = "sum") -> Array:
    """Reduces feats[i] over the edges (i, o, t) of each output row, channel by channel.

    An average divides by the edges present. A row with no edge gets zeros. In a maximum NaN wins,
    and the gradient of a tie goes to the lowest row.
    """
    if not isinstance(relation, KernelRelation):
        raise not_a_relation(relation)
    return _primitives.pool(relation, feats, mode, False)


def pool(
    x: SparseTensor,
    *,
    mode: PoolMode = "sum",
    kernel_size: Axes = 2,
    stride: Axes = 2,
    padding: Axes = 0,
    dilation: Axes = 1,
    coordinates: Target | None = None,
    offsets: Offsets | None = None,
    support: Support = "parents",
    bounds: Bounds | None = None,
    capacity: int | None = None,
) -> SparseTensor:
    """`pool_features` over `kernel_relation`, or onto `coordinates`."""
    request = make_request(
        "forward", kernel_size, stride, padding, dilation, offsets, support, bounds, capacity
    )
    return apply(x, request, mode, coordinates)


def _pool_with(mode: PoolMode) -> Operator[...]:
    def fixed(x: SparseTensor, **kernel: Any) -> SparseTensor:
        return pool(x, mode=mode, **kernel)

    general = signature(pool)
    kept = [parameter for name, parameter in general.parameters.items() if name != "mode"]
    vars(fixed)["__signature__"] = general.replace(parameters=kept)
    fixed.__name__ = fixed.__qualname__ = f"{mode}_pool"
    fixed.__doc__ = f'`pool3d` or its 2D or 4D form, with mode="{mode}".'
    return fixed


def pool_transpose(
    x: SparseTensor,
    target: Target | None = None,
    *,
    mode: PoolMode = "avg",
    kernel_size: Axes = 2,
    stride: Axes = 2,
    padding: Axes = 0,
    dilation: Axes = 1,
    offsets: Offsets | None = None,
    bounds: Bounds | None = None,
    capacity: int | None = None,
) -> SparseTensor:
    """`pool_features` over `transposed_kernel_relation`, or back onto the finer `target`."""
    request = make_request(
        "transposed", kernel_size, stride, padding, dilation, offsets, "parents", bounds, capacity
    )
    return apply(x, request, mode, target)


def trilinear_upsample(
    x: SparseTensor,
    target: Target | None = None,
    *,
    stride: Axes = 2,
    bounds: Bounds | None = None,
    capacity: int | None = None,
) -> SparseTensor:
    """Linear interpolation onto `target`, or onto every finer site that has a weight.

    Tent weights over 2 * stride - 1 taps on each axis, divided by the weight present.
    """
    request = make_request(
        "transposed", tent_size(stride), stride, 0, 1, None, "parents", bounds, capacity
    )
    return apply(x, request, "avg", target, tent=True)


def tent_size(stride: Axes) -> Axes:
    size = _core.tent_size(stride)
    return size[0] if len(size) == 1 else size


def apply(
    x: SparseTensor, request: Request, mode: PoolMode, target: Target | None, *, tent: bool = False
) -> SparseTensor:
    relation = relation_of(x, request, target)
    feats = _primitives.pool(relation, x._feats, mode, tent)
    return tensor_on(relation._output, feats, x._manager)


pool2d, pool3d, pool4d = named_by_dims(pool)
sum_pool2d, sum_pool3d, sum_pool4d = named_by_dims(_pool_with("sum"))
avg_pool2d, avg_pool3d, avg_pool4d = named_by_dims(_pool_with("avg"))
max_pool2d, max_pool3d, max_pool4d = named_by_dims(_pool_with("max"))
pool_transpose2d, pool_transpose3d, pool_transpose4d = named_by_dims(pool_transpose)
trilinear_upsample2d, trilinear_upsample3d, trilinear_upsample4d = named_by_dims(trilinear_upsample)
