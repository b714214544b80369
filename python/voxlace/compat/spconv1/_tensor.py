"""spconv 1's tensor."""

from torch import Tensor

from voxlace.compat._property import settable
from voxlace.compat.spconv.pytorch import core


class SparseConvTensor(core.SparseConvTensor):
    """Its `features` may be assigned, and all that derive from it share one `indice_dict`."""

    @settable
    def features(self) -> Tensor:
        return super().features

    @features.setter
    def features(self, value: Tensor) -> None:
        self._features = value

    def replace_feature(self, feature: Tensor) -> core.SparseConvTensor:
        other = super().replace_feature(feature)
        other.__class__ = SparseConvTensor
        return other
