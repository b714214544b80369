"""Solvers that need only a map's products. They run in C++, and call the map back.

They wait for the device at each dot product, so they cannot be traced, and they carry no
gradients: state a solve's transpose with `custom_transpose`.
"""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from voxlace import _core
from voxlace._adapters import adapter_of
from voxlace._types import Array
from voxlace.linear._map import Leaves, LinearMap
from voxlace.linear._operators import as_map
from voxlace.linear._trees import Tree, Types, first_array, leaves_of, shown


class ConvergenceWarning(RuntimeWarning):
    """A solver ended short of its tolerance."""


class Solution(NamedTuple):
    x: Tree
    iterations: int
    residual: float
    """|b - A x|, from `x` itself and not from the recurrence; so is `converged`."""
    converged: bool


def cg(
    map: LinearMap | Array,
    b: Tree,
    *,
    x0: Tree = None,
    rtol: float = 1e-5,
    atol: float = 0.0,
    max_iterations: int | None = None,
    preconditioner: LinearMap | Array | None = None,
) -> Solution:
    """Conjugate gradients, for a definite map or matrix that is symmetric, or Hermitian.

    It stops when |b - A x| is at most rtol |b| or atol; otherwise it warns, and says why.
    `preconditioner` is such a map too, and approximates the inverse.
    """
    types = Types(b)

    def square(name: str, given: LinearMap) -> LinearMap:
        fitted = given._taking(types)
        if fitted is None or fitted._outputs != types:
            raise TypeError(f"[cg] {name} must take and return b's types, {types}, but is {given}")
        return fitted

    linear, inverse = square("the map", as_map(map)), None
    if preconditioner is not None:
        inverse = _Callbacks(square("the preconditioner", as_map(preconditioner)), "cg")
    return _solve(_core.cg, linear, b, x0, (rtol, atol, max_iterations), inverse)


def lsqr(
    map: LinearMap | Array,
    b: Tree,
    *,
    x0: Tree = None,
    damp: float = 0.0,
    rtol: float = 1e-5,
    atol: float = 0.0,
    max_iterations: int | None = None,
) -> Solution:
    """Minimises |b - A x|² + damp² |x - x0|², for a matrix or any map with a transpose.

    It stops as `cg` does, or when the gradient has fallen to rtol |A| |b - A x|.
    """
    linear = as_map(map)._giving(Types(b))
    if linear is None:
        raise TypeError(f"[lsqr] b must be {as_map(map)._outputs}, not {shown(b)}")
    return _solve(_core.lsqr, linear, b, x0, (rtol, atol, max_iterations), damp)


def check_transpose(
    map: LinearMap, *, seed: int = 0, tolerance: float | None = None, like: Array | None = None
) -> float:
    """The difference of <A x, y> and <x, Aᵀ y> on random vectors, relative to their expected size.

    Above `tolerance`, by default the square root of the coarsest type's precision, it is a
    ValueError. `like` gives the framework and the device if the map holds no array that does.
    """
    linear = as_map(map)
    place = _core.Place.of(first_array(like, linear._like, np.empty(0)), "like")
    return _core.check_transpose(place, _Callbacks(linear, None), seed, tolerance)


@dataclass(frozen=True)
class _Callbacks:
    """A map as the bindings read it."""

    linear: LinearMap
    solver: str | None

    @property
    def signature(self) -> tuple[str, Any, Any]:
        return self.linear._name, self.linear._inputs.specs, self.linear._outputs.specs

    def transposed(self) -> _Callbacks:
        return _Callbacks(self.linear.T, self.solver)

    def __call__(self, leaves: Leaves) -> Leaves:
        return _plain(self.linear._apply(leaves), self.solver)


def _plain(leaves: Leaves, solver: str | None) -> Leaves:
    """Arrays for C++ to read. A solver refuses those whose gradient it would lose."""
    arrays = [np.asarray(leaf) if np.isscalar(leaf) else leaf for leaf in leaves]
    for array in arrays if solver else []:
        adapter_of(array).refuse_gradient(
            array,
            f"[{solver}] has no derivative; detach its arguments, or wrap it in custom_transpose",
        )
    return arrays


def _solve(
    run: Any, linear: LinearMap, b: Tree, x0: Tree, limits: tuple[Any, ...], option: object
) -> Solution:
    solver = run.__name__
    if x0 is not None and linear._inputs.flatten(x0) is None:
        raise TypeError(f"[{solver}] x0 must be {linear._inputs}, not {shown(x0)}")
    right_side, start = _plain(leaves_of(b), solver), _plain(leaves_of(x0), solver)
    place = _core.Place.of(first_array(right_side, np.empty(0)), "b")
    x, iterations, residual, failure = run(
        place, _Callbacks(linear, solver), right_side, (start, *limits), option
    )
    if failure:
        warnings.warn(
            f"[{solver}] did not converge: {failure}. The residual is {residual:.3g} after "
            f"{iterations} iterations",
            ConvergenceWarning,
            stacklevel=3,
        )
    return Solution(linear._inputs.unflatten(x), iterations, residual, not failure)
