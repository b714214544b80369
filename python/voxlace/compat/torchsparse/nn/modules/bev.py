"""Bird's-eye views. `dim` is the spatial axis that goes: 0 for x, 1 for y, 2 for z.

`offset` is in the units of the tensor's coordinates, and `shape` is in cells.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from voxlace._types import Reduction
from voxlace.compat._coordinates import Coordinates
from voxlace.compat._missing import not_provided
from voxlace.compat._rows import gather, merge_sorted, to_grid
from voxlace.compat.torchsparse._dialect import is_old, units_at
from voxlace.compat.torchsparse.tensor import SparseTensor, tensor_on
from voxlace.compat.torchsparse.utils.tensor_cache import TensorCache
from voxlace.torch._modules.base import draw_uniform


class _FromAbove(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        if dim not in (0, 1, 2):
            raise ValueError(f"[dim] must be 0, 1 or 2, not {dim}")
        self.dim = dim
        self.bev_dims = [axis for axis in range(3) if axis != dim]

    def _flattened(
        self, input: SparseTensor, feats: Tensor, step: int, reduction: Reduction
    ) -> SparseTensor:
        cells = input._multiset().coords()
        cells[:, 1:] //= step
        cells[:, 1 + self.dim] = 0
        stride = tuple(own * step for own in input.stride)
        units = units_at(stride)
        multiset, merged = merge_sorted(cells, feats, units.stride, reduction)
        return tensor_on(merged, Coordinates.of(multiset, units), stride, None, TensorCache())


class _Weighted(_FromAbove):
    """Has a (C_in, C_out) matrix for each height."""

    def _make_parameters(
        self, heights: int, in_channels: int, out_channels: int, bias: bool
    ) -> None:
        self.n_kernels = heights
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel = nn.Parameter(torch.empty(heights, in_channels, out_channels))
        self.bias = nn.Parameter(torch.zeros(1, out_channels)) if bias else 0
        self.reset_parameters()

    def reset_parameters(self) -> None:
        draw_uniform(self, self.in_channels, self.kernel)

    def _weighted(self, input: SparseTensor) -> Tensor:
        heights = input._multiset().coords()[:, 1 + self.dim]
        if ((heights < 0) | (heights >= self.n_kernels)).any():
            raise ValueError(f"[coords] must lie in the {self.n_kernels} cells of axis {self.dim}")
        matrices = gather(self.kernel.flatten(1), heights).view(-1, *self.kernel.shape[1:])
        return torch.einsum("ni,nio->no", input.feats, matrices) + self.bias


class _Gridded(_FromAbove):
    offset: Tensor
    shape: Tensor

    def _make_buffers(self, shape: Sequence[int] | Tensor, offset: Sequence[int]) -> None:
        self.register_buffer("offset", torch.tensor([[*offset, 0]], dtype=torch.int32))
        self.register_buffer("shape", torch.as_tensor(shape, dtype=torch.int32))

    def _image(self, input: SparseTensor, feats: Tensor, *, keeps_heights: bool) -> Tensor:
        """(B, channels, *bev sizes), with the heights folded into the channels or summed."""
        rows, sizes = input._multiset().coords(), self.shape.tolist()
        unit = rows.new_tensor(input.stride if is_old() else 1)
        places = (rows[:, 1:] * unit - self.offset[:, :3]).div(unit, rounding_mode="trunc")
        heights = sizes[self.dim] if keeps_heights else 1
        levels = places[:, [self.dim]].clamp(0, heights - 1)
        cells = torch.cat([rows[:, :1], places[:, self.bev_dims], levels], dim=1)
        batch_size = int(rows[:, 0].max()) + 1 if len(rows) else 0
        grid = to_grid(feats, cells, [batch_size, *(sizes[i] for i in self.bev_dims), heights])
        return grid.flatten(3).movedim(3, 1).contiguous()


class ToBEVReduction(_FromAbove):
    """The mean of each column."""

    def __init__(self, dim: int = 1) -> None:
        super().__init__(dim)

    def forward(self, input: SparseTensor) -> SparseTensor:
        return self._flattened(input, input.feats, 1, "mean")


class ToBEVConvolution(_Weighted):
    """The weighted sum of each column, or of `stride` by `stride` columns."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        n_kernels: int,
        stride: int = 1,
        dim: int = 1,
        bias: bool = False,
    ) -> None:
        super().__init__(dim)
        self.stride = stride
        self._make_parameters(n_kernels, in_channels, out_channels, bias)

    def forward(self, input: SparseTensor) -> SparseTensor:
        return self._flattened(input, self._weighted(input), self.stride, "sum")


class ToDenseBEVConvolution(_Weighted, _Gridded):
    """The weighted sum of each column, as an image."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        shape: Sequence[int] | Tensor,
        offset: Sequence[int] = (0, 0, 0),
        dim: int = 1,
        bias: bool = False,
    ) -> None:
        super().__init__(dim)
        self._make_buffers(shape, offset)
        self._make_parameters(int(shape[dim]), in_channels, out_channels, bias)

    def forward(self, input: SparseTensor) -> Tensor:
        return self._image(input, self._weighted(input), keeps_heights=False)


class ToBEVHeightCompression(_Gridded):
    """An image with `channels` for each height. Heights beyond `shape` join the nearest."""

    def __init__(
        self,
        channels: int,
        shape: Sequence[int] | Tensor,
        offset: Sequence[int] = (0, 0, 0),
        dim: int = 1,
    ) -> None:
        super().__init__(dim)
        self.channels = channels
        self._make_buffers(shape, offset)

    def forward(self, input: SparseTensor) -> Tensor:
        return self._image(input, input.feats, keeps_heights=True)


__getattr__ = not_provided(__name__)
