"""Whether float32 convolutions on a GPU may round their operands to TF32."""

from collections.abc import Callable

import torch

SWITCHES: list[Callable[[], object]] = []
"""The drop-ins' own settings, each of which also allows it."""

# The older getter raises once a program has used the settings that came with PyTorch 2.9.
_precision_of = getattr(torch._C, "_get_fp32_precision_getter", None)


def allows_tf32() -> bool:
    for switch in SWITCHES:
        if switch():
            return True
    if _precision_of is None:
        return torch._C._get_cublas_allow_tf32()
    return bool(_precision_of("cuda", "matmul") == "tf32")
