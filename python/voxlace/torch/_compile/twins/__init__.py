"""What `torch.compile` traces in place of the functions that call into C++.

A twin works out sizes and strides, and leaves the work and its checks to a builder.
"""

from voxlace.torch._compile.twins import calls, relations, rows, tensors  # noqa: F401
from voxlace.torch._compile.twins.base import TWINS


def install() -> None:
    for original, twin in TWINS.items():
        vars(original)["_torchdynamo_inline"] = twin
