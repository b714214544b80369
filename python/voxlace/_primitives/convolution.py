"""Convolution over a kernel relation. Weights are (K, C_in, C_out) or (C_out, *size, C_in)."""

import math

from voxlace import _core
from voxlace._adapters import adapter_of
from voxlace._primitives.arithmetic import MAX_CHANNELS, astype, wide_type
from voxlace._primitives.base import Flags, PerOperand, Primitive, Relation, Spec, total
from voxlace._primitives.rows import without_padding
from voxlace._types import Array, dtype_name


class _Layer(Primitive):
    def result(self, relation: Relation, feats: Array, weight: Array, *_: object) -> Spec:
        return Spec((relation.n_out, weight.shape[2 if len(weight.shape) == 3 else 0]), feats.dtype)


class Convolve(_Layer):
    linear = ("feats", "weight", "bias")
    reads = ("feats", "weight")

    def jvp(
        self,
        tangents: PerOperand,
        _: None,
        relation: Relation,
        feats: Array,
        weight: Array,
        bias: Spec | None,
        groups: int,
    ) -> Array:
        of_feats, of_weight, of_bias = tangents
        return total(
            [
                None if of_feats is None else self(relation, of_feats, weight, None, groups),
                None if of_weight is None else self(relation, feats, of_weight, None, groups),
                None if of_bias is None else _in_each_row(relation, of_bias, feats.dtype),
            ]
        )

    def vjp(
        self,
        needs: Flags,
        grad: Array,
        _: None,
        relation: Relation,
        feats: Array,
        weight: Array,
        bias: Spec,
        groups: int,
    ) -> PerOperand:
        feats_grad = weight_grad = None
        if needs[0]:
            feats_grad = self(
                relation.T, grad, transposed_taps(by_tap(weight), groups), None, groups
            )
        if needs[1]:
            taps = convolve_weight_grad(relation, feats, grad, dtype_name(weight.dtype), groups)
            weight_grad = _laid_out_like(weight, taps)
        return feats_grad, weight_grad, _bias_grad(relation, grad, bias) if needs[2] else None

    def compute_vjp(
        self,
        needs: Flags,
        grad: Array,
        _: None,
        relation: Relation,
        feats: Array,
        weight: Array,
        bias: Spec,
        groups: int,
    ) -> PerOperand | None:
        if not (needs[0] and needs[1] and groups == 1 and weight.ndim == 3):
            return None
        feats_grad, weight_grad = _core.convolve_grads(relation._in_use(), feats, weight, grad)
        return feats_grad, weight_grad, _bias_grad(relation, grad, bias) if needs[2] else None

    def batch(
        self,
        size: int,
        batched: Flags,
        relation: Relation,
        feats: Array,
        weight: Array,
        bias: Array | None,
        groups: int,
    ) -> Array | None:
        """Several (K, C_in, C_out) weights on the same features are more output channels."""
        if batched[0] or not batched[1] or groups != 1 or len(weight.shape) != 4:
            return None
        _, taps, inputs, outputs = weight.shape
        if not 0 < size * outputs <= MAX_CHANNELS:
            return None
        xp = adapter_of(feats).namespace
        joined = xp.moveaxis(weight, 0, 2).reshape(taps, inputs, size * outputs)
        bias = None if bias is None else xp.broadcast_to(bias, (size, outputs)).reshape(-1)
        out = self(relation, feats, joined, bias, 1)
        return out.reshape(out.shape[0], size, outputs).swapaxes(0, 1)


class ConvolveWeightGrad(Primitive):
    linear = reads = ("feats", "grad")

    def result(
        self, relation: Relation, feats: Array, grad: Array, dtype: str | None, groups: int
    ) -> Spec:
        shape = relation.n_kernels, feats.shape[1] // groups, grad.shape[1]
        return Spec(shape, dtype or feats.dtype)

    def vjp(
        self,
        needs: Flags,
        weight: Array,
        _: None,
        relation: Relation,
        feats: Array,
        grad: Array,
        dtype: str | None,
        groups: int,
    ) -> PerOperand:
        flipped = transposed_taps(weight, groups)
        return (
            convolve(relation.T, grad, flipped, None, groups) if needs[0] else None,
            convolve(relation, feats, weight, None, groups) if needs[1] else None,
        )


class NormalizedConvolve(_Layer):
    """Its rules work in a wide type: dividing by a small norm can leave the range of a half one."""

    reads = ("feats", "weight")

    def jvp(
        self,
        tangents: PerOperand,
        _: None,
        relation: Relation,
        feats: Array,
        weight: Array,
        bias: Spec | None,
        eps: float,
    ) -> Array:
        of_feats, of_weight, of_bias = tangents
        inputs, taps, ones, squares = self._terms(relation, feats, weight, eps)
        sums = []
        if of_feats is not None:
            sums.append(convolve(relation, astype(of_feats, taps.dtype), taps, None, 1))
        if of_weight is not None:
            of_taps = astype(by_tap(of_weight), taps.dtype)
            growth = convolve(relation, ones, (taps * of_taps).sum(1)[:, None], None, 1)
            sums.append(convolve(relation, inputs, of_taps, None, 1))
            sums.append(growth * -(convolve(relation, inputs, taps, None, 1) / squares))
        scaled = astype(total(sums) * squares**-0.5, feats.dtype) if sums else None
        shift = None if of_bias is None else _in_each_row(relation, of_bias, feats.dtype)
        return total([scaled, shift])

    def vjp(
        self,
        needs: Flags,
        grad: Array,
        _: None,
        relation: Relation,
        feats: Array,
        weight: Array,
        bias: Spec,
        eps: float,
    ) -> PerOperand:
        inputs, taps, ones, squares = self._terms(relation, feats, weight, eps)
        scaled = astype(grad, taps.dtype) * squares**-0.5
        feats_grad = weight_grad = None
        if needs[0]:
            spread = convolve(relation.T, scaled, taps.swapaxes(1, 2), None, 1)
            feats_grad = astype(spread, feats.dtype)
        if needs[1]:
            through_norm = scaled * convolve(relation, inputs, taps, None, 1) / squares
            direct = convolve_weight_grad(relation, inputs, scaled, None, 1)
            growth = convolve_weight_grad(relation, ones, through_norm, None, 1)
            weight_grad = astype(_laid_out_like(weight, direct - taps * growth), weight.dtype)
        return feats_grad, weight_grad, _bias_grad(relation, grad, bias) if needs[2] else None

    def _terms(
        self, relation: Relation, feats: Array, weight: Array, eps: float
    ) -> tuple[Array, Array, Array, Array]:
        """The features, the taps, a column of ones, and each output's squared norm."""
        wide = wide_type(feats.dtype)
        taps = astype(by_tap(weight), wide)
        ones = adapter_of(feats).full(feats, (relation.n_in, 1), 1, wide)
        squares = convolve(relation, ones, (taps * taps).sum(1)[:, None], None, 1) + eps
        return astype(feats, wide), taps, ones, squares


convolve = Convolve("convolve")
convolve_weight_grad = ConvolveWeightGrad("convolve_weight_grad")
normalized_convolve = NormalizedConvolve("normalized_convolve")


def by_tap(weight: Array) -> Array:
    """A weight of either layout as (K, C_in, C_out)."""
    if len(weight.shape) == 3:
        return weight
    outputs, *size, inputs = weight.shape
    return weight.reshape(outputs, math.prod(size), inputs).swapaxes(0, 1).swapaxes(1, 2)


def _laid_out_like(weight: Array, taps: Array) -> Array:
    """The reverse of `by_tap`."""
    if len(weight.shape) == 3:
        return taps
    return taps.swapaxes(1, 2).swapaxes(0, 1).reshape(weight.shape)


def transposed_taps(taps: Array, groups: int) -> Array:
    """The weight of the transposed convolution: each group's block with its axes swapped."""
    if groups == 1:
        return taps.swapaxes(1, 2)
    count, inputs, outputs = taps.shape
    blocks = taps.reshape(count, inputs, groups, outputs // groups)
    return blocks.swapaxes(1, 3).reshape(count, outputs // groups, groups * inputs)


def _bias_grad(relation: Relation, grad: Array, bias: Spec) -> Array:
    return adapter_of(grad).sum_rows(without_padding(relation._output, grad), bias.dtype)


def _in_each_row(relation: Relation, bias: Array, dtype: object) -> Array:
    rows = adapter_of(bias).namespace.broadcast_to(bias, (relation.n_out, bias.shape[0]))
    return without_padding(relation._output, astype(rows, dtype))
