"""A map as SciPy's solvers take it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from voxlace import _core
from voxlace._adapters import adapter_of
from voxlace._adapters.numpy import ADAPTER as NUMPY
from voxlace._types import Array
from voxlace.linear._trees import Types


def linear_operator(
    inputs: Types,
    outputs: Types,
    product: Callable[[Array], Array],
    transposed_product: Callable[[Array], Array],
) -> Any:
    from scipy.sparse.linalg import LinearOperator  # SciPy is optional.

    return LinearOperator(
        (sum(_sizes(outputs)), sum(_sizes(inputs))),
        matvec=product,
        rmatvec=lambda y: transposed_product(y.conj()).conj(),
        dtype=np.result_type(*(spec.dtype for spec in inputs.specs + outputs.specs)),
    )


def apply_to_vector(
    apply: Callable[[list[Array]], list[Array]], inputs: Types, like: Array | None, vector: Array
) -> Array:
    """Cuts a NumPy vector into leaves beside `like`, and joins the leaves that `apply` gives."""
    if np.iscomplexobj(vector) and not any("complex" in spec.dtype for spec in inputs.specs):
        real = apply_to_vector(apply, inputs, like, vector.real)
        return real + 1j * apply_to_vector(apply, inputs, like, vector.imag)
    parts = np.split(np.ravel(vector), np.cumsum(_sizes(inputs))[:-1])
    leaves = [
        _beside(like, part.reshape(spec.shape).astype(spec.dtype))
        for part, spec in zip(parts, inputs.specs, strict=True)
    ]
    return np.concatenate([_on_host(leaf).ravel() for leaf in apply(leaves)])


def _sizes(types: Types) -> list[int]:
    return [math.prod(spec.shape) for spec in types.specs]


def _beside(like: Array | None, array: Array) -> Array:
    if like is None or isinstance(like, np.ndarray):
        return array
    adapter = adapter_of(like)
    return adapter.to_device(adapter.beside(like, array, "x"), like.device)


def _on_host(array: Array) -> Array:
    return np.asarray(array) if np.isscalar(array) else NUMPY.adopt(_core.Array.on_host(array))
