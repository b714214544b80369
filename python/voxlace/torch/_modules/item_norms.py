"""Norms over the rows of one batch item."""

from torch import nn

from voxlace._tensor import SparseTensor
from voxlace.ops._item_norms import group_norm
from voxlace.torch._modules.base import check_input


class GroupNorm(nn.GroupNorm):
    """`torch.nn.GroupNorm` over the cells of each batch item."""

    def forward(  # type: ignore[override]
        self, x: SparseTensor, batch_size: int | None = None
    ) -> SparseTensor:
        check_input(x, type(self).__name__)
        return group_norm(
            x,
            self.num_groups,
            weight=self.weight,
            bias=self.bias,
            eps=self.eps,
            batch_size=batch_size,
        )


class InstanceNorm(GroupNorm):
    """`GroupNorm` with a group for each channel."""

    def __init__(self, num_features: int, eps: float = 1e-5, affine: bool = False) -> None:
        super().__init__(num_features, num_features, eps, affine)
