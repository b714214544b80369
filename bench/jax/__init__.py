"""voxlace under `jax.jit`, beside its own PyTorch modules and JAX's sparse operations."""
