"""Where cumm keeps its compiled classes, and so where pickles look for them."""

from voxlace.compat._missing import not_provided

__getattr__ = not_provided(__name__)
