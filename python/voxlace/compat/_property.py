"""A property whose setter also runs under `torch.compile`, which skips that of a plain one."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from builtins import property as settable
else:

    class settable(property):
        def __set__(self, owner: Any, value: Any) -> None:
            self.fset(owner, value)


__all__ = ["settable"]
