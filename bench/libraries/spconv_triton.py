"""spconv-triton, which has spconv's functions and algorithms."""

from bench.libraries.base import Library
from bench.libraries.spconv import Masked, Spconv


def variants() -> list[Library]:
    return [Masked("spconv_triton"), Spconv("spconv_triton")]
