"""The bases of layers and networks."""

from typing import TypeAlias

from torch import Tensor, nn

from voxlace.compat._errors import UsageError
from voxlace.compat._multiset import Link
from voxlace.compat._points import floored
from voxlace.compat.minkowski._kernel import Kernel, KernelGenerator, describe
from voxlace.compat.minkowski._key import CoordinateMapKey as Key
from voxlace.compat.minkowski._lattice import lie_between
from voxlace.compat.minkowski._tensor import SparseTensor
from voxlace.torch._modules.base import Layer

Target: TypeAlias = SparseTensor | Key | Tensor | None
"""An output set: that of a tensor, a key of the input's manager, or coordinates.

A key that is not set yet becomes that of the layer's usual output.
"""


class MinkowskiModuleBase(Layer):
    """The base of the layers."""


class MinkowskiNetwork(nn.Module):
    """The base of networks in `D` dimensions."""

    def __init__(self, D: int) -> None:
        super().__init__()
        self.D = D


class KernelLayer(MinkowskiModuleBase):
    """What convolution and local pooling share."""

    _tensor_type = SparseTensor
    _is_pooling = False

    def __init__(self, generator: KernelGenerator, is_transpose: bool) -> None:
        super().__init__()
        self.kernel_generator = generator
        self.dimension = generator.dimension
        self.is_transpose = is_transpose

    def extra_repr(self) -> str:
        return describe(self.kernel_generator)

    def _link(self, input: SparseTensor, coordinates: Target, expand: bool) -> tuple[Link, Key]:
        self._check(input)
        registry = input._manager._registry
        kernel = self.kernel_generator._kernel(self.is_transpose, self._is_pooling)
        if coordinates is None:
            return registry.link(input._key, kernel, None, expand)
        if isinstance(coordinates, Key) and not coordinates.is_key_set():
            link, key = registry.link(input._key, kernel, None, expand)
            coordinates._fill(key)
            return link, key
        return registry.link(input._key, kernel, _key_of(coordinates, input, kernel), expand)

    def _check(self, input: SparseTensor) -> None:
        if not isinstance(input, SparseTensor):
            raise TypeError(
                f"[{type(self).__name__}] needs a SparseTensor, not {type(input).__name__}"
            )
        if self.dimension != input._manager.D:
            raise UsageError(
                f"[{type(self).__name__}] has dimension {self.dimension}, the input {input.D}"
            )


def _key_of(coordinates: SparseTensor | Key | Tensor, input: SparseTensor, kernel: Kernel) -> Key:
    if isinstance(coordinates, Key):
        return coordinates
    if isinstance(coordinates, SparseTensor):
        input._check_manager(coordinates, "coordinates")
        return coordinates._key
    manager = input._manager
    usual = manager._stride_for(coordinates, manager._registry.output_stride(input._key, kernel))
    cells = floored(coordinates) if coordinates.is_floating_point() else coordinates
    return manager._insert(cells.to(input.device), 1 if lie_between(cells, usual) else usual)[0]
