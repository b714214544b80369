"""The adapter of frameworks that spell arithmetic as NumPy does, and differentiate it."""

import math
from abc import abstractmethod
from collections.abc import Sequence

from voxlace import _core
from voxlace._adapters.base import Adapter
from voxlace._primitives import gather_rows, without_padding
from voxlace._primitives.arithmetic import wide_type
from voxlace._rowwise import Activation, Norm, check_activation, check_norm
from voxlace._sets import PlacedSet
from voxlace._types import Array, BinaryOp, dtype_name

_BINARY_OPS = {"sub": "subtract", "mul": "multiply"}


class FunctionalAdapter(Adapter):
    """Takes row-by-row steps in `namespace`. Half types go through float32, as in the kernels."""

    @abstractmethod
    def sigmoid(self, array: Array) -> Array: ...

    @abstractmethod
    def erf(self, array: Array) -> Array: ...

    def place_rows(self, array: Array, winners: Array, rows: int) -> Array:
        # Row 0 takes the entries that no row won.
        placed = self.full(array, (1 + rows, array.shape[1]), 0, array.dtype)
        return placed.at[winners + 1, self.namespace.arange(array.shape[1])].add(array)[1:]

    def cat_channels(self, parts: Sequence[Array]) -> Array:
        return self.namespace.concatenate(self._alike("cat", parts), axis=1)

    def cat_rows(self, parts: Sequence[Array]) -> Array:
        return self.namespace.concatenate(self._alike("cat_rows", parts), axis=0)

    def fill_missing(
        self, cells: PlacedSet, row_map: _core.RowMap, rows: Array, fill: float
    ) -> Array:
        found = gather_rows(row_map, self.full(rows, (row_map.source_rows, 1), 1, rows.dtype))
        fills = without_padding(cells, self.full(rows, (cells.rows, 1), fill, rows.dtype))
        return self.namespace.where(found == 0, fills, rows)

    def combine(self, op: BinaryOp, lhs: Array, rhs: Array) -> Array:
        function = getattr(self.namespace, _BINARY_OPS.get(op, op))
        return function(*self._alike(f"sparse_{op}", [lhs, rhs]))

    def activate(self, feats: Array, activation: Activation) -> Array:
        check_activation(activation)
        wide = self.astype(feats, wide_type(feats.dtype))
        return self.astype(self._activated(wide, activation), feats.dtype)

    def normalize(self, cells: PlacedSet, feats: Array, norm: Norm) -> Array:
        """`feats` has zeros in its padding rows."""
        check_norm(feats, norm)
        values = self.astype(feats, wide_type(feats.dtype))
        weight, bias, mean, var = (
            None
            if array is None
            else self.astype(self.beside(feats, array, norm.kind), values.dtype)[None]
            for array in norm[1:5]
        )
        if norm.kind == "batch_norm":
            ones = without_padding(cells, self.full(feats, (cells.rows, 1), 1, values.dtype))
            count = self.namespace.maximum(ones.sum(), 1)
            near = (values - values.sum(0, keepdims=True) / count) * ones
            # The first mean was rounded, so a second pass removes what it left.
            own = near - near.sum(0, keepdims=True) / count
            centred = own if mean is None else values - mean
            var = (own**2 * ones).sum(0, keepdims=True) / count if var is None else var
        else:
            centred = values
            if norm.kind == "layer_norm":
                near = values - values.mean(1, keepdims=True)
                centred = near - near.mean(1, keepdims=True)
            var = (centred**2).mean(1, keepdims=True)
        scale = 1 / self.namespace.sqrt(var + norm.eps)
        out = centred * (scale if weight is None else scale * weight)
        return self.astype(out if bias is None else out + bias, feats.dtype)

    def reshape(self, array: Array, shape: tuple[int, ...]) -> Array:
        return array.reshape(shape)

    def _activated(self, f: Array, activation: Activation) -> Array:
        xp = self.namespace
        match activation.kind:
            case "relu":
                return xp.where(f <= 0, 0, f)
            case "leaky_relu":
                return xp.where(f <= 0, activation.slope * f, f)
            case "sigmoid":
                return self.sigmoid(f)
            case "silu":
                return f * self.sigmoid(f)
            case "tanh":
                return xp.tanh(f)
            case "gelu":
                return f * (1 + self.erf(f * math.sqrt(0.5))) / 2
            case "gelu_tanh":
                return f * (1 + xp.tanh(math.sqrt(2 / math.pi) * (f + 0.044715 * f**3))) / 2
            case "gelu_fast":
                return f * self.sigmoid(1.702 * f)
            case "softplus":
                scaled = activation.beta * f
                smooth = xp.logaddexp(scaled, xp.zeros_like(f)) / activation.beta
                return xp.where(scaled > activation.threshold, f, smooth)
        return f

    def _alike(self, where: str, parts: Sequence[Array]) -> list[Array]:
        """As this framework's arrays. It would promote their types, which the kernels refuse."""
        arrays = [self.beside(parts[0], part, "feats") for part in parts]
        if len(types := {str(dtype_name(array.dtype)) for array in arrays}) > 1:
            raise TypeError(f"[{where}] the features need one type, but are {sorted(types)}")
        return arrays
