"""Solvers that need only a map's products. They run in C++, and call the map back.

They wait for the device at each dot product, so they cannot be traced, and they carry no
gradients: state a solve's transpose with `custom_transpose`.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from voxlace import _core
from voxlace._adapters import NoGradient, adapter_of
from voxlace._types import Array
from voxlace.linear._map import Leaves, LinearMap
from voxlace.linear._operators import as_map
from voxlace.linear._trees import Tree, Types, first_array, leaves_of, shown
from voxlace.sparse import SparseMatrix
from voxlace.sparse._arrays import is_exact, with_dtype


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

    It stops when |b - A x| is at most rtol |b| or atol in each column, batch item and leaf that the
    map keeps apart; otherwise it warns, and says why. Types are promoted as in `A @ x`.
    `preconditioner` is such a map too, and approximates the inverse.
    """
    types = Types(b)
    for given in map, preconditioner:
        if given is not None:
            types = _fitting(types, as_map(given)._taking, as_map(given)._inputs)

    def square(name: str, given: LinearMap) -> LinearMap:
        fitted = given._taking(types)
        if fitted is None or fitted._outputs != types:
            raise TypeError(f"[cg] {name} must take and return b's types, {types}, but is {given}")
        return fitted

    linear, inverse = square("the map", _checked(map)), None
    if preconditioner is not None:
        inverse = _Callbacks(square("the preconditioner", _checked(preconditioner)), "cg")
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

    It stops as `cg` does, or when no more than that is left for the map to remove.
    """
    given = _checked(map)
    linear = given._giving(_fitting(Types(b), given._giving, given._outputs))
    if linear is None:
        raise TypeError(f"[lsqr] b must be {given._outputs}, not {shown(b)}")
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


def _checked(map: LinearMap | Array) -> LinearMap:
    """A solver waits, so it raises what a matrix found without waiting."""
    if isinstance(map, SparseMatrix):
        map.check()
    return as_map(map)


def _fitting(types: Types, fit: Callable[[Types], LinearMap | None], own: Types) -> Types:
    """`types` if they are floats that a map can be fitted to, else promoted with its `own`."""
    fits = not any(map(is_exact, types.specs)) and fit(types) is not None
    return types if fits else types.promoted(own)


@dataclass(frozen=True)
class _Callbacks:
    """A map as the bindings read it."""

    linear: LinearMap
    solver: str | None
    first_product: Leaves = field(default_factory=list)
    """It depends on every array that the map is made from."""

    @property
    def signature(self) -> tuple[str, Any, Any]:
        return self.linear._name, self.linear._inputs.specs, self.linear._outputs.specs

    def transposed(self) -> _Callbacks:
        return _Callbacks(self.linear.T, self.solver)

    def __call__(self, leaves: Leaves) -> Leaves:
        product = [_as_array(leaf) for leaf in self.linear._apply(leaves)]
        if self.solver and any(adapter_of(leaf).may_carry_derivative(leaf) for leaf in product):
            _no_gradient(self.solver, product)
        if not self.first_product:
            self.first_product.extend(product)
        return product


def _as_array(leaf: Any) -> Array:
    is_scalar = not hasattr(leaf, "__dlpack__") and np.isscalar(leaf)  # The second is slow.
    return np.asarray(leaf) if is_scalar else leaf


def _no_gradient(solver: str, sources: Leaves) -> NoGradient:
    message = f"[{solver}] has no derivative in its arguments; detach them, or use custom_transpose"
    return NoGradient(message, **{f"argument {i}": array for i, array in enumerate(sources)})


def _converted(tree: Tree, types: Types) -> Leaves:
    pairs = zip(leaves_of(tree), types.specs, strict=True)
    return [with_dtype(_as_array(leaf), spec.dtype) for leaf, spec in pairs]


def _solve(
    run: Any, linear: LinearMap, b: Tree, x0: Tree, limits: tuple[Any, ...], option: object
) -> Solution:
    solver = run.__name__
    if x0 is not None and Types(x0).promoted(linear._inputs) != linear._inputs.promoted(Types(x0)):
        raise TypeError(f"[{solver}] x0 must be {linear._inputs}, not {shown(x0)}")
    right_side = _converted(b, linear._outputs)
    start = [] if x0 is None else _converted(x0, linear._inputs)
    _no_gradient(solver, right_side + start)
    place = _core.Place.of(first_array(right_side, np.empty(0)), "b")
    callbacks = _Callbacks(linear, solver)
    x, iterations, residual, failure = run(place, callbacks, right_side, (start, *limits), option)
    x = map(_no_gradient(solver, right_side + start + callbacks.first_product), x)
    if failure:
        warnings.warn(
            f"[{solver}] did not converge: {failure}. The residual is {residual:.3g} after "
            f"{iterations} iterations",
            ConvergenceWarning,
            stacklevel=3,
        )
    return Solution(linear._inputs.unflatten(x), iterations, residual, not failure)
