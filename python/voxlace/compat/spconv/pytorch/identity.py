"""The layer that does nothing."""

from torch import nn

from voxlace.compat._missing import not_provided


class Identity(nn.Identity):
    def input_spatial_size(self, out_size: list[int]) -> list[int]:
        return out_size


__getattr__ = not_provided(__name__)
