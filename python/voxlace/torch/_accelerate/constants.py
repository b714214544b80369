"""The weights of a frozen network, which a graph may copy and pack once. Their writes all show."""

from operator import attrgetter

from torch import Tensor, nn
from torch._C import _is_cow_tensor  # type: ignore[attr-defined]

from voxlace.torch import _packing

_version, _requires_grad = attrgetter("_version"), attrgetter("requires_grad")


def state_of(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


class Constants:
    def __init__(self, module: nn.Module) -> None:
        """Before the recording, whose own views would look like a way to write."""
        state = state_of(module)
        self._state = set(map(id, state))
        with _packing._packing:
            watched = [(x, _packing._watched(x)) for x in state]
        self._watched = {id(x): (x, alias) for x, alias in watched if alias is not None}
        self._tensors: list[Tensor] = []
        self._aliases: list[Tensor] = []
        self._versions: list[int] = []

    def keep(self, tensors: list[Tensor]) -> list[Tensor]:
        """Watches those that it can, and returns the others."""
        kept = [self._watched[id(x)] for x in tensors if id(x) in self._watched]
        self._tensors, self._aliases = [x for x, _ in kept], [alias for _, alias in kept]
        self._versions = [*map(_version, self._aliases)]
        return [x for x in tensors if id(x) not in self._watched]

    def seal(self) -> None:
        """Reading them broke their seals."""
        with _packing._packing:
            for x in self._tensors:
                _packing._seal(x)

    def may_serve(self, state: set[int]) -> bool:
        """Whether the graph can still be of use to a module with the tensors of these ids."""
        return self._state <= state and self.are_unchanged()

    def are_unchanged(self) -> bool:
        return (
            [*map(_version, self._aliases)] == self._versions
            and all(map(_is_cow_tensor, self._aliases))
            and not any(map(_requires_grad, self._tensors))
        )
