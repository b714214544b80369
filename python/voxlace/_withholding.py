"""Sparse tensors whose features may be withheld until they are read."""

from typing import TYPE_CHECKING, Any, ClassVar


class Sparse:
    """The base of every sparse tensor that PyTorch's layers take, a drop-in's too."""

    __slots__ = ()


class Withholding(Sparse):
    """Either the attribute that `_features_name` names is set, or `_unread` stands for it.

    So all code that reads the attribute gets a finished array, and a layer that finds an `_unread`
    knows that nobody else has one. See python/bindings/unread.h.
    """

    __slots__ = ()

    _features_name: ClassVar[str]
    _unread: Any = None

    if not TYPE_CHECKING:  # A type checker would accept any attribute.

        def __getattr__(self, name: str) -> Any:
            if name == self._features_name and reveal(self):
                return getattr(self, name)
            return object.__getattribute__(self, name)


def reveal(x: Withholding) -> bool:
    """Whether there was anything to reveal."""
    if (unread := x._unread) is None:
        return False
    setattr(x, x._features_name, unread.read())
    x._unread = None
    return True
