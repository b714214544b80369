"""Finds the heat sources of a plate, by a gradient through an iterative solver.

JAX cannot run a `while_loop` backwards. With `custom_transpose` it need not: the transpose of a
solve is a solve with the transposed matrix, so the gradient costs one more and stores no iterate.

    python examples/jax_solver.py
"""

import jax
import numpy as np
from jax import numpy as jnp

from voxlace.jax import custom_transpose
from voxlace.sparse import CSR

SIDE = 16


def plate() -> CSR:
    """Conduction, loss to the air, and a wind along one axis, which makes it unsymmetric."""
    same, before, after = (np.eye(SIDE, k=k, dtype=np.float32) for k in (0, -1, 1))
    conduction, wind = 2 * same - before - after, same - before
    dense = np.kron(conduction + wind, same) + np.kron(same, conduction + 2 * same)
    return CSR.fromdense(jnp.asarray(dense))


@custom_transpose
def solve(A: CSR, b: jax.Array) -> jax.Array:
    """Richardson's iteration, until the residual is small."""

    def improve(state):
        x, residual = state
        x += residual / 7
        return x, b - A @ x

    def is_far(state):
        return jnp.linalg.norm(state[1]) > 1e-5 * jnp.linalg.norm(b)

    return jax.lax.while_loop(is_far, improve, (jnp.zeros_like(b), b))[0]


@solve.def_transpose
def solve_transposed(A: CSR, cotangent: jax.Array) -> jax.Array:
    return solve(cotangent, A.T, cotangent)


def main() -> None:
    A = plate()
    hidden = jnp.zeros((SIDE, SIDE)).at[4, 5].set(3).at[11, 9].set(2).ravel()
    measured = solve(hidden, A, hidden)

    @jax.jit
    def step(sources):
        def misfit(sources):
            return jnp.sum((solve(sources, A, sources) - measured) ** 2)

        value, grad = jax.value_and_grad(misfit)(sources)
        return jnp.maximum(sources - 3 * grad, 0), value

    sources = jnp.zeros_like(hidden)
    for _ in range(200):
        sources, value = step(sources)
    print(f"misfit {value:.1e}")
    for place in np.flatnonzero(sources > 0.1):
        print(f"a source of {sources[place]:.2f} at {divmod(int(place), SIDE)}")


if __name__ == "__main__":
    main()
