"""Orders CUDA streams, for sets and relations that are used on another than built them."""

from typing import Any

import torch


def order_streams(gpu: int, first: int, second: int) -> None:
    """Makes the `second` stream wait for what is now queued on the `first`."""
    earlier, later = _stream(gpu, first), _stream(gpu, second)
    # A graph cannot depend on work outside it. Capture begins by waiting for the whole device.
    if _is_capturing(earlier) == _is_capturing(later):
        later.wait_stream(earlier)


def _stream(gpu: int, address: int) -> Any:
    return torch.cuda.ExternalStream(address, gpu) if address else torch.cuda.default_stream(gpu)


def _is_capturing(stream: Any) -> bool:
    if stream.cuda_stream == 0:  # It cannot be captured, and asking would spoil another's capture.
        return False
    with torch.cuda.stream(stream):
        return torch.cuda.is_current_stream_capturing()
