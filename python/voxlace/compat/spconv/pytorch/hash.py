"""A table from integer keys to values, for whole tensors of them at a time."""

import torch
from torch import Tensor

from voxlace.compat._errors import UsageError
from voxlace.compat._missing import not_provided
from voxlace.compat._rows import first_rows, places_in


class HashTable:
    """Keeps its keys in ascending order, and grows past `max_size`."""

    def __init__(
        self,
        device: torch.device,
        key_dtype: torch.dtype,
        value_dtype: torch.dtype,
        max_size: int = -1,
    ) -> None:
        self.is_cpu = device.type == "cpu"
        self.key_dtype, self.value_dtype = key_dtype, value_dtype
        self._keys = torch.empty(0, dtype=key_dtype, device=device)
        self._values = torch.empty(0, dtype=value_dtype, device=device)

    def insert(self, keys: Tensor, values: Tensor | None = None) -> None:
        """A key keeps the first value that it was given, which is zero without `values`."""
        values = self._values.new_zeros(len(keys)) if values is None else values
        self._check(keys, values)
        self._keys, slots = torch.unique(torch.cat([self._keys, keys]), return_inverse=True)
        self._values = torch.cat([self._values, values])[first_rows(slots, len(self._keys))]

    def query(self, keys: Tensor, values: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The values, in `values` if that is given, and which keys are missing."""
        values = self._values.new_zeros(len(keys)) if values is None else values
        self._check(keys, values)
        slots = places_in(self._keys, keys)
        values[slots >= 0] = self._values[slots[slots >= 0]]
        return values, slots < 0

    def insert_exist_keys(self, keys: Tensor, values: Tensor) -> Tensor:
        """Gives known keys new values. Returns uint8, 1 for each key that is missing."""
        self._check(keys, values)
        slots = places_in(self._keys, keys)
        self._values[slots[slots >= 0]] = values[slots >= 0]
        return (slots < 0).to(torch.uint8)

    def assign_arange_(self) -> Tensor:
        """Numbers the keys from 0, and returns their count."""
        self._values.copy_(torch.arange(len(self._keys), device=self._keys.device))
        return self._count()

    def items(self, max_size: int = -1) -> tuple[Tensor, Tensor, Tensor]:
        """All keys, their values and their count."""
        return self._keys.clone(), self._values.clone(), self._count()

    def _count(self) -> Tensor:
        return torch.tensor([len(self._keys)], device=self._keys.device)

    def _check(self, keys: Tensor, values: Tensor) -> None:
        given = keys.dtype, values.dtype, keys.shape
        if keys.dim() != 1 or given != (self.key_dtype, self.value_dtype, values.shape):
            raise UsageError(
                f"[HashTable] needs (N,) {self.key_dtype} keys and {self.value_dtype} values, "
                f"but has {keys.dtype} {tuple(keys.shape)} and {values.dtype} {tuple(values.shape)}"
            )


__getattr__ = not_provided(__name__)
