"""Stand-ins for checks, most of which need only shapes and types."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import numpy as jnp

from voxlace import _core
from voxlace._types import Array
from voxlace.jax._ffi import Call, Operand, as_array
from voxlace.jax._sets import TRACED, not_known
from voxlace.jax._stand_ins.registry import map_arrays, stands_in_for


def _checked_in_outline(check: Callable[..., None], *arguments: Any) -> None:
    def outline(array: Array) -> Array:
        return np.broadcast_to(np.zeros((), array.dtype), array.shape)

    check(*map_arrays(outline, arguments))


for _check in (_core.check_linear, _core.check_norm, _core.check_operands):
    stands_in_for(_check)(partial(_checked_in_outline, _check))
stands_in_for(_core.Place.of)(lambda array, name: TRACED)


@stands_in_for(_core.CoordinateSet.check_features)
def check_features(native: Any, feats: Array) -> None:
    rows, stride, _ = native.summary()
    cells = Operand(jax.ShapeDtypeStruct((rows, 1 + len(stride)), jnp.int32))
    Call("check_features", cells, stride, Operand(as_array(feats, "feats"))).rehearse()


@stands_in_for(_core.sparse_check_faults)
def check_matrix(faults: Array) -> None:
    Call("sparse_check_faults", Operand(faults)).run(has_effect=True)


@stands_in_for(_core.count_batch_items)
def count_batch_items(*_: Any) -> None:
    not_known("batch_size", "give it")
