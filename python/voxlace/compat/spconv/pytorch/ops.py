"""The spatial shapes that layers give."""

from voxlace.compat._missing import not_provided
from voxlace.compat.spconv._window import Window
from voxlace.compat.spconv.core import ConvAlgo

__all__ = ["ConvAlgo", "get_conv_output_size", "get_deconv_output_size"]


def get_conv_output_size(
    input_size: list[int],
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
) -> list[int]:
    return Window("forward", kernel_size, stride, padding, dilation).output_shape(input_size)


def get_deconv_output_size(
    input_size: list[int],
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    output_padding: list[int],
) -> list[int]:
    window = Window("transposed", kernel_size, stride, padding, dilation, output_padding)
    return window.output_shape(input_size)


__getattr__ = not_provided(__name__)
