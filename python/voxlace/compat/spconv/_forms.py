"""How `voxlace.torch.accelerate` takes apart and rebuilds spconv's tensor and its keys."""

from typing import Any

from voxlace.compat._forms import features_on
from voxlace.compat.spconv._indice_data import IndiceData
from voxlace.compat.spconv._window import Window
from voxlace.compat.spconv.pytorch.core import _NO_GRID, SparseConvTensor
from voxlace.torch._accelerate.forms import FORMS, Form, Split, own_attributes

_KNOWN = frozenset({"grid"})


def _split_tensor(x: SparseConvTensor) -> Split:
    """Its public attributes include `batch_size` and `indice_dict`."""
    named = own_attributes(x, _KNOWN)
    if x.grid is not _NO_GRID:
        named["grid"] = x.grid
    return tuple(named), (x._features, x._coordinates, *named.values(), *x._shape)


def _make_tensor(names: Any, features: Any, coordinates: Any, *rest: Any) -> SparseConvTensor:
    x = object.__new__(SparseConvTensor)
    x._features, x._coordinates, x.grid = features, coordinates, _NO_GRID
    vars(x).update(zip(names, rest, strict=False))
    x._shape = [*rest[len(names) :]]
    return x


def _split_data(data: IndiceData) -> Split:
    kind, *axes = data.window
    sizes = *data.spatial_shape, *data.out_spatial_shape
    return (kind, *map(tuple, axes)), (data.source, data.output, data.link, *sizes)


def _make_data(settings: Any, source: Any, output: Any, link: Any, *sizes: Any) -> IndiceData:
    window, dims = Window(settings[0], *map(list, settings[1:])), len(sizes) // 2
    data = IndiceData(window, source, [*sizes[:dims]], output, [*sizes[dims:]])
    data.link = link
    return data


FORMS[IndiceData] = Form(_split_data, _make_data)
FORMS[SparseConvTensor] = Form(
    _split_tensor, _make_tensor, features=lambda x: features_on(x._coordinates, x._features)
)
