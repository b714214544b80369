"""The bases of layers and networks."""

from typing import TypeAlias

from torch import Tensor, nn

from voxlace.compat._sites import Link
from voxlace.compat.minkowski._kernel import KernelGenerator, describe
from voxlace.compat.minkowski._key import CoordinateMapKey as Key
from voxlace.compat.minkowski._tensor import SparseTensor

Target: TypeAlias = SparseTensor | Key | Tensor | None
"""An output set: that of a tensor, a key of the input's manager, or coordinates."""


class MinkowskiModuleBase(nn.Module):
    """The base of the layers."""


class MinkowskiNetwork(nn.Module):
    """The base of networks in `D` dimensions."""

    def __init__(self, D: int) -> None:
        super().__init__()
        self.D = D


class KernelLayer(MinkowskiModuleBase):
    """What convolution and local pooling share."""

    _tensor_type = SparseTensor

    def __init__(self, generator: KernelGenerator, *, is_transpose: bool, is_pooling: bool) -> None:
        super().__init__()
        self.kernel_generator = generator
        self.dimension = generator.dimension
        self.is_transpose = is_transpose
        self._geometry = generator._kernel(is_transposed=is_transpose, is_pooling=is_pooling)

    def extra_repr(self) -> str:
        return describe(self.kernel_generator)

    def _link(self, input: SparseTensor, coordinates: Target, expand: bool) -> tuple[Link, Key]:
        self._check(input)
        target = None if coordinates is None else self._key_of(coordinates, input)
        return input._manager._registry.link(input._key, self._geometry, target, expand)

    def _check(self, input: SparseTensor) -> None:
        if not isinstance(input, SparseTensor):
            raise TypeError(
                f"[{type(self).__name__}] needs a SparseTensor, not {type(input).__name__}"
            )
        if self.dimension != input._manager.D:
            raise ValueError(
                f"[{type(self).__name__}] has dimension {self.dimension}, the input {input.D}"
            )

    def _key_of(self, coordinates: SparseTensor | Key | Tensor, input: SparseTensor) -> Key:
        if isinstance(coordinates, Key):
            return coordinates
        if isinstance(coordinates, SparseTensor):
            input._check_manager(coordinates, "coordinates")
            return coordinates._key
        manager = input._manager
        usual = manager._registry.output_stride(input._key, self._geometry)
        usual = manager._stride_for(coordinates, usual)
        is_between_cells = (coordinates[:, 1:] % coordinates.new_tensor(usual)).any()
        return manager._insert(coordinates.to(input.device), 1 if is_between_cells else usual)[0]
