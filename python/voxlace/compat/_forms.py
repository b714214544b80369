"""How `voxlace.torch.accelerate` takes apart and rebuilds what the drop-ins share."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from voxlace._gate import is_recording
from voxlace._kernel import Kernel, Request, is_constant
from voxlace._relation import KernelRelation
from voxlace._sets import PlacedSet
from voxlace.compat._coordinates import Coordinates
from voxlace.compat._multiset import Link, Multiset
from voxlace.torch._accelerate.forms import FORMS, Form, Split, parts_of_set


class LazyLink(Link):
    """Finds its relation when a layer first asks. A graph has mostly left it in the manager."""

    def __init__(self, settings: tuple[Kernel, bool], source: Multiset, output: Multiset) -> None:
        self.settings, self.source, self.output = settings, source, output

    @property
    def _request(self) -> Request:  # type: ignore[override]
        return "target", self.settings[0], "parents", None, None

    @cached_property
    def relation(self) -> KernelRelation:  # type: ignore[override]
        if self.settings[1]:
            return self.source.link(self._request, self.output).relation
        return self.output.link(self._request, self.source).relation.T


def features_on(coordinates: Coordinates, feats: Tensor) -> tuple[Tensor, PlacedSet]:
    return feats, coordinates.multiset().cells


def _split_link(link: Link) -> Split | None:
    if type(link) is LazyLink:
        return link.settings, (link.source, link.output)
    kernel, ends = link._request[1], (link.source, link.output)
    return ((kernel, link.relation._native.fine_to_coarse), ends) if is_constant(kernel) else None


def _split_multiset(rows: Multiset) -> Split | None:
    return None if rows.copies is not None else (None, parts_of_set(rows.cells, rows.manager))


def _make_multiset(_: None, native: Any, place: Any, manager: Any) -> Multiset:
    return Multiset(manager._insert(native, place), manager)


def _split_coordinates(x: Coordinates) -> Split | None:
    """An argument's are indexed, as its first layer would do. A result's may never need it."""
    units, tensor = (type(x.units), x.units.stride), x._tensor
    if tensor is not None and not isinstance(tensor, Tensor):
        return None
    if x._multiset is None and is_recording():
        return (*units, None), (tensor,)
    return (*units, torch.int32 if tensor is None else tensor.dtype), (x.multiset(),)


def _make_coordinates(settings: Any, rows: Any) -> Coordinates:
    kind, stride, dtype = settings
    if dtype is None:
        return Coordinates(rows, kind(stride))
    made = Coordinates.of(rows, kind(stride))
    if dtype is not torch.int32:
        made._remember(made.peek().to(dtype))
    return made


FORMS[Link] = FORMS[LazyLink] = Form(_split_link, LazyLink)
FORMS[Multiset] = Form(_split_multiset, _make_multiset)
FORMS[Coordinates] = Form(
    _split_coordinates, _make_coordinates, shows=lambda x: None if x._lent else x._tensor
)
