"""PyTorch tensors: their memory, their streams, autocast, and the way into autograd."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.utils import dlpack

from voxlace import _core
from voxlace._adapters import Adapter
from voxlace._gate import call, is_recording
from voxlace._primitives import gather_rows, without_padding
from voxlace._rowwise import Activation, Norm, check_activation, check_norm
from voxlace._sets import PlacedSet
from voxlace._types import Array, BinaryOp
from voxlace.torch import _binder, _cuda, _modes, _rowwise
from voxlace.torch._inference import is_host_inference, is_inference
from voxlace.torch._operands import as_dtype, as_tensor


@contextmanager
def _outside_modes() -> Iterator[None]:
    # Autograd could not save a tensor that was made in inference mode.
    with temporarily_clear_interpreter_stack(), torch.inference_mode(False), torch.no_grad():
        yield


class TorchAdapter(Adapter):
    exchange_table = getattr(Tensor, "__dlpack_c_exchange_api__", None)
    # A lazily negated tensor stores the values before negation, and a zero tensor has no memory.
    needs_export = (Tensor.is_neg, Tensor._is_zerotensor)
    uses_openmp = torch.backends.openmp.is_available()
    manages_cuda = True

    def export(self, array: Tensor) -> object:
        if _modes.is_batched(array):
            raise RuntimeError("torch.vmap maps over features and weights, but not over cells")
        with _modes.unwatched():
            values = _modes.wrappers_of(array)[-1].detach().resolve_neg().resolve_conj()
            if values._is_zerotensor():
                values = values.clone()
            return dlpack.to_dlpack(values)  # type: ignore[attr-defined]

    def blank(self, array: Tensor) -> Tensor:
        if not _modes.is_batched(array):
            return array
        with _modes.unwatched():
            return torch.empty((), dtype=array.dtype, device=array.device).expand(array.shape)

    def as_points(self, array: Tensor) -> Tensor:
        is_half = array.dtype in (torch.float16, torch.bfloat16)
        return array.float() if is_half and torch.is_autocast_enabled(array.device.type) else array

    def adopt(self, array: _core.Array) -> Tensor:
        return dlpack.from_dlpack(array.__dlpack__())

    def array_maker(self, dtype: str, gpu: int) -> Callable[..., Tensor]:
        # With no keywords to parse, `new_empty` takes a third of the time of `torch.empty`.
        device = "cpu" if gpu < 0 else f"cuda:{gpu}"
        with _modes.unwatched():
            return torch.empty(0, dtype=getattr(torch, dtype), device=device).new_empty

    def current_stream(self, gpu: int) -> int:
        return int(torch.cuda.current_stream(gpu).cuda_stream)

    allows_tf32 = staticmethod(_cuda.allows_tf32)
    order_streams = staticmethod(_cuda.order_streams)

    bind = staticmethod(_binder.bind)
    namespace = torch

    def is_traced(self, array: Tensor) -> bool:
        return torch.compiler.is_compiling() or _functorch.is_functorch_wrapped_tensor(array)

    def untraced(self) -> AbstractContextManager[object]:
        if torch.is_inference_mode_enabled() or _modes.is_transformed():
            return _outside_modes()
        return torch.no_grad() if torch.is_grad_enabled() else super().untraced()

    def runs_on_cpu(self, array: Tensor) -> bool:
        return array.is_cpu

    def takes_gradient(self, array: Tensor) -> bool:
        return array.requires_grad and torch.is_grad_enabled()

    def may_carry_derivative(self, array: Tensor) -> bool:
        return _modes.is_differentiated(array)

    def needs_only_values(self, lhs: Tensor, rhs: Array) -> bool:
        return is_inference(lhs, rhs) and lhs.dtype is rhs.dtype

    def copy(self, array: Tensor) -> Tensor:
        return array.clone()

    def version(self, array: Tensor) -> int:
        return int(array._version)

    def constant(self, array: Tensor) -> Tensor:
        return array.detach()

    def astype(self, array: Tensor, dtype: object) -> Tensor:
        return array.to(as_dtype(dtype))

    def as_bytes(self, mask: Tensor) -> Tensor:
        is_seen = torch.compiler.is_compiling() or _modes.is_watched()
        return mask.to(torch.uint8) if is_seen else mask.view(torch.uint8)

    def full(self, like: Tensor, shape: tuple[int, ...], value: float, dtype: object) -> Tensor:
        return torch.full(shape, value, dtype=as_dtype(dtype), device=like.device)

    def pick_rows(self, array: Tensor, winners: Tensor) -> Tensor:
        # The row that is added stands for -1.
        return torch.nn.functional.pad(array, (0, 0, 1, 0)).gather(0, winners.long() + 1)

    def place_rows(self, array: Tensor, winners: Tensor, rows: int) -> Tensor:
        # Row 0 takes the entries that no row won.
        return array.new_zeros(1 + rows, array.shape[1]).scatter(0, winners.long() + 1, array)[1:]

    def beside(self, array: Tensor, other: Array, name: str) -> Tensor:
        return as_tensor(other, name)

    def cat_channels(self, parts: Sequence[Array]) -> Array:
        if is_host_inference(*parts):
            return super().cat_channels(parts)
        return torch.cat([as_tensor(part, "feats") for part in parts], 1)

    def cat_rows(self, parts: Sequence[Array]) -> Array:
        if is_host_inference(*parts):
            return super().cat_rows(parts)
        return torch.cat([as_tensor(part, "feats") for part in parts])

    def fill_missing(
        self, cells: PlacedSet, row_map: _core.RowMap, rows: Tensor, fill: float
    ) -> Array:
        if is_recording():  # A model file has one node for a gather and its fill.
            return call(_core.fill_missing, cells.native, row_map, rows, fill)
        found = gather_rows(row_map, rows.new_ones(row_map.source_rows, 1)) > 0
        # A fill beyond the type's range rounds to infinity, where `full` would refuse it.
        fills = rows.new_full(found.shape, fill, dtype=torch.float64).to(rows.dtype)
        return rows.where(found, without_padding(cells, fills))

    def combine(self, op: BinaryOp, lhs: Tensor, rhs: Array) -> Array:
        if is_host_inference(lhs, rhs):
            return super().combine(op, lhs, rhs)
        return _rowwise.BINARY_OPS[op](lhs, as_tensor(rhs, "rhs"))

    def activate(self, feats: Tensor, activation: Activation) -> Array:
        if is_host_inference(feats):
            return super().activate(feats, activation)
        check_activation(activation)
        return _rowwise.activate(feats, activation)

    def normalize(self, cells: PlacedSet, feats: Tensor, norm: Norm) -> Array:
        if is_inference(feats, norm.weight, norm.bias, norm.mean, norm.var):
            return super().normalize(cells, feats, norm)
        check_norm(feats, norm)
        weight, bias, mean, var = (
            None if array is None else as_tensor(array, norm.kind) for array in tuple(norm)[1:5]
        )
        norm = Norm(norm.kind, weight, bias, mean, var, norm.eps)
        is_measured = norm.kind == "batch_norm" and mean is None and var is None
        if is_measured and is_recording() and not torch.is_grad_enabled():  # A model file's node.
            return call(_core.normalize, cells.native, feats, norm)
        return _rowwise.normalize(cells, feats, norm)

    def reshape(self, array: Tensor, shape: tuple[int, ...]) -> Tensor:
        return array.reshape(shape)

    def to_device(self, array: Tensor, device: Any) -> Tensor:
        return array.to(torch.device(device))

    def claim_for_writing(self, array: Tensor, operands: Sequence[Array]) -> bool:
        if (
            torch.compiler.is_compiling()
            or _modes.is_watched()
            or array.requires_grad
            or any(map(_modes.is_differentiated, operands))
        ):
            return False
        torch.autograd.graph.increment_version(array)
        return True

    def refuse_gradient(self, array: Tensor, message: str) -> None:
        if _modes.is_differentiated(array):
            raise RuntimeError(message)


ADAPTER = TorchAdapter()
