"""Convolutions that divide each output by the norm of the weights that reached it."""

from voxlace import _primitives
from voxlace._kernel import Request, make_request
from voxlace._tensor import SparseTensor, tensor_on
from voxlace._types import Array, Axes
from voxlace.ops._conv import named_by_dims, relation_of
from voxlace.ops._convolve import as_floats
from voxlace.ops._relations import Target


def normalized_subm_conv(
    x: SparseTensor,
    weight: Array,
    bias: Array | None = None,
    *,
    kernel_size: Axes = 3,
    dilation: Axes = 1,
    eps: float = 1e-8,
) -> SparseTensor:
    """conv(x, weight) / sqrt(conv(ones, weight ** 2) + eps) + bias, on the rows of `x`."""
    request = make_request("submanifold", kernel_size, 1, 0, dilation, None)
    return apply(x, request, weight, bias, eps, None)


def normalized_conv_transpose(
    x: SparseTensor,
    weight: Array,
    bias: Array | None = None,
    *,
    kernel_size: Axes = 2,
    stride: Axes = 2,
    padding: Axes = 0,
    dilation: Axes = 1,
    eps: float = 1e-8,
    coordinates: Target | None = None,
) -> SparseTensor:
    """The transposed convolution, divided by sqrt(conv(ones, weight ** 2) + eps), plus `bias`."""
    request = make_request("transposed", kernel_size, stride, padding, dilation, None)
    return apply(x, request, weight, bias, eps, coordinates)


def normalized_generative_conv_transpose(
    x: SparseTensor,
    weight: Array,
    bias: Array | None = None,
    *,
    kernel_size: Axes = 2,
    stride: Axes = 2,
    padding: Axes = 0,
    eps: float = 1e-8,
    coordinates: Target | None = None,
) -> SparseTensor:
    """The generative convolution, divided by sqrt(conv(ones, weight ** 2) + eps), plus `bias`."""
    request = make_request("generative", kernel_size, stride, padding, 1, None)
    return apply(x, request, weight, bias, eps, coordinates)


def apply(
    x: SparseTensor,
    request: Request,
    weight: Array,
    bias: Array | None,
    eps: float,
    coordinates: Target | None,
) -> SparseTensor:
    relation = relation_of(x, request, coordinates)
    weight = as_floats(weight, x._feats)
    feats = _primitives.normalized_convolve(relation, x._feats, weight, bias, eps)
    return tensor_on(relation._output, feats, x._manager)


normalized_subm_conv2d, normalized_subm_conv3d, normalized_subm_conv4d = named_by_dims(
    normalized_subm_conv
)
normalized_conv_transpose2d, normalized_conv_transpose3d, normalized_conv_transpose4d = (
    named_by_dims(normalized_conv_transpose)
)
(
    normalized_generative_conv_transpose2d,
    normalized_generative_conv_transpose3d,
    normalized_generative_conv_transpose4d,
) = named_by_dims(normalized_generative_conv_transpose)
