"""The base of the drop-ins' tensors whose layers fuse as they are called."""

from typing import Any

from torch.compiler import is_dynamo_compiling

from voxlace._withholding import Withholding
from voxlace.compat._errors import not_sparse
from voxlace.torch._unread import Rows, Unread


class Holder(Withholding):
    """Users assign to its features' attribute, which then counts and `_unread` does not."""

    def _rows(self) -> Rows:
        """Its features, which this does not count as reading."""
        if is_dynamo_compiling():
            return getattr(self, self._features_name)  # type: ignore[no-any-return]
        return self.__dict__.get(self._features_name, self._unread)  # type: ignore[no-any-return]

    def _hold(self, rows: Rows) -> None:
        """For a tensor that has no features yet."""
        setattr(self, "_unread" if type(rows) is Unread else self._features_name, rows)

    def __getstate__(self) -> dict[str, Any]:
        getattr(self, self._features_name)
        return {name: value for name, value in vars(self).items() if name != "_unread"}


def rows_of(x: Any, layer: object) -> Rows:
    try:
        return x._rows()  # type: ignore[no-any-return]
    except AttributeError:
        raise not_sparse(layer, x) from None
