"""The convolutions."""

import torch
from torch import Tensor, nn

from voxlace import ops
from voxlace._types import Axes
from voxlace.compat.minkowski._enums import ConvolutionMode
from voxlace.compat.minkowski._kernel import KernelGenerator
from voxlace.compat.minkowski._layer import KernelLayer, Target
from voxlace.compat.minkowski._tensor import SparseTensor, tensor_on
from voxlace.torch._fusion import Weighted
from voxlace.torch._modules.base import draw_uniform, parameters_of


class _WithKernel(KernelLayer):
    """A layer with a `kernel` and a (1, C_out) `bias`."""

    in_channels: int
    out_channels: int

    def _make_parameters(self, kernel_shape: tuple[int, ...], bias: bool) -> None:
        self.kernel = nn.Parameter(torch.empty(kernel_shape))
        self.bias = nn.Parameter(torch.empty(1, self.out_channels)) if bias else None
        self.reset_parameters(self.is_transpose)

    def reset_parameters(self, is_transpose: bool = False) -> None:
        channels = self.out_channels if is_transpose else self.in_channels
        draw_uniform(self, channels * self.kernel_generator.kernel_volume)

    def extra_repr(self) -> str:
        return f"in={self.in_channels}, out={self.out_channels}, {super().extra_repr()}"


def _flat(bias: Tensor | None) -> Tensor | None:
    return None if bias is None else bias.view(-1)


class MinkowskiConvolutionBase(_WithKernel, Weighted):
    """`kernel` is (K, C_in, C_out), first axis fastest, or (C_in, C_out) if `use_mm`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Axes = -1,
        stride: Axes = 1,
        dilation: Axes = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        is_transpose: bool = False,
        expand_coordinates: bool = False,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = -1,
    ) -> None:
        shape = kernel_generator or KernelGenerator(
            kernel_size, stride, dilation, dimension=dimension
        )
        shape.expand_coordinates = expand_coordinates
        super().__init__(shape, is_transpose)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.convolution_mode = convolution_mode
        # On a line the original overlooks the stride of a single tap, and checkpoints show it.
        keeps_cells = max(shape.kernel_stride) == 1 or self.dimension == 1
        self.use_mm = shape.kernel_volume == 1 and keeps_cells
        taps = () if self.use_mm else (shape.kernel_volume,)
        self._make_parameters((*taps, in_channels, out_channels), bias)

    def forward(self, input: SparseTensor, coordinates: Target = None) -> SparseTensor:
        """`coordinates` fixes the output set."""
        kernel, bias = parameters_of(self, "kernel")
        if self.use_mm and coordinates is None:
            self._check(input)
            rows = input._rows()
            rows = input._multiset().one_tap(rows).convolve(self, rows, kernel, bias)
            return tensor_on(rows, input._key, input._manager)
        link, key = self._link(input, coordinates, self.kernel_generator.expand_coordinates)
        return tensor_on(link.convolve(self, input._rows(), kernel, bias), key, input._manager)

    def _as_taps(self, kernel: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
        return kernel[None] if self.use_mm else kernel, _flat(bias)


class _OfFixedDirection(MinkowskiConvolutionBase):
    is_transpose = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Axes = -1,
        stride: Axes = 1,
        dilation: Axes = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
    ) -> None:
        layer = in_channels, out_channels, kernel_size, stride, dilation, bias, kernel_generator
        super().__init__(*layer, self.is_transpose, expand_coordinates, convolution_mode, dimension)


class MinkowskiConvolution(_OfFixedDirection):
    """Onto the input's parent cells, or with `expand_coordinates` onto each input plus offset."""


class MinkowskiConvolutionTranspose(_OfFixedDirection):
    """Onto the manager's first set at the finer stride, or else onto each input plus offset."""

    is_transpose = True


class MinkowskiGenerativeConvolutionTranspose(MinkowskiConvolutionBase):
    """Onto a new set: each input plus offset."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Axes = -1,
        stride: Axes = 1,
        dilation: Axes = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
    ) -> None:
        layer = in_channels, out_channels, kernel_size, stride, dilation, bias, kernel_generator
        super().__init__(*layer, True, True, convolution_mode, dimension)


class MinkowskiChannelwiseConvolution(_WithKernel):
    """Each channel on its own: `kernel` is (K, C)."""

    def __init__(
        self,
        in_channels: int,
        kernel_size: Axes = -1,
        stride: Axes = 1,
        dilation: Axes = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        dimension: int = -1,
    ) -> None:
        shape = kernel_generator or KernelGenerator(
            kernel_size, stride, dilation, dimension=dimension
        )
        super().__init__(shape, False)
        self.in_channels = self.out_channels = in_channels
        self._make_parameters((shape.kernel_volume, in_channels), bias)

    def forward(self, input: SparseTensor, coords: Target = None) -> SparseTensor:
        link, key = self._link(input, coords, False)
        weight, bias = self.kernel.unsqueeze(1), _flat(self.bias)
        features = ops.convolve(link.relation, input._F, weight, bias, groups=self.in_channels)
        return tensor_on(features, key, input._manager)
