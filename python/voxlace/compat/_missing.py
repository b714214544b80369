"""What a drop-in does when a name or a source file is missing."""

import dis
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from voxlace.compat._errors import NotProvidedError, missing_message

_IMPORT_FROM = dis.opmap["IMPORT_FROM"]


def not_provided(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of a drop-in's module."""

    def refuse(name: str) -> Any:
        dotted, caller = f"{module}.{name}", sys._getframe(1)
        # `from module import name` would replace an AttributeError's message with its own.
        if caller.f_code.co_code[caller.f_lasti] == _IMPORT_FROM and dotted not in sys.modules:
            raise ImportError(missing_message(dotted), name=module)
        raise NotProvidedError(missing_message(dotted))

    return refuse


def refused_when_called(name: str) -> Callable[..., NoReturn]:
    """For a missing function that other libraries import whether or not they will call it."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotProvidedError(missing_message(name))

    return refuse


def stand_for_files(module: str, files: str) -> None:
    """Users import from the original's source files too: each `module.file` becomes `module`.

    A class or function that has its file's name keeps it.
    """
    package = sys.modules[module]
    for file in files.split():
        sys.modules[f"{module}.{file}"] = package
        vars(package).setdefault(file, package)
