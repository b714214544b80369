"""The flash_attn drop-in against attention written out for each sequence."""

import math
from itertools import accumulate

import pytest
import torch
from torch.testing import assert_close

from voxlace.compat import flash_attn as fa

TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}


def written_out(q, k, v, q_lengths, k_lengths, softmax_scale=None, causal=False, window_size=None):
    left, right = (math.inf if side < 0 else side for side in window_size or (-1, -1))
    heads = torch.arange(q.shape[1]) // (q.shape[1] // k.shape[1])
    parts = []
    for a, b, c in zip(q.split(q_lengths), k.split(k_lengths), v.split(k_lengths), strict=True):
        ahead = torch.arange(len(b)) - torch.arange(len(a))[:, None] - (len(b) - len(a))
        seen = (-left <= ahead) & (ahead <= (0 if causal else right))
        scores = torch.einsum("qhd,khd->hqk", a, b[:, heads]) * (
            softmax_scale or a.shape[2] ** -0.5
        )
        shares = scores.exp() * seen
        shares = shares / shares.sum(2, keepdim=True).clamp(min=1e-100)
        parts.append(torch.einsum("hqk,khd->qhd", shares, c[:, heads]))
    return torch.cat(parts)


def offsets(lengths, device):
    return torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=device)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    ("q_lengths", "k_lengths", "k_heads", "width", "options"),
    [
        ([16, 16, 5, 16], [16, 16, 5, 16], 4, 16, {}),
        ([7, 7, 1], [7, 7, 1], 4, 18, {"causal": True}),
        ([3, 9, 4], [8, 2, 4], 2, 8, {"causal": True, "softmax_scale": 0.2}),
        ([9, 4], [6, 11], 1, 8, {"window_size": (2, 1)}),
        ([4, 0, 3, 0], [0, 5, 2, 0], 4, 8, {}),
    ],
)
def test_values_and_gradients(device, dtype, q_lengths, k_lengths, k_heads, width, options):
    torch.manual_seed(0)
    shapes = (sum(q_lengths), 4, width), *[(sum(k_lengths), k_heads, width)] * 2
    given = [torch.randn(shape).to(device, dtype).requires_grad_() for shape in shapes]
    exact = [x.detach().cpu().double().requires_grad_() for x in given]
    bounds = offsets(q_lengths, device), offsets(k_lengths, device)
    found = fa.flash_attn_varlen_func(*given, *bounds, max(q_lengths), max(k_lengths), **options)
    wanted = written_out(*exact, q_lengths, k_lengths, **options)
    assert found.dtype is dtype and found.is_contiguous()
    grad = torch.randn_like(found)
    results = found, *torch.autograd.grad(found, given, grad)
    answers = wanted, *torch.autograd.grad(wanted, exact, grad.cpu().double())
    for result, answer in zip(results, answers, strict=True):
        assert_close(result.cpu().double(), answer, atol=TOLERANCES[dtype], rtol=TOLERANCES[dtype])


def test_every_packing_gives_the_same_result(device):
    torch.manual_seed(0)
    qkv, bounds = torch.randn(12, 3, 2, 8).to(device, torch.float16), offsets([6, 6], device)
    batch, options = qkv.view(2, 6, 3, 2, 8), (0.0, 0.5, True)
    wanted = written_out(*qkv.cpu().double().unbind(1), [6, 6], [6, 6], *options[1:])
    for found in (
        fa.flash_attn_varlen_qkvpacked_func(qkv, bounds, 1024, *options),
        fa.flash_attn_varlen_kvpacked_func(qkv[:, 0], qkv[:, 1:], bounds, bounds, 6, 6, *options),
        fa.flash_attn_qkvpacked_func(batch, *options).flatten(0, 1),
        fa.flash_attn_kvpacked_func(batch[:, :, 0], batch[:, :, 1:], *options).flatten(0, 1),
    ):
        assert_close(found.cpu().double(), wanted, atol=1e-2, rtol=1e-2)


def test_dropout_varies_the_result_and_keeps_its_mean(device):
    torch.manual_seed(0)
    qkv = torch.ones(512, 3, 2, 8, dtype=torch.float16, device=device)
    out = fa.flash_attn_varlen_qkvpacked_func(qkv, offsets([64] * 8, device), 64, dropout_p=0.5)
    assert out.float().mean().item() == pytest.approx(1, abs=0.03) and out.float().std() > 0.05


def test_no_sequences_give_no_rows(device):
    qkv = torch.ones(0, 3, 2, 8, dtype=torch.float16, device=device)
    assert fa.flash_attn_varlen_qkvpacked_func(qkv, offsets([], device), 0).shape == (0, 2, 8)


def test_bad_and_unsupported_arguments_are_named(device):
    qkv, bounds = torch.ones(6, 3, 2, 8, device=device), offsets([2, 4], device)
    for bad in ([0, 2, 7], [0, 2, 5], [1, 6], [0, 7, 6], [[0, 6]], []):
        with pytest.raises(ValueError, match=r"cu_seqlens_q.*from 0 to 6"):
            fa.flash_attn_varlen_qkvpacked_func(qkv, bounds.new_tensor(bad), 8)
    q, kv = qkv[:, 0], qkv[:, 1:]
    for message, arguments in [
        ("max_seqlen_k.*4 rows", (q, kv, bounds, bounds, 4, 3)),
        ("cu_seqlens_k.*1 sequences", (q, kv, bounds, bounds[::2], 6, 6)),
        ("cu_seqlens_k.*meta", (q, kv, bounds, bounds.to("meta"), 4, 4)),
        (r"kv.*\(6, 3, 2, 8\)", (q, qkv, bounds, bounds, 4, 4)),
        ("one float type", (q.half(), kv, bounds, bounds, 4, 4)),
        ("multiple", (q[:, :1], kv, bounds, bounds, 4, 4)),
    ]:
        with pytest.raises(ValueError, match=message):
            fa.flash_attn_varlen_kvpacked_func(*arguments)
    refused = {"softcap": 1.0, "alibi_slopes": q, "return_attn_probs": True, "block_table": bounds}
    for name, value in (refused | ({"deterministic": True} if device == "cuda" else {})).items():
        with pytest.raises(NotImplementedError, match=name):
            fa.flash_attn_varlen_qkvpacked_func(qkv, bounds, 4, **{name: value})
