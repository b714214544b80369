"""What calls on a GPU need from PyTorch: its TF32 setting, and the ordering of its streams."""

from collections.abc import Callable
from typing import Any

import torch

TF32_SWITCHES: list[Callable[[], object]] = []
"""The drop-ins' own settings, each of which also allows TF32."""

# The older getter raises once a program has used the settings that came with PyTorch 2.9.
_precision_of = getattr(torch._C, "_get_fp32_precision_getter", None)


def allows_tf32() -> bool:
    """Whether float32 convolutions may round their operands to TF32."""
    for switch in TF32_SWITCHES:
        if switch():
            return True
    if _precision_of is None:
        return torch._C._get_cublas_allow_tf32()
    return bool(_precision_of("cuda", "matmul") == "tf32")


def order_streams(gpu: int, first: int, second: int) -> None:
    """Makes the `second` stream wait for what is now queued on the `first`."""
    earlier, later = stream_at(gpu, first), stream_at(gpu, second)
    # A graph cannot depend on work outside it. Capture begins by waiting for the whole device.
    if _is_capturing(earlier) == _is_capturing(later):
        later.wait_stream(earlier)


def stream_at(gpu: int, address: int) -> Any:
    return torch.cuda.ExternalStream(address, gpu) if address else torch.cuda.default_stream(gpu)


def _is_capturing(stream: Any) -> bool:
    # The default stream cannot be captured, and asking would spoil another stream's capture.
    if stream.cuda_stream == 0:
        return False
    with torch.cuda.stream(stream):
        return torch.cuda.is_current_stream_capturing()
