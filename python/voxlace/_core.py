"""Stands where the compiled module belongs. Once that is built, Python imports it instead."""

raise ImportError("voxlace's compiled module is not built for this Python; run `make build`")
