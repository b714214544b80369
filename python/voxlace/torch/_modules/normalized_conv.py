"""Convolution modules that divide each output by the norm of the weights that reached it."""

from voxlace._tensor import SparseTensor
from voxlace.ops._conv import check_dims
from voxlace.ops._normalized import apply
from voxlace.ops._relations import Target
from voxlace.torch._modules import conv
from voxlace.torch._modules.base import check_input


class Normalized(conv.Convolution):
    """What the normalised modules share."""

    eps = 1e-8
    _takes_groups = False

    def forward(self, x: SparseTensor, coordinates: Target | None = None) -> SparseTensor:
        check_input(x, type(self).__name__)
        check_dims(x, self.dims, type(self).__name__)
        return apply(x, self._request, self.weight, self.bias, self.eps, coordinates)


class NormalizedSubmConv2d(Normalized, conv.SubmConv2d):
    """`voxlace.ops.normalized_subm_conv2d` as a module."""


class NormalizedSubmConv3d(Normalized, conv.SubmConv3d):
    """`voxlace.ops.normalized_subm_conv3d` as a module."""


class NormalizedSubmConv4d(Normalized, conv.SubmConv4d):
    """`voxlace.ops.normalized_subm_conv4d` as a module."""


class NormalizedConvTranspose2d(Normalized, conv.ConvTranspose2d):
    """`voxlace.ops.normalized_conv_transpose2d` as a module."""


class NormalizedConvTranspose3d(Normalized, conv.ConvTranspose3d):
    """`voxlace.ops.normalized_conv_transpose3d` as a module."""


class NormalizedConvTranspose4d(Normalized, conv.ConvTranspose4d):
    """`voxlace.ops.normalized_conv_transpose4d` as a module."""


class NormalizedGenerativeConvTranspose2d(Normalized, conv.GenerativeConvTranspose2d):
    """`voxlace.ops.normalized_generative_conv_transpose2d` as a module."""


class NormalizedGenerativeConvTranspose3d(Normalized, conv.GenerativeConvTranspose3d):
    """`voxlace.ops.normalized_generative_conv_transpose3d` as a module."""


class NormalizedGenerativeConvTranspose4d(Normalized, conv.GenerativeConvTranspose4d):
    """`voxlace.ops.normalized_generative_conv_transpose4d` as a module."""
