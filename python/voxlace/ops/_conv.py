"""Convolution of tensors. Each kind is written once, then named for 2, 3 and 4 dimensions."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, TypeAlias, cast

from voxlace._core import PackedWeight
from voxlace._kernel import Request, make_request
from voxlace._relation import KernelRelation
from voxlace._tensor import SparseTensor, cells_of, tensor_on
from voxlace._types import Array, Axes, Bounds, Offsets, Support
from voxlace.ops._convolve import convolve
from voxlace.ops._relations import Target, relation_onto

P = ParamSpec("P")
Operator: TypeAlias = Callable[Concatenate[SparseTensor, P], SparseTensor]


def conv(
    x: SparseTensor,
    weight: Array | PackedWeight,
    bias: Array | None = None,
    *,
    kernel_size: Axes = 3,
    stride: Axes = 1,
    padding: Axes = 0,
    dilation: Axes = 1,
    coordinates: Target | None = None,
    offsets: Offsets | None = None,
    support: Support = "parents",
    bounds: Bounds | None = None,
    capacity: int | None = None,
    groups: int = 1,
) -> SparseTensor:
    """`convolve` over `kernel_relation`, or onto `coordinates`."""
    request = make_request(
        "forward", kernel_size, stride, padding, dilation, offsets, support, bounds, capacity
    )
    return apply(x, request, weight, bias, coordinates, groups)


def subm_conv(
    x: SparseTensor,
    weight: Array | PackedWeight,
    bias: Array | None = None,
    *,
    kernel_size: Axes = 3,
    dilation: Axes = 1,
    offsets: Offsets | None = None,
    groups: int = 1,
) -> SparseTensor:
    """`convolve` over `submanifold_kernel_relation`: the result has the rows of `x`."""
    return apply(
        x,
        make_request("submanifold", kernel_size, 1, 0, dilation, offsets),
        weight,
        bias,
        None,
        groups,
    )


def conv_transpose(
    x: SparseTensor,
    weight: Array | PackedWeight,
    bias: Array | None = None,
    *,
    kernel_size: Axes = 2,
    stride: Axes = 2,
    padding: Axes = 0,
    dilation: Axes = 1,
    coordinates: Target | None = None,
    offsets: Offsets | None = None,
    bounds: Bounds | None = None,
    capacity: int | None = None,
    groups: int = 1,
) -> SparseTensor:
    """`convolve` over `transposed_kernel_relation`, or back onto the finer `coordinates`."""
    request = make_request(
        "transposed", kernel_size, stride, padding, dilation, offsets, "parents", bounds, capacity
    )
    return apply(x, request, weight, bias, coordinates, groups)


def generative_conv_transpose(
    x: SparseTensor,
    weight: Array | PackedWeight,
    bias: Array | None = None,
    *,
    kernel_size: Axes = 2,
    stride: Axes = 2,
    padding: Axes = 0,
    coordinates: Target | None = None,
    offsets: Offsets | None = None,
    bounds: Bounds | None = None,
    capacity: int | None = None,
    groups: int = 1,
) -> SparseTensor:
    """`convolve` over `generative_kernel_relation`, or onto the finer `coordinates`."""
    request = make_request(
        "generative", kernel_size, stride, padding, 1, offsets, "parents", bounds, capacity
    )
    return apply(x, request, weight, bias, coordinates, groups)


def apply(
    x: SparseTensor,
    request: Request,
    weight: Array | PackedWeight,
    bias: Array | None,
    coordinates: Target | None,
    groups: int,
) -> SparseTensor:
    relation = relation_of(x, request, coordinates)
    feats = convolve(relation, x._feats, weight, bias, groups=groups)
    return tensor_on(relation._output, feats, x._manager)


def relation_of(x: SparseTensor, request: Request, target: Target | None) -> KernelRelation:
    if target is None:
        return x._manager._relation(x._cells, request)
    return relation_onto(x, request, target)


def check_dims(x: SparseTensor, dims: int, where: str) -> None:
    if cells_of(x).dims != dims:
        raise ValueError(f"[{where}] needs {dims} spatial dimensions, but x has {x._cells.dims}")


def named_by_dims(operator: Operator[P]) -> tuple[Operator[P], Operator[P], Operator[P]]:
    def named(dims: int) -> Operator[P]:
        name = f"{operator.__name__}{dims}d"

        @wraps(operator)
        def checked(x: SparseTensor, *args: P.args, **kwargs: P.kwargs) -> SparseTensor:
            check_dims(x, dims, name)
            return operator(x, *args, **kwargs)

        checked.__name__ = checked.__qualname__ = name
        return cast("Operator[P]", checked)

    return named(2), named(3), named(4)


conv2d, conv3d, conv4d = named_by_dims(conv)
subm_conv2d, subm_conv3d, subm_conv4d = named_by_dims(subm_conv)
conv_transpose2d, conv_transpose3d, conv_transpose4d = named_by_dims(conv_transpose)
generative_conv_transpose2d, generative_conv_transpose3d, generative_conv_transpose4d = (
    named_by_dims(generative_conv_transpose)
)
