"""Switches that choose among the original's kernels. They are stored, and change nothing."""

from voxlace.compat._missing import not_provided

benchmark = False
allow_tf32 = False
allow_fp16 = True
hash_rsv_ratio = 2

__getattr__ = not_provided(__name__)
