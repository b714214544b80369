"""Smooths a scan: each voxel's centroid is drawn towards those of its neighbours.

python examples/smoothing.py                             # a simulated scan
python examples/smoothing.py scan.bin -o smooth.ply
"""

import argparse
import sys

import numpy as np
from numpy.typing import NDArray

import voxlace as vl
from voxlace import linear

Floats = NDArray[np.float64]


def diagonal(entries: Floats) -> linear.LinearMap:
    rows = np.arange(len(entries))
    return linear.as_map(vl.sparse.COO(rows, rows, entries, (len(rows), len(rows))))


def smooth(voxels: vl.SparseTensor, strength: float) -> tuple[linear.Solution, list[float]]:
    """Solves (I + strength L) x = feats, a screened Poisson equation on the graph of voxels.

    Also gives x·Lx, the summed squares of the steps between neighbours, before and after.
    """
    relation = vl.ops.kernel_relation(voxels, kernel_size=3)
    adjacency = linear.pooling(relation, "sum", channels=3, dtype="float64")
    degrees = adjacency(np.ones((len(voxels.feats), 1)))[:, 0]
    laplacian = diagonal(degrees) - adjacency
    # A voxel is its own neighbour, which cancels in L.
    jacobi = diagonal(1 / (1 + strength * (degrees - 1)))
    system = linear.identity(voxels.feats) + strength * laplacian
    solution = linear.cg(system, voxels.feats, preconditioner=jacobi, rtol=1e-8)
    return solution, [np.vdot(x, laplacian(x)) for x in (voxels.feats, solution.x)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scan", nargs="?", help="a point file; a simulated scan if left out")
    parser.add_argument("--voxel-size", type=float, default=0.2, help="in the file's units (0.2)")
    parser.add_argument("--strength", type=float, default=1.0, help="0 changes nothing (1)")
    parser.add_argument("-o", "--output", help="a point file for the smoothed centroids")
    args = parser.parse_args()
    if not args.strength >= 0:
        parser.error("--strength must be at least 0")

    if args.scan is None:
        points = vl.simulation.simulate_scan().points
    else:
        points = vl.io.read_points(args.scan).positions
    points = points[np.isfinite(points).all(axis=1)].astype(np.float64)
    # The tolerance is relative, so keep a far origin out of the right-hand side.
    centre = points.mean(axis=0) if len(points) else np.zeros(3)
    voxels = vl.ops.voxelize(points, points - centre, args.voxel_size)
    solution, (before, after) = smooth(voxels, args.strength)
    print(
        f"{len(solution.x):,} voxels: {solution.iterations} iterations, residual "
        f"{solution.residual:.1e}, roughness from {before:.1f} to {after:.1f}"
    )
    if args.output:
        vl.io.write_points(args.output, solution.x + centre)


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(str(error))
