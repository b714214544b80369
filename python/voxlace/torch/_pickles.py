"""Lets pickles written by 0.1.0 find their classes, which they name by module path."""

import sys
from importlib import import_module

_MOVED = {
    "_algebra": "_modules.matrices",
    "_conv": "_modules.conv",
    "_custom_transpose": "_autograd.custom_transpose",
    "_features": "_modules.features",
    "_layers": "_modules.points",
    "_normalized": "_modules.normalized_conv",
    "_norms": "_modules.item_norms",
    "_pool": "_modules.pool",
    "_sequential": "_modules.sequential",
    "_sync_norm": "_modules.sync_norm",
}


def install() -> None:
    for old, new in _MOVED.items():
        sys.modules[f"{__package__}.{old}"] = import_module(f"{__package__}.{new}")
