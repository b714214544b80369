"""Launches each variant of each GPU kernel that uses shared memory, on inputs so small that
compute-sanitizer's racecheck gets through them in a minute. Other tests check the results.
"""

import sys

import torch

import voxlace as vl
import voxlace.torch as vt
from voxlace import ops

HALVES = (torch.float16, torch.bfloat16)
WIDE = (torch.float32, torch.float64)


def cells(count, extent):
    keys = torch.randperm(extent**3)[:count]
    return torch.stack([0 * keys, *torch.unravel_index(keys, (extent,) * 3)], dim=1).int()


def convolve(relation, inputs, outputs, dtype, *, backward=False, groups=1):
    feats = torch.randn(relation.n_in, inputs, dtype=dtype, requires_grad=backward)
    shape = relation.n_kernels, inputs // groups, outputs
    weight = torch.randn(shape, dtype=dtype, requires_grad=backward)
    out = ops.convolve(relation, feats, weight, groups=groups)
    if backward:
        out.backward(torch.ones_like(out))


def launch_convolutions():
    small = ops.build_submanifold_kernel_relation(cells(300, 8), kernel_size=(1, 3, 3))
    tall_tiled = ops.build_submanifold_kernel_relation(cells(21_300, 60), kernel_size=(1, 1, 3))
    for dtype in HALVES:
        for channels in 16, 32, 54, 64, 96, 108, 128, 256:
            convolve(small, channels, channels, dtype, backward=True)
        for channels in 16, 32, 64, 96, 128, 192, 256:
            convolve(tall_tiled, 16, channels, dtype)
        for channels in 32, 64, 128:
            convolve(tall_tiled, 20, channels, dtype)
        convolve(small, 64, 16, dtype)
    few_taps = ops.build_submanifold_kernel_relation(cells(200, 8), kernel_size=(1, 1, 3))
    for dtype in WIDE:
        for channels in 8, 16, 32, 64, 128:
            convolve(few_taps, channels, channels, dtype, backward=True)
    for precision in "high", "highest":
        torch.set_float32_matmul_precision(precision)
        convolve(few_taps, 64, 128, torch.float32, backward=True)
        for channels in 16, 32, 64, 96, 128, 256:
            convolve(tall_tiled, 16, channels, torch.float32)
    for dtype in HALVES + WIDE:
        for channels in 5, 16:
            convolve(small, channels, channels, dtype, backward=True, groups=channels)


def launch_norms():
    for dtype in HALVES + WIDE:
        for channels in 3, 32, 96, 300:
            feats = torch.randn(700, channels, dtype=dtype, requires_grad=True)
            vt.BatchNorm(channels, dtype=dtype).on_rows(feats).backward(torch.ones_like(feats))


def launch_searches():
    coords = cells(4000, 24)
    ops.build_kernel_relation(coords, kernel_size=2, stride=2).T.to_csr()
    ops.build_submanifold_kernel_relation(coords[:300], kernel_size=5)
    for source in coords, coords[:, 1:].float(), coords[:, 1:].double():
        ops.build_knn_relation(source[:2000], k=4)
    for dtype in WIDE:
        ops.farthest_points(coords[:, 1:].to(dtype), 8)


def launch_sparse_algebra():
    lengths = torch.randint(5, (301,))
    lengths[0], lengths[8] = 0, 3000
    indptr, entries = lengths.cumsum(0).int(), int(lengths.sum())
    indices = torch.randint(500, (entries,), dtype=torch.int32)
    for dtype in (*HALVES, *WIDE, torch.complex64, torch.complex128):
        matrix = vl.sparse.CSR(indptr, indices, torch.randn(entries, dtype=dtype), (300, 500))
        vl.sparse.matmul(matrix.T, torch.randn(300, dtype=dtype))
        for columns in 3, 4, 7, 8, 64:
            vl.sparse.matmul(matrix, torch.randn(500, columns, dtype=dtype))
    for dtype in WIDE:
        for shape in (9, 100), (1, 20_000):
            *diagonals, right = torch.randn(4, *shape, dtype=dtype)
            vl.sparse.tridiagonal_solve(*diagonals, right[..., None])


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_default_device(sys.argv[1] if len(sys.argv) > 1 else "cuda")
    launch_convolutions()
    launch_norms()
    launch_searches()
    launch_sparse_algebra()
