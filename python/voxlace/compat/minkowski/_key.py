"""The name of a coordinate set."""

from collections.abc import Sequence
from typing import Any

from voxlace.compat._taps import Cell
from voxlace.torch._compile.parts import Part


class CoordinateMapKey(Part):
    """A tensor stride and a string. Given a coordinate size alone, it names no set yet.

    Where the manager made the string up, the sets that have it last as long as a key does.
    """

    stride: Cell
    string_id: str

    def __init__(self, tensor_stride: int | Sequence[int], string_id: str = "") -> None:
        if isinstance(tensor_stride, int):
            self.set_key([1] * (tensor_stride - 1), string_id)
            self._is_set = False
        else:
            self.set_key(tensor_stride, string_id)

    def set_key(self, tensor_stride: Any, string_id: str | None = None) -> None:
        if string_id is None:
            tensor_stride, string_id = tensor_stride
        self.stride = tuple(map(int, tensor_stride))
        self.string_id = string_id
        self._hash = hash((self.stride, string_id))
        self._is_set = True
        self._lease: object = None

    def is_key_set(self) -> bool:
        return self._is_set

    def get_key(self) -> tuple[list[int], str]:
        return list(self.stride), self.string_id

    def get_tensor_stride(self) -> list[int]:
        return list(self.stride)

    def get_coordinate_size(self) -> int:
        return len(self.stride) + 1

    def _with_lease(self, lease: object) -> "CoordinateMapKey":
        """An equal key. With None, it keeps no set alive."""
        if lease is self._lease:
            return self
        key = CoordinateMapKey(self.stride, self.string_id)
        key._lease = lease
        return key

    def _fill(self, found: "CoordinateMapKey") -> None:
        """For a key that a caller gave in order to learn an output's."""
        self.set_key(found.get_key())
        self._lease = found._lease

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the hash, which another process would work out differently."""
        arguments = self.get_key() if self._is_set else (self.get_coordinate_size(),)
        return CoordinateMapKey, arguments

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, CoordinateMapKey):
            return NotImplemented
        return self.stride == other.stride and self.string_id == other.string_id

    def __repr__(self) -> str:
        suffix = f":{self.string_id}" if self.string_id else ""
        return f"coordinate map key:{list(self.stride)}{suffix}"
