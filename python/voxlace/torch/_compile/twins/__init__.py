"""What `torch.compile` traces in place of the functions that call into C++.

A twin works out sizes and strides, and leaves the work and its checks to a builder.
"""

from importlib import import_module

import torch

from voxlace.torch._compile.twins import calls, relations, rows, tensors  # noqa: F401
from voxlace.torch._compile.twins.base import TWINS


def install() -> None:
    if torch.__version__ < "2.6":  # That compiler cannot follow them, so voxlace breaks the graph.
        import_module("torch._dynamo.trace_rules").add("voxlace")
        return
    for original, twin in TWINS.items():
        vars(original)["_torchdynamo_inline"] = twin
