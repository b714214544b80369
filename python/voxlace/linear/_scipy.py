"""A map as SciPy's solvers take it."""

import math
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from voxlace import _core
from voxlace._adapters import adapter_of
from voxlace._adapters.numpy import ADAPTER as NUMPY
from voxlace._types import Array
from voxlace.linear._map import LinearMap
from voxlace.linear._trees import Types


def linear_operator(linear: LinearMap) -> Any:
    specs = linear._inputs.specs + linear._outputs.specs
    return LinearOperator(
        (sum(_sizes(linear._outputs)), sum(_sizes(linear._inputs))),
        matvec=lambda x: _product(linear, x),
        rmatvec=lambda y: _product(linear.T, y.conj()).conj(),
        dtype=np.result_type(*(spec.dtype for spec in specs)),
    )


def _sizes(types: Types) -> list[int]:
    return [math.prod(spec.shape) for spec in types.specs]


def _product(linear: LinearMap, vector: Array) -> Array:
    specs = linear._inputs.specs
    if np.iscomplexobj(vector) and not any("complex" in spec.dtype for spec in specs):
        return _product(linear, vector.real) + 1j * _product(linear, vector.imag)
    parts = np.split(np.ravel(vector), np.cumsum(_sizes(linear._inputs))[:-1])
    leaves = [
        _beside(linear._like, part.reshape(spec.shape).astype(spec.dtype))
        for part, spec in zip(parts, specs, strict=True)
    ]
    return np.concatenate([_on_host(leaf).ravel() for leaf in linear._apply(leaves)])


def _beside(like: Array | None, array: Array) -> Array:
    if like is None or isinstance(like, np.ndarray):
        return array
    adapter = adapter_of(like)
    return adapter.to_device(adapter.beside(like, array, "x"), like.device)


def _on_host(array: Array) -> Array:
    return np.asarray(array) if np.isscalar(array) else NUMPY.adopt(_core.Array.on_host(array))
