"""Attention over a mask, in memory that grows with the mask's entries and not with its area.

python examples/sparse_attention.py
python examples/sparse_attention.py --tokens 100000 --device cuda
"""

import argparse

import torch
from torch import Tensor

from voxlace import sparse

HEADS, CHANNELS = 4, 16
CHECKED_TOKENS = 512


def causal_mask(tokens: int, window: int, device: str) -> sparse.CSR:
    """Each token sees the last `window` tokens, itself included, and the very first."""
    queries = torch.arange(tokens, device=device)[:, None]
    recent = (queries - torch.arange(window, device=device)).clamp_min(0)
    keys = torch.cat([recent, torch.zeros_like(queries)], dim=1)
    ones = torch.ones(keys.numel(), device=device)
    pairs = sparse.COO(queries.expand_as(keys).flatten(), keys.flatten(), ones, (tokens, tokens))
    # Early tokens name the first one several times, and softmax would count each.
    return pairs.sum_duplicates().tocsr()


def attention(mask: sparse.CSR, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Operands are (heads, tokens, channels), and the heads share the mask."""
    scores = sparse.sddmm(mask, queries, keys) / queries.shape[-1] ** 0.5
    out: Tensor = sparse.softmax(scores) @ values
    return out


def difference_from_dense(tokens: int, window: int, device: str) -> float:
    """The largest, among the result and its three gradients."""
    mask = causal_mask(tokens, window, device)
    *operands, grad = torch.randn(4, HEADS, tokens, CHANNELS, device=device, requires_grad=True)
    queries, keys, values = operands
    ours = attention(mask, queries, keys, values)
    dense = torch.nn.functional.scaled_dot_product_attention(
        queries, keys, values, attn_mask=mask.todense() != 0
    )
    differences = [ours - dense, *torch.autograd.grad(ours - dense, operands, grad)]
    return max(each.abs().max().item() for each in differences)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tokens", type=int, default=20_000, help="the sequence's length (20000)")
    parser.add_argument("--window", type=int, default=32, help="tokens that each one sees (32)")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if min(args.tokens, args.window) < 1:
        parser.error("--tokens and --window must be at least 1")

    torch.manual_seed(0)
    checked = min(args.tokens, CHECKED_TOKENS)
    difference = difference_from_dense(checked, args.window, args.device)
    print(f"on {checked} tokens, results and gradients are within {difference:.1e} of dense ones")

    mask = causal_mask(args.tokens, args.window, args.device)
    x = torch.randn(3, HEADS, args.tokens, CHANNELS, device=args.device, requires_grad=True)
    (grad,) = torch.autograd.grad(attention(mask, *x).square().sum(), x)
    share = mask.nnz / args.tokens**2
    print(f"on {args.tokens:,} tokens, {mask.nnz:,} pairs are scored, {share:.2%} of all")
    print(f"the gradient's norm is {grad.norm():.1f}")


if __name__ == "__main__":
    main()
