"""Arguments and results as flat lists, from which the same objects can be made around other data.

A call's outline is all that a graph may depend on, but for its tensors and sets. A drop-in gives
each of its classes a `Form`, so its keys and caches are taken apart and rebuilt like any dict.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass
from enum import Enum
from types import NoneType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from voxlace import _core
from voxlace._manager import CoordinateManager
from voxlace._sets import PlacedSet
from voxlace._tensor import SparseTensor, tensor_on
from voxlace.torch._export.live import is_plain
from voxlace.torch._export.natives import NativeSet
from voxlace.torch._export.sizes import Number
from voxlace.torch._packing import PLAIN_KINDS

Split: TypeAlias = tuple[Any, Sequence[Any]]
"""An object's settings, which are constant and hashable, and its parts."""


@dataclass(frozen=True, eq=False, slots=True)
class Form:
    split: Callable[[Any], Split | None]
    """None for an object that a graph cannot take."""
    make: Callable[..., Any] | None = None
    """From the settings and then the parts. A leaf has none."""
    update: Callable[..., None] | None = None
    """Gives an argument the settings and parts that the network left it with."""
    features: Callable[[Any], tuple[Tensor, PlacedSet]] | None = None
    """For a sparse tensor, those and their set."""
    shows: Callable[[Any], Tensor | None] | None = None
    """A tensor that the object has made, and whose like its `peek` can make again."""


Step: TypeAlias = tuple[Form, Any, tuple[int, ...]]
"""A form, the settings, and the places of the parts."""

FORMS: dict[type, Form] = {}

SETTING = Form(lambda x: ((type(x), x), ()), lambda settings: settings[1])
OPAQUE = Form(lambda x: (None, ()))
TENSOR = Form(lambda x: ((x.dtype, x.device, x.dim()), ()) if _is_readable(x) else None)
SET = Form(lambda x: _split_set(x.real if type(x) is NativeSet else x))
PLACE = Form(lambda x: (x.is_cuda, ()))
NUMBER = Form(lambda x: (None, ()))
_SHOWN = Form(lambda x: None, lambda _, owner: owner.peek())

_VALUES = frozenset({NoneType, bool, int, float, str})


class Outline:
    """Each object comes after its parts, and only once."""

    __slots__ = ("_places", "_shown", "objects", "steps")

    def __init__(self) -> None:
        self.objects: list[Any] = []
        self.steps: list[Step] = []
        self._places: dict[Any, int] = {}
        self._shown: dict[int, int] = {}

    def add(self, x: Any) -> int:
        """The place of `x`."""
        kind = type(x)
        key = (kind, x) if kind in _VALUES else id(x)
        place = self._places.get(key)
        if place is not None:
            return place
        step: Step
        if kind in _VALUES:
            step = SETTING, key, ()
        elif key in self._shown:
            step = _SHOWN, None, (self._shown[key],)
        else:
            step = self._step(FORMS.get(kind) or _form_of(x), x)
        place = self._places[key] = len(self.objects)
        self.objects.append(x)
        self.steps.append(step)
        if step[0].shows is not None:
            self._show(step[0], x, place)
        return place

    def adopt(self, x: Any, step: Step) -> None:
        """Adds an object that was made from `step`."""
        self._places.setdefault((type(x), x) if type(x) in _VALUES else id(x), len(self.objects))
        self.objects.append(x)
        self.steps.append(step)

    def place_of(self, x: Any) -> int | None:
        return self._places.get(id(x))

    def step_now(self, place: int) -> Step:
        """That of an object which may have changed. Its new parts are added."""
        form, x = self.steps[place][0], self.objects[place]
        if form.make is None or form in (SETTING, _SHOWN):
            return self.steps[place]
        step = self._step(form, x)
        self._show(form, x, place)
        return step

    def _step(self, form: Form, x: Any) -> Step:
        split = form.split(x)
        if split is None:
            return OPAQUE, None, ()
        return form, split[0], tuple(map(self.add, split[1]))

    def _show(self, form: Form, x: Any, place: int) -> None:
        if form.shows is not None and (tensor := form.shows(x)) is not None:
            self._shown[id(tensor)] = place


def rebuilt(steps: Sequence[Step], leaf: Callable[[int], Any]) -> Outline:
    """New objects around what `leaf` gives for the place of each leaf."""
    outline = Outline()
    for place, step in enumerate(steps):
        form, settings, parts = step
        given = (outline.objects[part] for part in parts)
        outline.adopt(leaf(place) if form.make is None else form.make(settings, *given), step)
    return outline


def parts_of_set(cells: PlacedSet, manager: CoordinateManager) -> tuple[Any, ...]:
    return cells.native, cells.place, manager


def own_attributes(x: Any, known: frozenset[str]) -> dict[str, Any]:
    """Those that a user has given a drop-in's tensor."""
    return {name: each for name, each in vars(x).items() if name[0] != "_" and name not in known}


def _is_readable(x: Tensor) -> bool:
    return is_plain(x) or (x.dtype is torch.bool and x.layout is torch.strided)


def _split_set(native: _core.CoordinateSet) -> Split | None:
    """Layers may take another way through a set without rows."""
    rows, stride, is_padded = native.summary()
    return None if is_padded else ((stride, rows == 0), ())


def _form_of(x: Any) -> Form:
    kind = type(x)
    if issubclass(kind, Number):
        return NUMBER
    if issubclass(kind, Enum | torch.dtype | torch.device | np.number | np.bool_):
        return SETTING
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return _NAMED_TUPLE
    has_only_fields = is_dataclass(kind) and kind.__dictoffset__ and not issubclass(kind, dict)
    return RECORD if has_only_fields or kind is SimpleNamespace else OPAQUE


def _make_record(settings: Any, *values: Any) -> Any:
    made = settings[0].__new__(settings[0])
    vars(made).update(zip(settings[1], values, strict=True))
    return made


def refill(table: dict[Any, Any], keys: Sequence[Any], *values: Any) -> None:
    table.clear()
    table.update(zip(keys, values, strict=True))


def _refill_list(items: list[Any], _: None, *values: Any) -> None:
    items[:] = values


def _make_tensor(_: None, feats: Tensor, native: Any, place: Any, manager: Any) -> SparseTensor:
    return tensor_on(manager._insert(native, place), feats, manager)


def _dict_form(kind: type) -> Form:
    return Form(
        lambda x: (tuple(x), tuple(x.values())),
        lambda keys, *values: kind(zip(keys, values, strict=True)),
        refill,
    )


_NAMED_TUPLE = Form(lambda x: (type(x), x), lambda kind, *items: tuple.__new__(kind, items))
RECORD = Form(
    lambda x: ((type(x), tuple(vars(x))), tuple(vars(x).values())),
    _make_record,
    lambda x, settings, *values: refill(vars(x), settings[1], *values),
)

FORMS |= dict.fromkeys(PLAIN_KINDS, TENSOR)
FORMS |= {
    _core.CoordinateSet: SET,
    NativeSet: SET,
    _core.Place: PLACE,
    tuple: Form(lambda x: (None, x), lambda _, *items: items),
    torch.Size: Form(lambda x: (None, x), lambda _, *items: torch.Size(items)),
    list: Form(lambda x: (None, x), lambda _, *items: [*items], _refill_list),
    dict: _dict_form(dict),
    OrderedDict: _dict_form(OrderedDict),
    CoordinateManager: Form(lambda x: (None, ()), lambda _: CoordinateManager()),
    SparseTensor: Form(
        lambda x: (None, (x.feats, *parts_of_set(x._cells, x._manager))),
        _make_tensor,
        features=lambda x: (x.feats, x._cells),
    ),
}
