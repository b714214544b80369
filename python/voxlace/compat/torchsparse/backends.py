"""Switches that choose among the original's kernels. Only `allow_tf32` changes anything."""

from voxlace.compat._missing import not_provided
from voxlace.torch import _cuda

benchmark = False
allow_tf32 = False
_cuda.TF32_SWITCHES.append(lambda: allow_tf32)
allow_fp16 = True
hash_rsv_ratio = 2

__getattr__ = not_provided(__name__)
