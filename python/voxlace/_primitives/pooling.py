"""Pooling over a kernel relation."""

from voxlace._adapters import adapter_of
from voxlace._primitives.arithmetic import (
    Channelwise,
    Selecting,
    averaged,
    rows_like,
    with_winners,
)
from voxlace._primitives.base import Flags, PerOperand, Relation, Spec
from voxlace._types import Array, PoolMode


class Pool(Channelwise):
    """With `tent`, the taps have the weights of linear up-sampling."""

    linear = ("feats",)

    def result(self, relation: Relation, feats: Array, mode: PoolMode, tent: bool) -> Spec:
        return rows_like(relation.n_out, feats)

    def expand(self, relation: Relation, feats: Array, mode: PoolMode, tent: bool) -> Array | None:
        return max_pool_with_winners(relation, feats)[0] if mode == "max" else None

    def vjp(
        self,
        _: Flags,
        grad: Array,
        __: None,
        relation: Relation,
        feats: Spec,
        mode: PoolMode,
        tent: bool,
    ) -> PerOperand:
        if mode == "avg":
            grad = averaged(grad, relation.n_in, lambda ones: self(relation, ones, "sum", tent))
        return (self(relation.T, grad, "sum", tent),)


class MaxPoolWithWinners(Selecting):
    def result(self, relation: Relation, feats: Array) -> tuple[Spec, Spec]:
        return with_winners(rows_like(relation.n_out, feats))

    def vjp(
        self,
        _: Flags,
        grad: Array,
        result: tuple[Array, Array],
        relation: Relation,
        feats: Spec,
    ) -> PerOperand:
        return (to_winners(relation, grad, result[1]),)


class ToWinners(Channelwise):
    """Adds each entry of `grad` to the row that won it, in a fixed order."""

    linear = ("grad",)
    reads = ("winners",)

    def result(self, relation: Relation, grad: Array, winners: Array) -> Spec:
        return rows_like(relation.n_in, grad)

    def vjp(
        self, _: Flags, feats: Array, __: None, relation: Relation, grad: Spec, winners: Array
    ) -> PerOperand:
        return adapter_of(feats).pick_rows(feats, winners), None


pool = Pool("pool")
max_pool_with_winners = MaxPoolWithWinners("max_pool_with_winners")
to_winners = ToWinners("to_winners")
