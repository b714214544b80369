"""What stands in for `_core`'s functions when coordinates are traced. Each has the same arguments.

A new set is padded to its `capacity`, by default the most rows that it can have.
"""

from voxlace.jax._binder import bind
from voxlace.jax._stand_ins import checks, points, relations, rows, sets  # noqa: F401
from voxlace.jax._stand_ins.registry import call

__all__ = ["bind", "call"]
