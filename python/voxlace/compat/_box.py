"""The box that holds a list of rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import le
from typing import NamedTuple

import torch
from torch import Tensor

NO_LIMIT = 2**31 - 1


class Box(NamedTuple):
    """The lowest and the highest index in each column, batch index first."""

    lowest: Sequence[int]
    highest: Sequence[int]

    def holds(self, other: Box) -> bool:
        """Only the columns that both have count."""
        return all(map(le, self.lowest, other.lowest)) and all(map(le, other.highest, self.highest))


def measure(coords: Tensor) -> Callable[[], Box]:
    """Starts to find the box of `coords`. After any other wait for the GPU, the result is there."""
    if not coords.numel():
        return lambda: Box([0] * coords.shape[1], [0] * coords.shape[1])
    ends = torch.stack(coords.aminmax(dim=0)).to("cpu", non_blocking=True)
    copied = torch.cuda.current_stream(coords.device).record_event() if coords.is_cuda else None

    def result() -> Box:
        if copied is not None:
            copied.synchronize()
        return Box(*ends.tolist())

    return result
