"""spconv's settings. They can be read and written, and only the first two change a result."""

from voxlace.compat._missing import not_provided
from voxlace.torch import _cuda

SAVED_WEIGHT_LAYOUT = ""
"""How state_dicts hold weights, if the variable SPCONV_SAVED_WEIGHT_LAYOUT does not say."""

SPCONV_ALLOW_TF32 = False
"""Lets the process's float32 convolutions on a GPU round their operands to TF32."""
_cuda.TF32_SWITCHES.append(lambda: SPCONV_ALLOW_TF32)

ALL_WEIGHT_IS_KRSC = True
FILTER_HWIO = False
SPCONV_DO_SORT = True
SPCONV_FX_TRACE_MODE = False
SPCONV_USE_DIRECT_TABLE = True

__getattr__ = not_provided(__name__)
