"""cumm's tensor, and the activations that spconv's layers can end in."""

from typing import Any, ClassVar

import torch
from numpy.typing import NDArray

from voxlace.compat._missing import not_provided


class Tensor:
    """A PyTorch tensor by another name."""

    def __init__(self, values: torch.Tensor) -> None:
        self._values = values

    @property
    def shape(self) -> list[int]:
        return list(self._values.shape)

    @property
    def ndim(self) -> int:
        return self._values.ndim

    def dim(self, axis: int) -> int:
        return self._values.shape[axis]

    def cpu(self) -> "Tensor":
        return Tensor(self._values.cpu())

    def cuda(self) -> "Tensor":
        return Tensor(self._values.cuda())

    def numpy(self) -> NDArray[Any]:
        return self.numpy_view().copy()

    def numpy_view(self) -> NDArray[Any]:
        return self._values.numpy()


class Activation:
    """Not an Enum, because pickles create it empty and then give it a number."""

    _NAMES = ("None_", "ReLU", "Sigmoid", "LeakyReLU")

    None_: ClassVar["Activation"]
    ReLU: ClassVar["Activation"]
    Sigmoid: ClassVar["Activation"]
    LeakyReLU: ClassVar["Activation"]

    def __init__(self, value: int) -> None:
        self.value = value

    def __setstate__(self, value: int) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return Activation, (self.value,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Activation) and self.value == other.value

    def __hash__(self) -> int:
        return self.value

    def __repr__(self) -> str:
        return f"Activation.{self._NAMES[self.value]}"


for _value, _name in enumerate(Activation._NAMES):
    setattr(Activation, _name, Activation(_value))

__getattr__ = not_provided(__name__)
