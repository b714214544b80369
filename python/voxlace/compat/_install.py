"""Makes the original libraries' import names lead to the drop-ins."""

import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from multiprocessing import spawn
from types import ModuleType
from typing import Any

from voxlace.compat._errors import missing_message

DIALECTS = ("2.1", "2.0", "1.4")

# Each library's import names, and the packages that stand for them.
LIBRARIES = {
    "spconv": {"spconv": "voxlace.compat.spconv", "cumm": "voxlace.compat.cumm"},
    "MinkowskiEngine": {
        "MinkowskiEngine": "voxlace.compat.minkowski",
        "MinkowskiEngineBackend": "voxlace.compat.minkowski",
    },
    "torchsparse": {"torchsparse": "voxlace.compat.torchsparse"},
}

# The source files of MinkowskiEngine that its drop-in's package stands for.
MINKOWSKI_FILES = """
    MinkowskiBroadcast MinkowskiChannelwiseConvolution MinkowskiCommon MinkowskiConvolution
    MinkowskiCoordinateManager MinkowskiInterpolation MinkowskiKernelGenerator MinkowskiNetwork
    MinkowskiNonlinearity MinkowskiNormalization MinkowskiOps MinkowskiPooling MinkowskiPruning
    MinkowskiSparseTensor MinkowskiTensor MinkowskiTensorField MinkowskiUnion
    sparse_matrix_functions
"""


class _Aliases(MetaPathFinder, Loader):
    """Imports `spconv.a.b` as the very module `voxlace.compat.spconv.a.b`, and so on."""

    def __init__(self) -> None:
        self.packages: dict[str, str] = {}
        self.dialect = DIALECTS[0]

    def own_name(self, alias: str) -> str | None:
        root, dot, rest = alias.partition(".")
        return self.packages[root] + dot + rest if root in self.packages else None

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if (name := self.own_name(fullname)) is None:
            return None
        if name not in sys.modules and find_spec(name) is None:
            raise ModuleNotFoundError(missing_message(fullname), name=fullname)
        return ModuleSpec(fullname, self)

    def exec_module(self, module: ModuleType) -> None:
        root, dot, rest = module.__name__.partition(".")
        package = self.packages[root]
        import_module(package + dot + rest)
        _alias_all(root, package)

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickling installs the same drop-ins."""
        return _install, (self.dialect, [name for name in LIBRARIES if name in self.packages])


class _MinkowskiFiles(MetaPathFinder, Loader):
    """Once MinkowskiEngine is imported, its files need no prefix: it puts its folder on the path.

    This finder comes last, so a program's own `utils` wins.
    """

    names = frozenset([*MINKOWSKI_FILES.split(), "MinkowskiFunctional", "modules", "utils"])

    def __init__(self) -> None:
        self.imported: list[str] = []

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_offered = fullname in self.names and "MinkowskiEngine" in sys.modules
        return ModuleSpec(fullname, self) if is_offered else None

    def exec_module(self, module: ModuleType) -> None:
        self.imported += _alias_all(module.__name__, f"MinkowskiEngine.{module.__name__}")


def _alias_all(alias: str, package: str) -> list[str]:
    """Names all that is loaded of a package at once, and returns those names.

    Importing a submodule later would bind it in its parent again, over a function of that name.
    """
    aliases = {
        alias + name.removeprefix(package): loaded
        for name, loaded in list(sys.modules.items())
        if f"{name}.".startswith(f"{package}.")
    }
    sys.modules.update(aliases)
    return list(aliases)


_aliases = _Aliases()
_minkowski_files = _MinkowskiFiles()
_preparation_data = spawn.get_preparation_data


def install(torchsparse: str | None = None, *, only: Iterable[str] | None = None) -> None:
    """Makes `import spconv`, `MinkowskiEngine` and `torchsparse` give the drop-ins.

    That holds in this process and in its `multiprocessing` workers, and hides any installed
    original. Nothing is imported until it is asked for. `torchsparse` is that library's dialect,
    "2.1" until another is named, or "2.0" or "1.4". `only` lists the libraries to stand in for.
    """
    names = list(LIBRARIES) if only is None else [only] if isinstance(only, str) else list(only)
    if not set(names) <= LIBRARIES.keys():
        raise ValueError(f"[only] needs names among {list(LIBRARIES)}, but is {only!r}")
    if torchsparse is not None and torchsparse not in DIALECTS:
        raise ValueError(f"[torchsparse] needs one of {DIALECTS}, but is {torchsparse!r}")
    for name in names:
        for root, package in LIBRARIES[name].items():
            if sys.modules.get(root) not in (None, sys.modules.get(package)):
                raise RuntimeError(
                    f"[install] {sys.modules[root]!r} is already imported, and its classes cannot "
                    f"be replaced; call install() earlier, or leave {name} out with only="
                )
    _install(torchsparse or _aliases.dialect, names)


def uninstall() -> None:
    """Frees the import names again. What was imported through them keeps working."""
    for name in list(sys.modules):
        if _aliases.own_name(name) or name in _minkowski_files.imported:
            del sys.modules[name]
    sys.meta_path[:] = [one for one in sys.meta_path if one not in (_aliases, _minkowski_files)]
    _minkowski_files.imported.clear()
    _aliases.packages.clear()
    _aliases.dialect = DIALECTS[0]
    spawn.get_preparation_data = _preparation_data


def torchsparse_dialect() -> str:
    """The version of TorchSparse whose conventions its drop-in follows."""
    return _aliases.dialect


def _install(dialect: str, names: list[str]) -> None:
    _aliases.dialect = dialect
    for name in names:
        _aliases.packages |= LIBRARIES[name]
    if _aliases not in sys.meta_path:
        sys.meta_path.insert(0, _aliases)
    if "MinkowskiEngine" in names and _minkowski_files not in sys.meta_path:
        sys.meta_path.append(_minkowski_files)
    spawn.get_preparation_data = _preparation_data_with_aliases


def _preparation_data_with_aliases(name: str) -> dict[str, Any]:
    """What a spawned worker unpickles first, before it imports the main script."""
    return _preparation_data(name) | {"voxlace_path": _SearchPath(), "voxlace_aliases": _aliases}


class _SearchPath:
    """Unpickling sets `sys.path`, which a worker would do only after it has needed voxlace."""

    def __reduce__(self) -> tuple[Any, ...]:
        return spawn.prepare, ({"sys_path": sys.path},)
