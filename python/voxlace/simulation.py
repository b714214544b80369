"""Labelled LiDAR scans of made-up scenes."""

from dataclasses import dataclass
from enum import IntEnum
from numbers import Real
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from voxlace import _core
from voxlace._files import numpy_place

__all__ = ["Layout", "Scan", "Sensor", "Surface", "simulate_scan"]

Layout: TypeAlias = Literal["street", "highway", "rural", "car_park", "room"]
Sensor: TypeAlias = Literal[
    "beams16", "beams32", "beams64", "beams128", "solid_state", "depth_camera"
]


class Surface(IntEnum):
    """What a simulated point lies on. The first three are ground."""

    ROAD = 0
    PAVEMENT = 1
    TERRAIN = 2
    BUILDING = 3
    BARRIER = 4
    VEHICLE = 5
    PERSON = 6
    POLE = 7
    VEGETATION = 8
    CLUTTER = 9
    STRAY = 10


@dataclass(frozen=True, eq=False)
class Scan:
    """The result of `simulate_scan`."""

    points: NDArray[np.float32]
    """(N, 3), in metres from the sensor, with z up."""

    surfaces: NDArray[np.uint8]
    """(N,): each point's `Surface`."""

    @property
    def ground(self) -> NDArray[np.bool_]:
        """(N,): whether each point is on the ground."""
        return self.surfaces <= Surface.TERRAIN.value


def simulate_scan(
    seed: int = 0, *, layout: Layout = "street", sensor: Sensor = "beams64", thinning: float = 0.0
) -> Scan:
    """Makes up a scene and scans it, without holding the GIL.

    The same arguments give the same scan on any thread count, and the same seed and layout give the
    same scene to every sensor. A positive `thinning` keeps one point in each cube of that side.
    """
    if not isinstance(thinning, Real):
        raise TypeError(f"[thinning] needs a number of metres, but is {thinning!r}")
    return Scan(*_core.simulate_scan(numpy_place(), seed, layout, sensor, float(thinning)))
