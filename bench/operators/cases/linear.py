"""Linear maps and solvers. A map is made beforehand, and its call is timed."""

from functools import partial
from typing import Any

import jax
import numpy as np
import scipy.sparse.linalg
import torch
from torch import Tensor

from bench.operators import baselines
from bench.operators.case import Timed, Untimed
from bench.operators.cases import matrices
from bench.operators.cases.layers import summed_over
from bench.operators.cases.matrices import alike, case, eagerly, jax_solve, lapack_solve, thomas
from bench.operators.inputs import CHANNELS
from voxlace import linear

RTOL = 1e-5
# Two solvers that stop at that residual differ by more.
solver = partial(eagerly, tolerance=1e-2)


def conjugate_gradients(M_definite: Tensor, vector: Tensor) -> Tensor:
    x, residual, direction = torch.zeros_like(vector), vector.clone(), vector.clone()
    square = float(residual @ residual)
    goal = RTOL**2 * square
    while square > goal:
        product = M_definite @ direction
        step = square / float(direction @ product)
        x.add_(direction, alpha=step)
        residual.sub_(product, alpha=step)
        last, square = square, float(residual @ residual)
        direction = residual.add(direction, alpha=square / last)
    return x


def custom_product(A: Any, vector: Any) -> Timed:
    product = linear.custom_transpose(lambda matrix, x: matrix @ x)
    product.def_transpose(lambda matrix, y: y @ matrix)
    return Timed(product.bind(vector, A, vector), vector)


def is_small(error: Any) -> bool:
    return bool(error < 1e-3)


def transpose_error(M: Any, transposed: Any, x: Any, y: Any) -> Untimed:
    product = M @ x
    return Untimed(is_small, abs(product @ y - x @ (transposed @ y)) / (product @ product) ** 0.5)


CASES = {
    "linear.as_map": alike(
        lambda A, vector: Timed(linear.as_map(A), vector), lambda M, vector: M @ vector
    ),
    "linear.LinearMap, A @ A - 2 * A": alike(
        lambda A, vector: Timed((each := linear.as_map(A)) @ each - 2 * each, vector),
        lambda M, vector: M @ (M @ vector) - 2 * (M @ vector),
    ),
    "linear.block_diagonal": alike(
        lambda A, vector: Timed(linear.block_diagonal([linear.as_map(A)] * 2), [vector, -vector]),
        lambda M, vector: Timed(lambda x, y: [M @ x, M @ y], vector, -vector),
    ),
    "linear.stack": alike(
        lambda A, A_definite, vector: Timed(
            linear.stack([linear.as_map(A), linear.as_map(A_definite)]), vector
        ),
        lambda M, M_definite, vector: [M @ vector, M_definite @ vector],
    ),
    "linear.custom_transpose": alike(custom_product, lambda M, vector: M @ vector),
    "linear.tridiagonal_inverse": case(
        lambda bands, feats: Timed(linear.tridiagonal_inverse(*bands), feats),
        thomas,
        lapack_solve,
        jax_solve,
    ),
    "linear.convolution, transposed": case(
        lambda relation, weight3, feats: Timed(linear.convolution(relation, weight3).T, feats),
        lambda pairs, weight3, feats: Timed(
            pairs.back_to(pairs.coords).convolve, feats, weight3.mT
        ),
    ),
    "linear.pooling, transposed": case(
        lambda relation, feats: Timed(linear.pooling(relation, channels=CHANNELS).T, feats),
        summed_over,
    ),
    "linear.gather, transposed": case(
        lambda neighbors, edge_feats: Timed(
            linear.gather(neighbors, channels=CHANNELS).T, edge_feats
        ),
        lambda sources, edge_feats, rows: Timed(
            baselines.reduced, edge_feats, sources.long(), rows, "sum"
        ),
        jax=lambda sources, edge_feats, rows: jax.ops.segment_sum(edge_feats, sources, rows),
    ),
    "linear.cg": solver(
        lambda A_definite, vector: linear.cg(A_definite, vector, rtol=RTOL).x,
        conjugate_gradients,
        lambda M_definite, vector: scipy.sparse.linalg.cg(M_definite, vector, rtol=RTOL)[0],
    ),
    "linear.lsqr": solver(
        lambda A_definite, vector: linear.lsqr(A_definite, vector, rtol=10 * RTOL).x,
        numpy=lambda M_definite, vector: scipy.sparse.linalg.lsqr(
            M_definite, vector, atol=0, btol=10 * RTOL
        )[0],
    ),
    "linear.check_transpose": eagerly(
        lambda A: Untimed(is_small, linear.check_transpose(linear.as_map(A))),
        lambda M, vector: Timed(
            lambda T: transpose_error(M, T, torch.randn_like(vector), torch.randn_like(vector)),
            matrices.transposed(M),
        ),
        lambda M, rows: transpose_error(
            M, M.T, *np.random.default_rng(0).standard_normal((2, rows), np.float32)
        ),
    ),
}
