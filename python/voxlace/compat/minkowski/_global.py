"""Between the rows of a tensor and its batch items, of which a pooled tensor has one row each."""

from typing import cast

import torch
from torch import Tensor

from voxlace import ops
from voxlace._types import BroadcastMode as Combination
from voxlace._types import PoolMode
from voxlace.compat._errors import UsageError
from voxlace.compat._rows import reduce
from voxlace.compat.minkowski._enums import BroadcastMode, PoolingMode
from voxlace.compat.minkowski._features import Features
from voxlace.compat.minkowski._key import CoordinateMapKey as Key
from voxlace.compat.minkowski._layer import MinkowskiModuleBase, Target
from voxlace.compat.minkowski._tensor import SparseTensor, tensor_on


class MinkowskiGlobalPooling(MinkowskiModuleBase):
    """A tensor at stride 0, whose rows are the manager's batch items in ascending order."""

    _usual_mode = PoolingMode.GLOBAL_AVG_POOLING_PYTORCH_INDEX
    _tensor_type = SparseTensor

    def __init__(self, mode: PoolingMode | None = None) -> None:
        super().__init__()
        self.pooling_mode = self._usual_mode if mode is None else PoolingMode(mode)
        if not self.pooling_mode.name.startswith("GLOBAL"):
            raise UsageError(f"[mode] must be a global one, not {self.pooling_mode.name}")

    def forward(self, input: Features, coordinates: Target = None) -> SparseTensor:
        origin = input._manager._registry.origin()
        target = coordinates._key if isinstance(coordinates, SparseTensor) else coordinates
        if isinstance(target, Key) and not target.is_key_set():
            target._fill(origin.key)
        elif target is not None and not (isinstance(target, Key) and target == origin.key):
            raise UsageError("[coordinates] of a global pooling can only be the manager's origin()")
        mode = cast(PoolMode, self.pooling_mode.name.split("_")[1].lower())
        pooled = ops.global_pool(input._by_item(), mode=mode, batch_size=origin.batch_size)
        present = pooled[origin.items] if origin.has_gaps else pooled
        return tensor_on(present, origin.key, input._manager)

    def extra_repr(self) -> str:
        return f"mode={self.pooling_mode.name}"


class MinkowskiGlobalAvgPooling(MinkowskiGlobalPooling):
    pass


class MinkowskiGlobalSumPooling(MinkowskiGlobalPooling):
    _usual_mode = PoolingMode.GLOBAL_SUM_POOLING_PYTORCH_INDEX


class MinkowskiGlobalMaxPooling(MinkowskiGlobalPooling):
    _usual_mode = PoolingMode.GLOBAL_MAX_POOLING_PYTORCH_INDEX


class MinkowskiBroadcastBase(MinkowskiModuleBase):
    """Combines each row of `input` with its batch item's row of `input_glob`."""

    def __init__(self, operation_type: BroadcastMode) -> None:
        super().__init__()
        self.operation_type = BroadcastMode(operation_type)

    def forward(self, input: Features, input_glob: SparseTensor) -> Features:
        adds = self.operation_type == BroadcastMode.ELEMENTWISE_ADDITON
        return _broadcast(input, input_glob._F, "add" if adds else "mul")


class MinkowskiBroadcastAddition(MinkowskiBroadcastBase):
    operation_type = BroadcastMode.ELEMENTWISE_ADDITON

    def __init__(self) -> None:
        super().__init__(self.operation_type)


class MinkowskiBroadcastMultiplication(MinkowskiBroadcastBase):
    operation_type = BroadcastMode.ELEMENTWISE_MULTIPLICATION

    def __init__(self) -> None:
        super().__init__(self.operation_type)


class MinkowskiBroadcast(MinkowskiModuleBase):
    """Gives each row of `input` its batch item's row of `input_glob`."""

    def forward(self, input: Features, input_glob: SparseTensor) -> Features:
        return _broadcast(input, input_glob._F, "copy")


class MinkowskiBroadcastConcatenation(MinkowskiBroadcast):
    def forward(self, input: Features, input_glob: SparseTensor) -> Features:
        return input._like(torch.cat([input._F, super().forward(input, input_glob)._F], dim=1))


def _broadcast(input: Features, values: Tensor, mode: Combination) -> Features:
    origin = input._manager._registry.origin()
    if len(values) != len(origin.items):
        listed = torch.as_tensor(origin.items).tolist()
        raise UsageError(
            f"[input_glob] needs a row for each of the batch items {listed}, but has {len(values)}"
        )
    if origin.has_gaps:
        items = torch.as_tensor(origin.items, device=values.device)
        values = reduce(values, items, origin.batch_size)
    return input._like(ops.broadcast(input._by_item(), values, mode=mode).feats)
