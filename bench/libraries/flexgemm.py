"""FlexGEMM's four implicit algorithms. Its explicit one, a dense im2col, is left out."""

import functools
import importlib
from typing import Any

import torch
from torch import Tensor

from bench.libraries.base import Convolution, Library, Sites, Strided, allows_tf32
from bench.libraries.peer import Peer

ops = importlib.import_module("flex_gemm.ops.spconv")
kernels = importlib.import_module("flex_gemm.kernels")
Cache = importlib.import_module("flex_gemm.ops.spconv.sparse_conv3d").SparseConv3dNeighborCache

ALGORITHMS = (
    "implicit_gemm",
    "implicit_gemm_splitk",
    "masked_implicit_gemm",
    "masked_implicit_gemm_splitk",
)
# Rows, columns, depth, stages and warps of narrow tiles that it tries on most GPUs, but not on
# those that have a list of their own.
NARROW_TILES = ((128, 64, 32, 4, 4), (128, 32, 32, 4, 4), (64, 32, 32, 5, 2))
# Those of the deep ones that it keeps for the H100 by name, though an H200 needs them as much.
WIDE_TILES = (
    *(
        (rows, columns, depth, 5, rows * columns // 4096)
        for rows, columns in ((256, 128), (128, 256), (256, 64), (64, 256), (128, 128))
        for depth in (32, 64)
    ),
    (128, 128, 128, 5, 8),
)
ONES, TWOS, ZEROS = (1, 1, 1), (2, 2, 2), (0, 0, 0)


def shape_of(sites: Sites) -> tuple[int, ...]:
    return (sites.batch_size, 0, *sites.extent)


@functools.cache
def zero_bias(channels: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.zeros(channels, dtype=dtype, device=device)


def bias_for(weight: Tensor, training: bool) -> Tensor | None:
    """Its backward pass fails without a bias."""
    return zero_bias(len(weight), weight.dtype, weight.device) if training else None


class FlexGemm(Peer):
    name = "flexgemm"
    version = ""
    outputs_first = True

    def __init__(self, algorithm: str) -> None:
        self.variant = algorithm
        self.table_alone = not algorithm.startswith("masked")

    def neighbours(self, sites: Sites, size: int, training: bool) -> Any:
        ops.set_algorithm(self.variant)
        build = ops.SubMConv3dFunction._compute_neighbor_cache
        return build(sites.coords, shape_of(sites), (size,) * 3, ONES, training)

    def over(self, cache: Any, training: bool) -> Convolution:
        def convolve(feats: Tensor, weight: Tensor) -> Any:
            ops.set_algorithm(self.variant)
            bias = bias_for(weight, training)
            return ops.sparse_submanifold_conv3d(feats, None, None, weight, bias, cache)[0]

        return convolve

    def submanifold(self, sites: Sites, size: int, training: bool) -> Convolution:
        return self.over(self.neighbours(sites, size, training), training)

    def ready_submanifold(self, sites: Sites) -> Convolution:
        cache = self.neighbours(sites, 3, training=False)
        if not self.table_alone:
            cache.compute_kernel_idx(128)
        return self.over(cache, training=False)

    def sorted_rows(self, table: Tensor, training: bool) -> dict[str, Tensor]:
        """What the masked algorithms keep beside a neighbour table."""
        if self.table_alone:
            return {}
        sort = "neighbor_map_post_process_for_masked_implicit_gemm_1" + "_no_bwd" * (not training)
        names = ("gray_code", "sorted_idx", "valid_signal_i", "valid_signal_o", "valid_signal_seg")
        return dict(zip(names, getattr(kernels.cuda, sort)(table), strict=False))

    def strided(self, sites: Sites, training: bool) -> Strided:
        # It has no transposed layer, so the way up is its strided layer with the tables swapped.
        find_parents = ops.SparseConv3dFunction._get_output_coords
        coarse = find_parents(sites.coords, shape_of(sites), TWOS, TWOS, ZEROS, ONES)
        geometry = (sites.batch_size, *sites.extent, *TWOS, *TWOS, *ZEROS, *ONES)
        tables = kernels.cuda.hashmap_build_sparse_conv_neighbour_map(
            sites.coords, coarse, ops.HASHMAP_RATIO, True, *geometry
        )
        down, up = ({"neighbor_map": t, **self.sorted_rows(t, training)} for t in tables)

        def over(
            forward: dict[str, Tensor], backward: dict[str, Tensor], out: Tensor
        ) -> Convolution:
            cache = Cache(**forward, **{f"{name}_bwd": array for name, array in backward.items()})

            def convolve(feats: Tensor, weight: Tensor) -> Any:
                ops.set_algorithm(self.variant)
                bias = bias_for(weight, training)
                return ops.sparse_conv3d(feats, None, None, weight, bias, cache, out)[0]

            return convolve

        return Strided(sites.halved(coarse), over(down, up, coarse), over(up, down, sites.coords))


def variants() -> list[Library]:
    config = kernels.triton.spconv.config
    config.allow_tf32 = allows_tf32()
    for rows, columns, depth, stages, warps in NARROW_TILES + WIDE_TILES:
        blocks = {"B1": rows, "B2": columns, "BK": depth}
        tile = importlib.import_module("triton").Config(blocks, num_stages=stages, num_warps=warps)
        if tile not in config.autotune_config:
            config.autotune_config.append(tile)
    return [FlexGemm(algorithm) for algorithm in ALGORITHMS]
