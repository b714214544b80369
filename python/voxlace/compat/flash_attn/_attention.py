"""Attention within sequences, on PyTorch's kernels."""

from itertools import groupby, pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from voxlace.compat._errors import UsageError
from voxlace.compat._indices import check_integers, check_tensors

_WIDEST_FLASH_HEAD = 192  # Some GPUs have no backward kernel for wider ones.


class Options(NamedTuple):
    """The arguments that end each of the original's signatures, in their order."""

    dropout_p: float = 0.0
    softmax_scale: float | None = None
    causal: bool = False
    window_size: tuple[int, int] = (-1, -1)
    softcap: float = 0.0
    alibi_slopes: Tensor | None = None
    deterministic: bool = False
    return_attn_probs: bool = False
    block_table: Tensor | None = None

    def check(self, device: torch.device) -> None:
        for name in ("softcap", "alibi_slopes", "return_attn_probs", "block_table"):
            if isinstance(value := getattr(self, name), Tensor) or value:
                raise NotImplementedError(f"[{name}] is not supported by voxlace's flash_attn")
        if not 0 <= self.dropout_p < 1:
            raise UsageError(f"[dropout_p] must lie in [0, 1), but is {self.dropout_p}")
        is_strict = (
            torch.are_deterministic_algorithms_enabled()
            and not torch.is_deterministic_algorithms_warn_only_enabled()
        )
        if self.deterministic and device.type != "cpu" and not is_strict:
            raise NotImplementedError(
                "[deterministic] on a GPU needs torch.use_deterministic_algorithms(True), "
                "which is the only switch of PyTorch's attention kernels"
            )


def attend_batch(q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
    """On (batch, length, heads, width)."""
    k, v = _checked(q, k, v, 4, options)
    return _equal_lengths(q, k, v, options)


def attend_packed(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    offsets: tuple[Tensor, Tensor],
    limits: tuple[int, int],
    options: Options,
) -> Tensor:
    """On (rows, heads, width), with the offsets and greatest lengths of queries and of keys."""
    k, v = _checked(q, k, v, 3, options)
    check_tensors(q=q, cu_seqlens_q=offsets[0], cu_seqlens_k=offsets[1])
    q_lengths = _lengths("q", offsets[0], len(q), limits[0])
    is_same = offsets[1] is offsets[0] and len(k) == len(q) and limits[1] == limits[0]
    k_lengths = q_lengths if is_same else _lengths("k", offsets[1], len(k), limits[1])
    if len(q_lengths) != len(k_lengths):
        raise UsageError(
            f"[cu_seqlens_k] has {len(k_lengths)} sequences, but cu_seqlens_q {len(q_lengths)}"
        )
    if q.is_cuda and min(q_lengths + k_lengths, default=0) > 0 and _suits_flash(q, options):
        return _flash(q, k, v, offsets, (max(q_lengths), max(k_lengths)), options)

    # Neighbours of equal lengths, such as a point transformer's patches, make one batch.
    pairs = list(zip(q_lengths, k_lengths, strict=True)) or [(0, 0)]
    runs = [(len(list(run)), *lengths) for lengths, run in groupby(pairs)]
    batches = (
        _as_batches(x, [(run[0], run[side]) for run in runs])
        for x, side in ((q, 1), (k, 2), (v, 2))
    )
    parts = [_equal_lengths(a, b, c, options) for a, b, c in zip(*batches, strict=True)]
    return torch.cat([part.flatten(0, 1) for part in parts])


def _checked(q: Tensor, k: Tensor, v: Tensor, axes: int, options: Options) -> tuple[Tensor, Tensor]:
    """The keys and values, with one head for each of the queries'."""
    check_tensors(q=q, k=k, v=v)
    options.check(q.device)
    if not (q.is_floating_point() and q.dtype == k.dtype == v.dtype):
        raise UsageError(f"[q, k, v] need one float type, but are {q.dtype, k.dtype, v.dtype}")
    if (
        not q.dim() == k.dim() == axes
        or k.shape != v.shape
        or (q.shape[:-3], q.shape[-1]) != (k.shape[:-3], k.shape[-1])
        or 0 in (*q.shape[-2:], k.shape[-2])
        or q.shape[-2] % k.shape[-2]
    ):
        raise UsageError(
            f"[q, k, v] need {axes} axes that end in (heads, width), with q's heads a multiple of "
            f"the others', but have shapes {tuple(q.shape), tuple(k.shape), tuple(v.shape)}"
        )
    if (shared := q.shape[-2] // k.shape[-2]) == 1:
        return k, v
    # Unlike `repeat_interleave`, this adds up gradients in a fixed order.
    k, v = (x.unsqueeze(-2).expand(*x.shape[:-1], shared, -1).flatten(-3, -2) for x in (k, v))
    return k, v


def _lengths(side: str, offsets: Tensor, rows: int, limit: int) -> list[int]:
    """Waits for a GPU, whose kernel would read outside its arrays on bad offsets."""
    check_integers(f"cu_seqlens_{side}", offsets)
    bounds = offsets.tolist() if offsets.dim() == 1 else []
    lengths = [end - start for start, end in pairwise(bounds)]
    if bounds[:1] != [0] or bounds[-1] != rows or min(lengths, default=0) < 0:
        raise UsageError(
            f"[cu_seqlens_{side}] must ascend from 0 to {rows} on one axis, but is {offsets.cpu()}"
        )
    if max(lengths, default=0) > int(limit):
        raise UsageError(f"[max_seqlen_{side}] is {limit}, but a sequence has {max(lengths)} rows")
    return lengths


def _as_batches(rows: Tensor, shapes: list[tuple[int, int]]) -> list[Tensor]:
    parts = torch.split(rows, [count * length for count, length in shapes])
    return [part.view(*shape, *rows.shape[1:]) for part, shape in zip(parts, shapes, strict=True)]


def _equal_lengths(q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
    dtype = q.dtype
    # On the CPU, PyTorch's bfloat16 kernel measured three times slower than float32's.
    computed = torch.promote_types(dtype, torch.float32) if q.is_cpu else dtype
    q, k, v = (x.transpose(1, 2).to(computed) for x in (q, k, v))
    dropout_p, scale = options.dropout_p, options.softmax_scale
    attend = functional.scaled_dot_product_attention
    if not (q.numel() and k.numel()):
        out = q @ k.mT @ v  # Zeros, which gradients can pass through.
    elif max(options.window_size) < 0 and (not options.causal or q.shape == k.shape):
        out = attend(q, k, v, None, dropout_p, bool(options.causal), scale=scale)
    else:
        seen = _band(q.shape[2], k.shape[2], options, q.device)
        is_blind = ~seen.any(1, keepdim=True)  # Older versions of PyTorch give such a query NaN.
        out = attend(q, k, v, seen | is_blind, dropout_p, scale=scale).masked_fill(is_blind, 0)
    return out.transpose(1, 2).to(dtype).contiguous()


def _band(queries: int, keys: int, options: Options, device: torch.device) -> Tensor:
    """Which keys each query sees. The last query lines up with the last key."""
    left, right = options.window_size
    right = 0 if options.causal else right
    seen = torch.ones(queries, keys, dtype=torch.bool, device=device)
    seen = seen if left < 0 else seen.triu(keys - queries - left)
    return seen if right < 0 else seen.tril(keys - queries + right)


def _suits_flash(q: Tensor, options: Options) -> bool:
    return (
        q.dtype in (torch.float16, torch.bfloat16)
        and q.shape[-1] <= _WIDEST_FLASH_HEAD
        and max(options.window_size) < 0
        and torch.cuda.get_device_capability(q.device) >= (8, 0)
    )


def _flash(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    offsets: tuple[Tensor, Tensor],
    longest: tuple[int, int],
    options: Options,
) -> Tensor:
    """The operator behind `varlen_attn`, which PyTorch has had for longer, and with dropout."""
    width = q.shape[-1]
    out: Tensor = torch.ops.aten._flash_attention_forward(
        *(functional.pad(x, (0, -width % 8)).contiguous() for x in (q, k, v)),
        *(bounds.int().contiguous() for bounds in offsets),
        *longest,
        options.dropout_p,
        bool(options.causal),
        False,
        scale=width**-0.5 if options.softmax_scale is None else options.softmax_scale,
    )[0]
    return out[..., :width].contiguous()
