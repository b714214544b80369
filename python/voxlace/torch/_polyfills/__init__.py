"""What `torch.compile` traces in place of the functions that call into C++.

A polyfill works out sizes and strides, and leaves the work and its checks to a builder.
"""

from importlib import import_module

import torch

from voxlace.torch._compile import stand_ins
from voxlace.torch._polyfills import calls, relations, rows, tensors  # noqa: F401
from voxlace.torch._polyfills.base import POLYFILLS


def install() -> None:
    """Tells `torch.compile` how to trace voxlace."""
    stand_ins.install()
    # Before 2.6 the compiler cannot trace the polyfills, so voxlace breaks the graph.
    if torch.__version__ < "2.6":
        import_module("torch._dynamo.trace_rules").add("voxlace")
        return
    for original, polyfill in POLYFILLS.items():
        vars(original)["_torchdynamo_inline"] = polyfill
