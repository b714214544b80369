"""LAPACK's gtsv from SciPy, in place and in its own layout."""

from dataclasses import dataclass

import scipy
from scipy.linalg.lapack import sgtsv

from bench.libraries.base import AlgebraOnly, Library
from bench.systems import Solver, Systems, in_place


@dataclass
class Lapack(AlgebraOnly):
    """Called for each system, or on all of them joined: the same work, less Python's."""

    name = "lapack"
    version = f"of SciPy {scipy.__version__}"
    suites = ("tridiagonal",)
    on_host = True

    variant: str = "each"

    def tridiagonal_solver(self, systems: Systems) -> Solver:
        *bands, b = systems.joined() if self.variant == "joined" else systems
        arrays = [array.cpu().contiguous().clone() for array in (*bands, b.mT)]
        calls = [
            (dl[1:], d, du[:-1], x.T, *[True] * 4)
            for dl, d, du, x in zip(*(array.numpy() for array in arrays), strict=True)
        ]

        def solve() -> None:
            for arguments in calls:
                sgtsv(*arguments)

        return in_place(solve, arrays, arrays[3].mT)


def variants() -> list[Library]:
    return [Lapack("each"), Lapack("joined")]
