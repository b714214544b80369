"""The primitives. A rule takes a primitive's arguments, with `natives` for their topology."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from voxlace._primitives import Primitive
from voxlace.torch._export import arrays, sets
from voxlace.torch._export.graph import Dim, Value, layer, node, refuse
from voxlace.torch._export.kinds import as_array, on_cells, required_weight, weight
from voxlace.torch._export.natives import NativeMap, NativeRelation
from voxlace.torch._export.rules.layers import linear
from voxlace.torch._export.rules.table import as_dim
from voxlace.torch._export.sets import value_of


def _taps(given: Value) -> Tensor:
    """A convolution's weight as (K, C_in, C_out)."""
    return required_weight(given, lambda x: x.flatten(1, -2).permute(1, 2, 0) if x.dim() > 3 else x)


def _over(
    op: str, relation: NativeRelation, x: Value, channels: Dim, *others: Value, **attributes: Any
) -> Value:
    source, target = relation.input.value, relation.output.value
    kernel, inputs = sets.kernel_of(relation.request, len(source.stride)), [on_cells(x, source)]
    if not relation.real.fine_to_coarse:
        op += "_transpose"
    elif "conv" in op and source is target and _is_submanifold(kernel):
        op = op.replace("conv", "subm_conv")
        kernel = {key: kernel[key] for key in ("kernel_size", "dilation")}
    if "subm" not in op:
        inputs.append(target)
    return layer(op, [*inputs, *map(as_array, others)], target, channels, **kernel, **attributes)


def _is_submanifold(kernel: dict[str, Any]) -> bool:
    is_odd = all(size % 2 for size in kernel.get("kernel_size", [0]))
    return is_odd and set(kernel["stride"]) == {1} and not any(kernel["padding"])


def _convolve(relation: NativeRelation, x: Value, given: Value, bias: Any, groups: int) -> Value:
    taps = _taps(given)
    if groups == 1 and relation.request[:2] == ("submanifold", (1, 1, 0, 1, None)):
        return linear(x, taps[0], weight(bias))
    options = {"weight": taps, "bias": weight(bias), "groups": None if groups == 1 else groups}
    return _over("conv", relation, x, taps.shape[2], **options)


def _normalized(relation: NativeRelation, x: Value, given: Value, bias: Any, eps: float) -> Value:
    taps = _taps(given)
    options = {"weight": taps, "bias": weight(bias), "eps": eps}
    return _over("normalized_conv", relation, x, taps.shape[2], **options)


def _broadcast(cells: Any, values: Value) -> Value:
    target = value_of(cells)
    return layer("broadcast", [target, as_array(values)], target, values.shape[1])


def _over_set(
    primitive: Primitive, cells: Value, given: list[Value], result: Tensor, **options: Any
) -> Value:
    inputs, items = [on_cells(given[0], cells), *map(as_array, given[1:])], None
    if "batch_size" in options:
        items = options["batch_size"] = as_dim(options["batch_size"])
    if isinstance(items, Value):  # Without either, the node counts the set's own items.
        inputs += [] if items.items_of is cells else [items]
        del options["batch_size"]
    if primitive.is_per_item:
        return _off_cells(primitive.name, inputs, items, result, **options)
    return layer(primitive.name, inputs, cells, result.shape[1], **options)


def _over_map(op: str, row_map: NativeMap, x: Value, result: Tensor, **options: Any) -> Value:
    is_gather = op == "gather_rows"
    if is_gather and row_map.gather is not None:
        return row_map.gather(x, 0)
    if op == "reduce_rows" and row_map.reduce is not None:
        return row_map.reduce(x, options["reduction"])
    if row_map.rows_read.kind == "points":
        refuse("the transpose of an interpolation")
    inputs = [as_array(x), row_map.rows_read, arrays.as_value(row_map.source_size)]
    inputs += [] if row_map.weights is None else [row_map.weights]
    rows = {"gather_rows": row_map.rows_read.shape[0], "reduce_rows": row_map.source_size}.get(op)
    return _off_cells(op, inputs, rows, result, **options)


def _off_cells(op: str, inputs: list[Value], rows: Any, result: Tensor, **options: Any) -> Value:
    value = node(op, inputs, result.dtype, [rows, result.shape[1]], "array", **options)
    value.follows_features = True
    return value


# The nodes of these have weights, or another name.
_OWN_RULES: dict[str, Callable[..., Value]] = {
    "convolve": _convolve,
    "normalized_convolve": _normalized,
    "broadcast": _broadcast,
}


def of_primitive(primitive: Primitive, result: Tensor, topology: Any, rest: Sequence[Any]) -> Value:
    """For most, the table of primitives says all that there is to the node."""
    op, count = primitive.name, len(primitive.operands)
    if op in _OWN_RULES:
        return _OWN_RULES[op](topology, *rest)
    if not primitive.is_node:
        refuse(op)
    given = [x for x in rest[:count] if x is not None]
    options = dict(zip(primitive.options, rest[count:], strict=True))
    if isinstance(topology, NativeRelation):
        return _over(op, topology, given[0], result.shape[1], *given[1:], **options)
    if isinstance(topology, NativeMap):
        return _over_map(op, topology, given[0], result, **options)
    return _over_set(primitive, value_of(topology), given, result, **options)
