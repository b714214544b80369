"""What a traced builder found wrong: a bad row, or more rows than the capacity.

That is known only at run time, so each set and relation carries a record of the first fault in its
making: int32 words, laid out as `FaultRecord` in src/xla/faults.cpp. None stands for no fault.
"""

from functools import reduce

import numpy as np
from jax import numpy as jnp

from voxlace import _core
from voxlace._primitives import Spec
from voxlace._types import Array
from voxlace.jax._extend import Tracer
from voxlace.jax._ffi import Call, Operand, ints

LOG: Spec = ints(7)
"""A `FaultLog`: the lowest row with each kind of fault or -1, then the rows found less one."""
_ACTIVE_ROWS, _DUPLICATE = 0, 3
_ROWS, _EDGES, _NARROWING, _LATER_ITEM, _OUTSIDE_GRID = range(5)
_CELL_WORDS = 5

_EMPTY_LOG = np.full(LOG.shape, -1, np.int32)
CLEAN = np.zeros(28, np.int32)


def record(
    log: Array,
    where: str,
    item: str = "row",
    *,
    capacity: int = -1,
    coords: Array | None = None,
    counts_edges: bool = False,
) -> Array:
    """`where` made the log, of rows that it calls `item`. `coords` let it name a duplicate."""
    is_raised = (log[:-1] != -1).any()
    if capacity >= 0:
        is_raised |= log[-1] >= capacity
    cell = coords[log[_DUPLICATE]] if coords is not None and len(coords) else CLEAN[:0]
    return _joined(is_raised, log, where, item, capacity, _EDGES if counts_edges else _ROWS, cell)


def of_active_rows(count: Array | None, rows: int, where: str, item: str) -> Array | None:
    """For a call that has no log of its own."""
    if count is None:
        return None
    is_raised = (count[0] < 0) | (count[0] > rows)
    log = jnp.asarray(_EMPTY_LOG).at[_ACTIVE_ROWS].set(jnp.where(is_raised, rows, -1))
    return record(log, where, item)


def of_narrowing(is_raised: Array) -> Array:
    return _joined(is_raised, _EMPTY_LOG, "voxelize", "point", -1, _NARROWING, CLEAN[:0])


def of_later_items(cells: Array, items: int, where: str) -> Array:
    is_raised = (cells[:, 0] >= items).any()
    return _joined(is_raised, _EMPTY_LOG, where, "row", items, _LATER_ITEM, CLEAN[:0])


def of_outside_cells(is_raised: Array) -> Array:
    return _joined(is_raised, _EMPTY_LOG, "dense", "row", -1, _OUTSIDE_GRID, CLEAN[:0])


def _joined(
    is_raised: Array, log: Array, where: str, item: str, capacity: int, cause: int, cell: Array
) -> Array:
    names = np.frombuffer(where.encode().ljust(32, b"\0") + item.encode().ljust(16, b"\0"), "i4")
    sizes = np.array([capacity, cause, len(cell)], np.int32)
    parts = (
        is_raised[None].astype(jnp.int32),
        log,
        sizes,
        cell,
        CLEAN[len(cell) : _CELL_WORDS],
        names,
    )
    return jnp.concatenate(parts, dtype=jnp.int32)


def first(*records: Array | None) -> Array | None:
    distinct = list({id(each): each for each in records if each is not None}.values())
    return reduce(lambda a, b: jnp.where(a[0] != 0, a, b), distinct) if distinct else None


def is_raised(faults: Array | None) -> Array:
    return jnp.asarray(False) if faults is None else faults[..., 0] != 0


def check(faults: Array | None) -> None:
    """Raises the fault: at once if it is known, and else when the compiled function gets here."""
    if isinstance(faults, Tracer):
        Call("check_faults", Operand(faults)).run(has_effect=True)
    elif faults is not None:
        for each in np.reshape(np.asarray(faults), (-1, len(CLEAN))):
            _core.check_fault_record(each)


def spoil(values: Array, faults: Array | None) -> Array:
    """NaN after a fault, in the derivatives too, so that a cut result never passes for whole."""
    if faults is None:
        return values
    return values * jnp.where(is_raised(faults), jnp.nan, 1).astype(values.dtype)
