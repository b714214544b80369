"""How `voxlace.torch.accelerate` takes apart and rebuilds MinkowskiEngine's tensors and manager.

A registry's relations are left out, as they are from a pickle. Layers find them again.
"""

import weakref
from functools import partial
from typing import Any

from voxlace.compat import _forms as _forms
from voxlace.compat.minkowski._key import CoordinateMapKey as Key
from voxlace.compat.minkowski._manager import CoordinateManager
from voxlace.compat.minkowski._registry import Registry, _Lease, _release
from voxlace.compat.minkowski._tensor import SparseTensor, TensorField, tensor_on
from voxlace.torch._accelerate.forms import FORMS, RECORD, Form, Split, own_attributes

_KNOWN: frozenset[str] = frozenset()


def _split_tensor(x: SparseTensor) -> Split:
    named = own_attributes(x, _KNOWN)
    return tuple(named), (x._F, x._key, x._manager, x._given, *named.values())


def _make_tensor(
    names: Any, features: Any, key: Key, manager: Any, given: Any, *values: Any
) -> Any:
    x = tensor_on(features, key, manager)
    x._given = given
    vars(x).update(zip(names, values, strict=True))
    return x


def _split_field(x: TensorField) -> Split:
    named = own_attributes(x, _KNOWN) | {"_F": x._F, "_key": x._key, "_manager": x._manager}
    if "_C" in vars(x):
        named["_C"] = x._C
    return tuple(named), tuple(named.values())


def _set_attributes(x: TensorField, names: Any, *values: Any) -> Any:
    for name, value in zip(names, values, strict=True):
        setattr(x, name, value)
    return x


def _make_key(settings: Any, lease: object) -> Key:
    key = Key(*settings)
    key._lease = lease
    return key


def _split_registry(x: Registry) -> Split:
    """The leases are held first, so that no set goes while the tables are read."""
    leases = {name: lease for name, ref in [*x._leases.items()] if (lease := ref()) is not None}
    tables = x.sets, x.fields, x._uncounted, x._origin
    return (x.dims, x._suffix, *leases), (*tables, *leases.values())


def _fill_registry(x: Registry, settings: Any, *parts: Any) -> Any:
    x._suffix = settings[1]
    x.sets, x.fields, x._uncounted, x._origin = parts[:4]
    for name, lease in zip(settings[2:], parts[4:], strict=True):
        if name not in x._leases:
            x._leases[name] = weakref.ref(lease, partial(_release, weakref.ref(x), name))
    return x


FORMS[CoordinateManager] = RECORD
FORMS[_Lease] = Form(lambda x: (None, ()), lambda _: _Lease())
FORMS[Key] = Form(
    lambda x: ((x.stride, x.string_id), (x._lease,)) if x._is_set else None, _make_key
)
FORMS[Registry] = Form(
    _split_registry,
    lambda settings, *parts: _fill_registry(Registry(settings[0]), settings, *parts),
    _fill_registry,
)
FORMS[SparseTensor] = Form(
    _split_tensor, _make_tensor, features=lambda x: (x._F, x._multiset().cells)
)
FORMS[TensorField] = Form(
    _split_field,
    lambda *parts: _set_attributes(object.__new__(TensorField), *parts),
    _set_attributes,
)
