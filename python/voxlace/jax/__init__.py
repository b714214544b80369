"""voxlace in JAX. The operators are those of `voxlace.ops` and `voxlace.sparse`.

Importing this makes tensors, relations and matrices pytrees. So does giving voxlace a JAX array.
"""

from voxlace.jax import _pytrees  # noqa: F401
from voxlace.jax._padding import has_fault, pad
from voxlace.jax._sparse import from_bcoo, from_bcsr, to_bcoo, to_bcsr
from voxlace.jax._transpose import custom_transpose

__all__ = ["custom_transpose", "from_bcoo", "from_bcsr", "has_fault", "pad", "to_bcoo", "to_bcsr"]
