"""The one convolution layer behind all of spconv's."""

import math
import os
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor, nn

from voxlace.compat._errors import UsageError
from voxlace.compat._multiset import Link
from voxlace.compat.cumm.tensorview import Activation
from voxlace.compat.spconv import constants
from voxlace.compat.spconv._layer import VOXEL_COUNT, WindowLayer
from voxlace.compat.spconv._window import PerAxis, expand_nd
from voxlace.compat.spconv.core import ConvAlgo
from voxlace.compat.spconv.pytorch.core import SparseConvTensor
from voxlace.torch import _fusion
from voxlace.torch._modules.base import draw_uniform, is_only_forward, parameters_of
from voxlace.torch._unread import read

# The axis that holds the output channels (K) in a saved weight; R and S stand for the taps.
_OUTPUT_AXIS = {"RSCK": -1, "RSKC": -2, "KRSC": 0}


class SparseConvolution(WindowLayer, _fusion.Weighted):
    """`weight` is (C_out, *kernel_size, C_in).

    With `conv1x1`, one tap that keeps the rows, spconv reads the same memory as (C_in, C_out).
    """

    _is_convolution = True

    # Pickles of early versions of spconv lack these.
    act_type = Activation.None_
    act_alpha = 0.0

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis = 3,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: PerAxis = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: Hashable = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        act_type: Activation = Activation.None_,
        act_alpha: float = 0,
        act_beta: float = 0,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(ndim, kernel_size, stride, padding, dilation, subm, indice_key, algo, name)
        self.conv1x1 = set(self.kernel_size) == {1} and (subm or set(self.stride) == {1})
        if groups != 1:
            raise UsageError(f"[groups] must be 1, as in spconv, but is {groups}")
        if self.conv1x1 and not subm and any(self.padding):
            raise UsageError(f"[padding] must be 0 for one tap of stride 1, but is {self.padding}")
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.groups = groups
        self.output_padding = expand_nd(ndim, output_padding)
        self.transposed = transposed
        self.inverse = inverse
        self.fp32_accum = fp32_accum
        self.record_voxel_count = record_voxel_count
        self.act_type, self.act_alpha, self.act_beta = act_type, act_alpha, act_beta
        if record_voxel_count and not subm and not inverse:
            self._start_counting_voxels(device)

        self.weight_shape = [out_channels, *self.kernel_size, in_channels]
        self.weight = nn.Parameter(torch.empty(self.weight_shape, device=device, dtype=dtype))
        self.bias: nn.Parameter | None
        self.register_parameter(
            "bias", nn.Parameter(self.weight.new_empty(out_channels)) if bias else None
        )
        self.reset_parameters()
        self._register_load_state_dict_pre_hook(self._load_weight_different_layout)  # type: ignore[no-untyped-call]

    def reset_parameters(self) -> None:
        draw_uniform(self, math.prod(self.kernel_size) * self.in_channels)

    def forward(
        self, input: SparseConvTensor, add_input: SparseConvTensor | None = None
    ) -> SparseConvTensor:
        out, link = self._start(input)
        feats = read(link.convolve(self, input._features, *parameters_of(self)))
        return self._finish(out, feats, add_input)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}, "
            f"bias={self.bias is not None}"
        )

    def _with_norm(self, input: SparseConvTensor, norm: nn.Module, relu: bool) -> Any:
        """With these after it, in one call; or None."""
        if type(self).forward is not _FORWARD or self.act_type.value or not is_only_forward(self):
            return None
        out, link = self._start(input)
        if link.has_copies:
            return None
        relation, given = link.relation, (input._features, *parameters_of(self))
        rows = (
            _fusion.train_block(self, (relation, *given), 1, norm, relu)
            if norm.training
            else _fusion.run_block(self, relation._in_use(), *given, norm, relu)
        )
        if rows is None:
            return None
        out._features = read(rows)
        return out

    def _start(self, input: SparseConvTensor) -> tuple[SparseConvTensor, Link]:
        """The result but for its features, and the relation."""
        self._check_input(input)
        feats = input._features
        if feats.shape[1] != self.in_channels:
            raise UsageError(
                f"[{type(self).__name__}] channel size mismatch: takes {self.in_channels}, "
                f"but features have shape {tuple(feats.shape)}"
            )
        out = input.replace_feature(feats)
        if self.conv1x1:
            link = input._coordinates.multiset().one_tap(feats)
            out._coordinates = input._coordinates.kept()
            return out, link
        return out, self._link_back(input, out) if self.inverse else self._link(input, out)

    def _as_taps(self, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
        if self.conv1x1:
            return weight.reshape(1, self.in_channels, self.out_channels), bias
        return weight if self.ndim > 1 else weight.unsqueeze(2), bias

    def _finish(
        self, out: SparseConvTensor, feats: Tensor, added: SparseConvTensor | None
    ) -> SparseConvTensor:
        if added is not None:
            feats = feats + added._features
        out._features = self._activate(feats) if self.act_type.value else feats
        return out

    def _activate(self, feats: Tensor) -> Tensor:
        if self.act_type == Activation.LeakyReLU:
            return nn.functional.leaky_relu(feats, self.act_alpha)
        return feats.relu() if self.act_type == Activation.ReLU else feats.sigmoid()

    def _load_weight_different_layout(
        self, state_dict: dict[str, Tensor], prefix: str, *_: object
    ) -> None:
        """A hook for `load_state_dict`, under the name that pickled layers hold."""
        if (greatest := self.get_max_num_voxels()) is not None:
            state_dict.setdefault(prefix + VOXEL_COUNT, torch.zeros_like(greatest))
        layout = os.environ.get("SPCONV_SAVED_WEIGHT_LAYOUT") or constants.SAVED_WEIGHT_LAYOUT
        if not layout or (saved := state_dict.get(prefix + "weight")) is None:
            return
        if layout not in _OUTPUT_AXIS:
            raise UsageError(
                f"[SPCONV_SAVED_WEIGHT_LAYOUT] needs one of {list(_OUTPUT_AXIS)}, but is {layout!r}"
            )
        weight = saved.movedim(_OUTPUT_AXIS[layout], 0)
        # Every version reads a one-tap weight's memory the same way, whatever its shape.
        state_dict[prefix + "weight"] = saved.reshape(weight.shape) if self.conv1x1 else weight


_FORWARD = SparseConvolution.forward
