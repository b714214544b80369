"""spconv's settings. They can be read and written, and only the first changes a result."""

from voxlace.compat._missing import not_provided

SAVED_WEIGHT_LAYOUT = ""
"""How state_dicts hold weights, if the variable SPCONV_SAVED_WEIGHT_LAYOUT does not say."""

ALL_WEIGHT_IS_KRSC = True
FILTER_HWIO = False
SPCONV_ALLOW_TF32 = False
SPCONV_DO_SORT = True
SPCONV_FX_TRACE_MODE = False
SPCONV_USE_DIRECT_TABLE = True

__getattr__ = not_provided(__name__)
