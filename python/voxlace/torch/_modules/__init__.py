"""The `torch.nn` modules that `voxlace.torch` offers."""
