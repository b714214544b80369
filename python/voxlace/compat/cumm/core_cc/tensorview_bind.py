"""cumm's tensor, and the activations that spconv's layers can end in."""

from typing import Any, ClassVar

from numpy.typing import NDArray

from voxlace.compat._missing import not_provided


class Tensor:
    """A NumPy array by another name."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    @property
    def shape(self) -> list[int]:
        return list(self._array.shape)

    @property
    def ndim(self) -> int:
        return self._array.ndim

    def dim(self, axis: int) -> int:
        return int(self._array.shape[axis])

    def cpu(self) -> "Tensor":
        return self

    def numpy(self) -> NDArray[Any]:
        return self._array.copy()

    def numpy_view(self) -> NDArray[Any]:
        return self._array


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
