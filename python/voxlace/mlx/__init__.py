"""voxlace on MLX arrays, computed on the host.

There is nothing to call here: `voxlace.ops` and `voxlace.sparse` take MLX arrays as they are, and
`mx.grad`, `mx.vjp` and `mx.jvp` pass through them. `mx.compile` and `mx.vmap` do not.
"""
