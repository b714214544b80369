"""Row-by-row steps, as adapters and the bindings take them."""

from typing import Literal, NamedTuple

from voxlace._types import Array


class Activation(NamedTuple):
    kind: str
    slope: float = 0.01
    beta: float = 1.0
    threshold: float = 20.0


class Norm(NamedTuple):
    kind: Literal["batch_norm", "layer_norm", "rms_norm", "group_norm"]
    weight: Array | None
    bias: Array | None
    mean: Array | None
    var: Array | None
    eps: float
