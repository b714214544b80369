"""The convolution."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from voxlace._types import Axes
from voxlace.compat._missing import not_provided
from voxlace.compat.torchsparse._dialect import is_old
from voxlace.compat.torchsparse.nn.functional.conv import as_taps, convolve, spelled_out
from voxlace.compat.torchsparse.tensor import SparseTensor
from voxlace.torch._fusion import Weighted
from voxlace.torch._modules.base import Layer, draw_uniform, parameters_of


class Conv3d(Layer, Weighted):
    """Conv3d(in_channels, out_channels, kernel_size=3, stride=1, ...).

    In 2.1 there follow padding=0, dilation=1, bias=False, transposed=False, generative=False and
    config=None; earlier versions have no padding and no generative. Dilation moves no tap.
    """

    _tensor_type = SparseTensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Axes = 3,
        stride: Axes = 1,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = spelled_out(kernel_size, "kernel_size")
        self.stride = spelled_out(stride, "stride")
        self.kernel_volume = math.prod(self.kernel_size)
        is_matrix = self.kernel_volume == 1 and (is_old() or self.stride == (1, 1, 1))
        taps = () if is_matrix else (self.kernel_volume,)
        self.kernel = nn.Parameter(torch.empty(*taps, in_channels, out_channels))
        (self._take_old_options if is_old() else self._take_options)(*args, **kwargs)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        channels = self.out_channels if self.transposed else self.in_channels
        draw_uniform(self, channels * self.kernel_volume)

    def forward(self, input: SparseTensor) -> SparseTensor:
        geometry = self.kernel_size, self.stride, self.padding, self._dilation
        kernel, bias = parameters_of(self, "kernel")
        return convolve(
            self, input, kernel, bias, geometry, self._config, self.transposed, self.generative
        )

    def extra_repr(self) -> str:
        flags = "".join(
            f", {name}=True" for name in ("transposed", "generative") if vars(self)[name]
        )
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, bias={self.bias is not None}{flags}"
        )

    def __setattr__(self, name: str, value: Any) -> None:
        """The geometry may be assigned at any time, in any spelling that the constructor takes."""
        if name in ("kernel_size", "stride", "padding"):
            value = spelled_out(value, name, 0 if name == "padding" else 1)
        elif name == "dilation":
            self._dilation = spelled_out(value, name)
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A layer that the original pickled has only the attributes of its version."""
        absent = {"padding": (0, 0, 0), "generative": False, "_config": None}
        absent["_dilation"] = spelled_out(state["dilation"], "dilation")
        super().__setstate__(absent | state)  # type: ignore[no-untyped-call]

    def _as_taps(self, kernel: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
        return as_taps(kernel), bias

    def _take_options(
        self,
        padding: Axes = 0,
        dilation: Axes = 1,
        bias: bool = False,
        transposed: bool = False,
        generative: bool = False,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        if generative and not transposed:
            raise ValueError("[generative] needs transposed=True")
        axes = zip(self.kernel_size, self.stride, spelled_out(padding, "padding", 0), strict=True)
        self.padding = tuple(k // 2 if k % 2 == 1 and s == 1 else p for k, s, p in axes)
        self.dilation = dilation
        self.bias = nn.Parameter(torch.empty(self.out_channels)) if bias else None
        self.transposed = transposed
        self.generative = generative
        self._config = config

    def _take_old_options(
        self,
        dilation: Axes = 1,
        bias: bool = False,
        transposed: bool = False,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self._take_options(0, dilation, bias, transposed)
        self.config = config

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        """The versions differ on whether a single strided tap is (1, C_in, C_out) or a matrix."""
        name, matrix = f"{prefix}kernel", (self.in_channels, self.out_channels)
        saved = state_dict.get(name)
        if self.kernel_volume == 1 and getattr(saved, "shape", None) in (matrix, (1, *matrix)):
            state_dict[name] = saved.reshape(self.kernel.shape)
        super()._load_from_state_dict(state_dict, prefix, *args)


__getattr__ = not_provided(__name__)
