"""What the drop-ins' polyfills share. docs/architecture.md says how their layers enter a graph."""

from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from voxlace._primitives import convolve
from voxlace.compat._coordinates import Coordinates, Units
from voxlace.compat._multiset import Multiset
from voxlace.torch._compile.plans import describe
from voxlace.torch._compile.steps import run, step
from voxlace.torch._modules.batch_norm import by_formula
from voxlace.torch._operands import autocast
from voxlace.torch._polyfills.base import polyfill_of
from voxlace.torch._rowwise import moments

describe(Units, "stride")
describe(Coordinates, "_multiset units", _tensor=None, _copy=None, _version=None, _lent=False)

NO_PARAMETERS: dict[str, Any] = {"_parameters": {}, "_buffers": {}, "_modules": {}}
"""The rest of a described module, whose weights are plain attributes."""


_NORM = nn.BatchNorm1d.forward
_norm_as_written = FunctionType(_NORM.__code__, _NORM.__globals__)


@polyfill_of(_NORM)
def _batch_norm(self: Any, input: Tensor) -> Any:
    """Users apply PyTorch's norm to features. It cannot be traced for unknown rows."""
    is_known = torch.fx.experimental.symbolic_shapes.statically_known_true
    if input.dim() != 2 or is_known(input.shape[0] > 1) or is_known(input.shape[0] <= 1):
        return _norm_as_written(self, input)
    return by_formula(self, input, partial(moments, None))


def with_attributes(described: Any, attributes: dict[str, Any]) -> Any:
    other = object.__new__(type(described))
    vars(other).update(vars(described), **attributes)
    return other


def cast(feats: Tensor, weight: Any, bias: Any) -> tuple[Any, ...]:
    """A convolution's operands in autocast's types."""
    return autocast(convolve, (None, feats, weight, bias, 1))[1:4]


@step
def _index(coordinates: Coordinates, tensor: Tensor) -> tuple[Tensor, Multiset]:
    given = Coordinates(tensor, coordinates.units)
    given._multiset = coordinates._multiset
    return tensor.new_empty(0, dtype=torch.int32), given.multiset()


def indexed(coordinates: Coordinates) -> Coordinates:
    """The rows as they are now, without the tensor that the user may edit."""
    if (tensor := coordinates._tensor) is not None:
        _, made = run(_index, (coordinates, tensor), (0,), tensor, torch.int32)
        coordinates._multiset = Multiset._standing_for(made, "")
        coordinates._copy, coordinates._version, coordinates._lent = None, None, True
    return Coordinates.of(coordinates._multiset, coordinates.units)  # type: ignore[arg-type]


def made_by(handle: Tensor, route: str, units: Units) -> Coordinates:
    """Those of a step's result."""
    return Coordinates.of(Multiset._standing_for(handle, f"{route}._multiset"), units)


@step
def _read(coordinates: Coordinates) -> tuple[Tensor, None]:
    assert coordinates._multiset is not None
    return coordinates.units.from_cells(coordinates._multiset.coords()), None


def fetched(coordinates: Coordinates, feats: Tensor, width: int) -> Tensor:
    """`coordinates.tensor`."""
    if coordinates._tensor is None:
        shape = feats.shape[0], width
        coordinates._tensor = run(_read, (coordinates,), shape, feats, torch.int32)[0]
    coordinates._lent = True
    return coordinates._tensor  # type: ignore[no-any-return]
