"""Choosing among points, which has no derivative."""

from voxlace._primitives.base import Primitive, Spec
from voxlace._types import Array


class FarthestPoints(Primitive):
    def result(self, _: None, points: Array, batch: Array, count: int, batch_size: int) -> Spec:
        return Spec((batch_size, count), "int32")


farthest_points = FarthestPoints("farthest_points")
