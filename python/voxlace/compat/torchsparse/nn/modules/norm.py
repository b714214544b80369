"""PyTorch's norms, with their arguments and state."""

from typing import Any

from torch import nn

from voxlace import ops
from voxlace.compat._missing import not_provided
from voxlace.compat.torchsparse.nn.modules.activation import OnFeatures


class BatchNorm(OnFeatures, nn.BatchNorm1d):
    """Over the rows of all batch items."""


class InstanceNorm(OnFeatures, nn.InstanceNorm1d):
    """As in the original, (N, C) counts as one unbatched input: each row is normalised alone."""


class GroupNorm(nn.GroupNorm):
    """Over the rows of each batch item."""

    def forward(self, input: Any) -> Any:
        normalized = ops.group_norm(
            input._by_item(), self.num_groups, weight=self.weight, bias=self.bias, eps=self.eps
        )
        return input._like(normalized.feats)


__getattr__ = not_provided(__name__)
