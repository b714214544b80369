"""The base of the modules that apply a kernel relation: convolution and local pooling."""

from collections.abc import Sequence
from typing import Any, ClassVar

from voxlace._kernel import KernelSpec, Kind, Request, make_request
from voxlace._types import Axes, Bounds, Offsets, Support
from voxlace.ops._build import count_taps
from voxlace.torch._modules.base import Layer

_BOX = ("kernel_size", "stride", "padding", "dilation")
_OPTIONS = ("offsets", "support", "bounds", "capacity")


class KernelLayer(Layer):
    """Its attributes are the arguments of its relation, and may be changed."""

    kind: ClassVar[Kind]
    dims: ClassVar[int]

    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    offsets: Offsets | None = None
    support: Support = "parents"
    bounds: Bounds | None = None
    capacity: int | None = None
    _request: Request
    """All of them together, so that a call need not collect them."""

    def __init__(
        self,
        kernel_size: Axes,
        stride: Axes,
        padding: Axes,
        dilation: Axes,
        offsets: Offsets | None,
        support: Support,
        bounds: Bounds | None,
        capacity: int | None,
    ) -> None:
        super().__init__()
        box = KernelSpec(kernel_size, stride, padding, dilation, dims=self.dims)
        given = box.size, box.stride, box.padding, box.dilation, offsets, support, bounds, capacity
        self._set_geometry(dict(zip((*_BOX, *_OPTIONS), given, strict=True)))
        self._count_taps()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _BOX or name in _OPTIONS:
            self._set_geometry({name: value})
        else:
            super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._set_geometry({})

    def extra_repr(self) -> str:
        shown = _BOX if self.offsets is None else ("stride", "padding")
        given = [name for name in _OPTIONS if getattr(self, name) != getattr(KernelLayer, name)]
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in (*shown, *given))

    def _set_geometry(self, values: dict[str, Any]) -> None:
        vars(self).update((name, _as_tuples(value)) for name, value in values.items())
        self._request = make_request(self.kind, *(getattr(self, x) for x in (*_BOX, *_OPTIONS)))

    def _count_taps(self) -> int:
        """Raises if no relation has this geometry."""
        return count_taps(self._request, self.dims)


def _as_tuples(value: Any) -> Any:
    """A request with a list or an array in it would be looked up in C++ at each call."""
    value = value.tolist() if hasattr(value, "tolist") else value
    is_list = isinstance(value, Sequence) and not isinstance(value, str)
    return tuple(map(_as_tuples, value)) if is_list else value
