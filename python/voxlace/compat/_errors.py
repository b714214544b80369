"""The errors that the drop-ins raise."""


class UsageError(ValueError, AssertionError):
    """The originals assert some conditions and raise ValueError for others: this is both."""


class NotProvidedError(AttributeError):
    """A drop-in has no such name. `from module import name` raises ImportError instead."""


def missing_message(name: str) -> str:
    return f"{name} is not provided by voxlace's drop-in; docs/drop-ins.md says what is"


def not_sparse(layer: object, given: object) -> TypeError:
    return TypeError(f"[{type(layer).__name__}] needs a SparseTensor, not {type(given).__name__}")
