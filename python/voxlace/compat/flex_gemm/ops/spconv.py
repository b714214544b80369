"""FlexGEMM's submanifold convolution. Its tuning settings are stored and ignored."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from voxlace._kernel import make_request
from voxlace.compat._errors import UsageError
from voxlace.compat._indices import check_tensors
from voxlace.compat._missing import not_provided, stand_for_files
from voxlace.compat._multiset import Link
from voxlace.compat.flex_gemm._voxels import check_rows, indexed
from voxlace.torch._fusion import NO_LAYER
from voxlace.torch._unread import read


class Algorithm:
    EXPLICIT_GEMM = "explicit_gemm"
    IMPLICIT_GEMM = "implicit_gemm"
    IMPLICIT_GEMM_SPLITK = "implicit_gemm_splitk"
    MASKED_IMPLICIT_GEMM = "masked_implicit_gemm"
    MASKED_IMPLICIT_GEMM_SPLITK = "masked_implicit_gemm_splitk"


ALGORITHM = Algorithm.MASKED_IMPLICIT_GEMM_SPLITK
HASHMAP_RATIO = 2.0


def set_algorithm(algorithm: str) -> None:
    global ALGORITHM
    ALGORITHM = algorithm


def set_hashmap_ratio(ratio: float) -> None:
    global HASHMAP_RATIO
    HASHMAP_RATIO = ratio


@dataclass(frozen=True, eq=False)
class SubMConv3dNeighborCache:
    """A relation, with the rows, kernel size and dilation that it was made for."""

    link: Link
    made_for: tuple[int, tuple[int, ...], tuple[int, ...]]


def sparse_submanifold_conv3d(
    feats: Tensor,
    coords: Tensor,
    shape: Sequence[int],
    weight: Tensor,
    bias: Tensor | None = None,
    neighbor_cache: SubMConv3dNeighborCache | None = None,
    dilation: Sequence[int] = (1, 1, 1),
) -> tuple[Tensor, SubMConv3dNeighborCache]:
    """Convolves by a (C_out, k0, k1, k2, C_in) weight. The cache serves the same `coords`."""
    check_tensors(feats=feats, coords=coords, weight=weight, bias=bias)
    check_rows(feats, coords)
    size = tuple(weight.shape[1:-1])
    if len(size) != 3 or not all(taps % 2 for taps in size):
        raise UsageError(
            "[weight] needs shape (C_out, k0, k1, k2, C_in) with odd sizes, "
            f"but has {tuple(weight.shape)}"
        )
    wanted = len(feats), size, tuple(dilation)
    if neighbor_cache is None:
        request = make_request("submanifold", size, 1, 0, tuple(dilation), None)
        neighbor_cache = SubMConv3dNeighborCache(indexed(coords, shape).link(request), wanted)
    elif not isinstance(neighbor_cache, SubMConv3dNeighborCache):
        raise TypeError(
            f"[neighbor_cache] needs an earlier call's, but got {type(neighbor_cache).__name__}"
        )
    elif neighbor_cache.made_for != wanted:
        raise UsageError(
            f"[neighbor_cache] is for the rows, size and dilation {neighbor_cache.made_for}, "
            f"but this call has {wanted}"
        )
    return read(neighbor_cache.link.convolve(NO_LAYER, feats, weight, bias)), neighbor_cache


stand_for_files(__name__, "submanifold_conv3d")
__getattr__ = not_provided(__name__)
