"""Diffuses heat over a square plate with cold edges, by alternating implicit directions.

Each half of a step is one batch of tridiagonal solves, and steps may be far longer than an explicit
method's limit. The result is compared with the exact solution.

python examples/adi_heat.py --size 1024 --steps 50
"""

import argparse
import time

import numpy as np
from numpy.typing import NDArray

import voxlace as vl

Floats = NDArray[np.float64]
DURATION = 0.01


def half_step(u: Floats, ratio: float) -> Floats:
    """Explicit down the columns and implicit along the rows; `ratio` is dt / (2 dx²)."""
    padded = np.pad(u, ((1, 1), (0, 0)))
    b = u + ratio * (padded[:-2] - 2 * u + padded[2:])
    # Diagonals of shape (1, m) serve every row of b.
    off = np.full((1, u.shape[1]), -ratio)
    return vl.sparse.tridiagonal_solve(off, 1 - 2 * off, off, b, overwrite_b=True)


def step(u: Floats, ratio: float) -> Floats:
    """Peaceman and Rachford's scheme, of second order in space and time."""
    return half_step(half_step(u, ratio).T, ratio).T


def exact(size: int, t: float) -> Floats:
    """Two modes, each of which decays at its own rate, on the inner points of the grid."""
    x = np.pi * np.arange(1, size + 1) / (size + 1)
    modes = [
        np.exp(-(np.pi**2) * (p**2 + q**2) * t) * np.outer(np.sin(p * x), np.sin(q * x))
        for p, q in [(1, 1), (2, 3)]
    ]
    return modes[0] + modes[1]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--size", type=int, default=512, help="inner points on a side (512)")
    parser.add_argument("--steps", type=int, default=20, help="to reach t = 0.01 (20)")
    args = parser.parse_args()
    if min(args.size, args.steps) < 1:
        parser.error("--size and --steps must be at least 1")

    ratio = DURATION / args.steps * (args.size + 1) ** 2 / 2
    u, start = exact(args.size, 0), time.perf_counter()
    for _ in range(args.steps):
        u = step(u, ratio)
    milliseconds = 1e3 * (time.perf_counter() - start) / args.steps
    error = np.abs(u - exact(args.size, DURATION)).max()
    print(
        f"{args.steps} steps of {8 * ratio:.3g} times the explicit limit, {milliseconds:.1f} ms "
        f"each: largest error {error:.2e}"
    )


if __name__ == "__main__":
    main()
