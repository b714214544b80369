"""How `voxlace.torch.accelerate` takes apart and rebuilds TorchSparse's tensors and caches."""

from typing import Any

from voxlace._gate import is_recording
from voxlace.compat._forms import features_on
from voxlace.compat.torchsparse.tensor import PointTensor, SparseTensor, tensor_on
from voxlace.compat.torchsparse.utils.tensor_cache import KernelMap, TensorCache
from voxlace.torch._accelerate.forms import FORMS, RECORD, Form, Split, own_attributes

_KNOWN = frozenset({"feats"})


def _split_tensor(x: SparseTensor) -> Split:
    if not (x._is_settled or is_recording()):
        x._coordinates = x._caches.known(x._coordinates)
    named = own_attributes(x, _KNOWN)
    parts = x.feats, x._coordinates, x.spatial_range, x._caches, *named.values()
    return (x._stride, *named), parts


def _make_tensor(
    settings: Any, feats: Any, coordinates: Any, extent: Any, caches: Any, *values: Any
) -> Any:
    x = tensor_on(feats, coordinates, settings[0], extent, caches)
    x._is_settled = coordinates._multiset is not None
    vars(x).update(zip(settings[1:], values, strict=True))
    return x


def _set_tables(caches: TensorCache, _: None, kmaps: Any, cmaps: Any, hashmaps: Any) -> Any:
    caches.kmaps, caches.cmaps, caches.hashmaps = kmaps, cmaps, hashmaps
    return caches


def _make_map(settings: Any, link: Any, source: Any, output: Any) -> KernelMap:
    return KernelMap(settings[0], link, source, settings[1], output, settings[2])


FORMS[PointTensor] = RECORD
FORMS[SparseTensor] = Form(
    _split_tensor, _make_tensor, features=lambda x: features_on(x._coordinates, x.feats)
)
# `kmaps` comes first, for it holds the Coordinates whose tensors are in `cmaps`.
FORMS[TensorCache] = Form(
    lambda x: (None, (x.kmaps, x.cmaps, x.hashmaps)),
    lambda *tables: _set_tables(TensorCache(), *tables),
    _set_tables,
)
FORMS[KernelMap] = Form(
    lambda x: ((x.rules, x.source_range, x.output_range), (x.link, x.source, x.output)), _make_map
)
