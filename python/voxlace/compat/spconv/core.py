"""spconv's choice of algorithm, which layers store and ignore."""

from enum import Enum

from voxlace.compat._missing import not_provided


class ConvAlgo(Enum):
    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


__getattr__ = not_provided(__name__)
