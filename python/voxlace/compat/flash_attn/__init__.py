"""A drop-in for the attention functions of flash_attn 2.8.

Each takes the original's further arguments, from `dropout_p` on, by position or by name.
"""

from typing import Any

from torch import Tensor

from voxlace.compat._errors import UsageError
from voxlace.compat._indices import check_tensors
from voxlace.compat._missing import not_provided, stand_for_files
from voxlace.compat.flash_attn._attention import Options, attend_batch, attend_packed

__version__ = "2.8.3"


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    """Attention within each sequence of (rows, heads, width) arrays, which the offsets divide."""
    offsets, limits = (cu_seqlens_q, cu_seqlens_k), (max_seqlen_q, max_seqlen_k)
    return attend_packed(q, k, v, offsets, limits, Options(*args, **kwargs))


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`flash_attn_varlen_func` with `kv` of (rows, 2, heads, width)."""
    k, v = _unpacked("kv", kv)
    return flash_attn_varlen_func(q, k, v, *args, **kwargs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *args: Any, **kwargs: Any
) -> Tensor:
    """`flash_attn_varlen_func` with `qkv` of (rows, 3, heads, width)."""
    q, k, v = _unpacked("qkv", qkv)
    return flash_attn_varlen_func(
        q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *args, **kwargs
    )


def flash_attn_func(q: Tensor, k: Tensor, v: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Attention within each item of (batch, length, heads, width) arrays."""
    return attend_batch(q, k, v, Options(*args, **kwargs))


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`flash_attn_func` with `kv` of (batch, length, 2, heads, width)."""
    k, v = _unpacked("kv", kv)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_qkvpacked_func(qkv: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`flash_attn_func` with `qkv` of (batch, length, 3, heads, width)."""
    q, k, v = _unpacked("qkv", qkv)
    return flash_attn_func(q, k, v, *args, **kwargs)


def _unpacked(name: str, packed: Tensor) -> tuple[Tensor, ...]:
    """One array for each letter of `name`."""
    check_tensors(**{name: packed})
    if packed.dim() < 4 or packed.shape[-3] != len(name):
        raise UsageError(
            f"[{name}] needs shape (..., {len(name)}, heads, width), but has {tuple(packed.shape)}"
        )
    return packed.unbind(-3)


__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
]
stand_for_files(__name__, "flash_attn_interface")
__getattr__ = not_provided(__name__)
