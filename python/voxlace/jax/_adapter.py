"""JAX arrays and tracers."""

from typing import Any

import jax
import numpy as np
from jax import numpy as jnp

from voxlace import _core
from voxlace._functional import FunctionalAdapter
from voxlace._types import Array
from voxlace.jax import _binder, _faults
from voxlace.jax._extend import Tracer, outside_any_trace
from voxlace.jax._ffi import as_array
from voxlace.jax._precision import are_too_far
from voxlace.jax._sets import is_on_host


class JaxAdapter(FunctionalAdapter):
    """Features always go through XLA. Topology that is not traced is built by way of DLPack."""

    def export(self, array: Array) -> object:
        if isinstance(array, Tracer):
            raise TypeError("[voxlace] JAX cannot trace this call; make it outside jit and grad")
        return array.block_until_ready().__dlpack__()

    def adopt(self, array: _core.Array) -> Array:
        with outside_any_trace():
            return jnp.from_dlpack(array)

    bind = staticmethod(_binder.bind)
    namespace = jnp
    sigmoid: Any = staticmethod(jax.nn.sigmoid)
    erf: Any = staticmethod(jax.lax.erf)
    untraced = staticmethod(outside_any_trace)
    constant: Any = staticmethod(jax.lax.stop_gradient)

    def is_traced(self, array: Array) -> bool:
        return isinstance(array, Tracer)

    # A jitted function is traced before it is differentiated, and XLA drops what is not read.
    takes_gradient = is_traced

    def runs_on_cpu(self, array: Array) -> bool:
        return jax.default_backend() == "cpu" if self.is_traced(array) else is_on_host(array)

    def check_precision(self, points: Array, active_rows: Array | None, voxel_size: Any) -> None:
        if are_too_far(np, np.asarray(points), active_rows, voxel_size):
            with outside_any_trace():
                _faults.check(_faults.of_narrowing(jnp.asarray(True)))

    def beside(self, array: Array, other: Array, name: str) -> Array:
        return as_array(other, name)

    def to_device(self, array: Array, device: Any) -> Array:
        """`device` is JAX's own, or a name such as "cpu" or "cuda:1"."""
        if isinstance(device, str):
            platform, _, index = device.partition(":")
            device = jax.devices(platform)[int(index or 0)]
        return array if array.device == device else jax.device_put(array, device)

    def refuse_gradient(self, array: Array, message: str) -> None:
        if not isinstance(array, Tracer):
            return

        def refuse(*_: Any) -> Any:
            raise RuntimeError(message.replace("detach them", "use jax.lax.stop_gradient"))

        # A jitted function is traced before it is differentiated, so the refusal is left in it.
        identity = jax.custom_jvp(lambda values: values)
        identity.defjvp(refuse)
        identity(array)


ADAPTER = JaxAdapter()
