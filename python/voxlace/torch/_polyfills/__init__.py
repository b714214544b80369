"""What `torch.compile` traces in place of the functions that call into C++.

A polyfill works out sizes and strides, and leaves the work and its checks to a builder.
"""

from importlib import import_module

from voxlace.torch._compile import stand_ins
from voxlace.torch._polyfills import calls, relations, rows, tensors  # noqa: F401
from voxlace.torch._polyfills.base import CAN_TRACE


def install() -> None:
    """Tells `torch.compile` how to trace voxlace."""
    stand_ins.install()
    if not CAN_TRACE:  # voxlace then breaks the graph.
        import_module("torch._dynamo.trace_rules").add("voxlace")
