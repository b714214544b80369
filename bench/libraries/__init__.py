"""One adapter for each library. A peer is imported if it is installed."""

import importlib

from bench.libraries.base import Library

PEERS = {
    "cpu": ("pytorch", "spconv", "scipy", "lapack"),
    "cuda": ("pytorch", "flexgemm", "spconv", "spconv_triton", "torchsparse", "scipy", "cusparse"),
}


def load(selection: str) -> list[Library]:
    """Every variant of `name`, or the one of `name:variant`. ImportError if it is not installed."""
    name, _, variant = selection.partition(":")
    variants: list[Library] = importlib.import_module(f"bench.libraries.{name}").variants()
    chosen = [library for library in variants if variant in ("", library.variant)]
    if not chosen:
        known = ", ".join(library.variant or "none" for library in variants)
        raise ValueError(f"{name} has no variant {variant!r}; it has {known}")
    return chosen
