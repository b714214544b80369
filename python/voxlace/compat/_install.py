"""Makes the original libraries' import names lead to the drop-ins."""

import sys
import warnings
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
SPCONV_DIALECTS = {"2": "voxlace.compat.spconv", "1": "voxlace.compat.spconv1"}

# Only parts of these are provided, so an original that works is kept unless `only` names it.
COMPANIONS = ("torch_scatter", "torch_cluster", "flash_attn", "pointops")

# Each library's import names, and the packages that stand for them.
LIBRARIES = {
    "spconv": {"spconv": "voxlace.compat.spconv", "cumm": "voxlace.compat.cumm"},
    "MinkowskiEngine": {
        "MinkowskiEngine": "voxlace.compat.minkowski",
        "MinkowskiEngineBackend": "voxlace.compat.minkowski",
    },
    "torchsparse": {"torchsparse": "voxlace.compat.torchsparse"},
    **{name: {name: f"voxlace.compat.{name}"} for name in ("flex_gemm", *COMPANIONS)},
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
        self.fallbacks: set[str] = set()
        """The import names whose original is still to be tried first."""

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
        if root in self.fallbacks:
            self.fallbacks.remove(root)
            del self.packages[root], sys.modules[root]
            if _import_original(root):
                return
            self.packages[root] = package
        import_module(package + dot + rest)
        _alias_all(root, package)

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickling installs the same drop-ins."""
        return _install, (self.dialect, self.packages, self.fallbacks)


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


def _import_original(name: str) -> bool:
    """Whether it is installed and loads. One that was built for another PyTorch does not."""
    spec = find_spec(name)
    if spec is None or spec.origin is None:  # A mere folder of that name has no origin.
        return False
    try:
        import_module(name)
    except Exception as error:
        for loaded in [one for one in sys.modules if one.partition(".")[0] == name]:
            del sys.modules[loaded]
        message = f"voxlace stands in for the installed {name}, which fails to import: {error!r}"
        warnings.warn(message, stacklevel=1)
        return False
    return True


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


def install(
    torchsparse: str | None = None, *, spconv: str | None = None, only: Iterable[str] | None = None
) -> None:
    """Makes `import spconv`, `MinkowskiEngine`, `torchsparse` and others give the drop-ins.

    That holds in this process and in its `multiprocessing` workers. Nothing is imported until it is
    asked for. `torchsparse` is that library's dialect, "2.1" until another is named, or "2.0" or
    "1.4"; `spconv` is "2" or "1" likewise. `only` lists the libraries to stand in for.

    An installed original is hidden, except for a working `torch_scatter`, `torch_cluster`,
    `flash_attn` or `pointops` that `only` does not name.
    """
    names = list(LIBRARIES) if only is None else [only] if isinstance(only, str) else list(only)
    if not set(names) <= LIBRARIES.keys():
        raise ValueError(f"[only] needs names among {list(LIBRARIES)}, but is {only!r}")
    if torchsparse is not None and torchsparse not in DIALECTS:
        raise ValueError(f"[torchsparse] needs one of {DIALECTS}, but is {torchsparse!r}")
    if spconv is not None and spconv not in SPCONV_DIALECTS:
        raise ValueError(f"[spconv] needs one of {tuple(SPCONV_DIALECTS)}, but is {spconv!r}")
    packages = dict(_aliases.packages)
    fallbacks = _aliases.fallbacks - set(() if only is None else names)
    for name in names:
        if only is None and name in COMPANIONS and name not in packages:
            if name in sys.modules:
                continue
            fallbacks.add(name)
        for root, default in LIBRARIES[name].items():
            package = packages.setdefault(root, default)
            if root == "spconv" and spconv is not None:
                package = packages[root] = SPCONV_DIALECTS[spconv]
            if sys.modules.get(root) not in (None, sys.modules.get(package)):
                raise RuntimeError(
                    f"[install] {sys.modules[root]!r} is already imported, and its classes cannot "
                    f"be replaced; call install() earlier, or leave {name} out with only="
                )
    _install(torchsparse or _aliases.dialect, packages, fallbacks)


def uninstall() -> None:
    """Frees the import names again. What was imported through them keeps working."""
    for name in list(sys.modules):
        if _aliases.own_name(name) or name in _minkowski_files.imported:
            del sys.modules[name]
    sys.meta_path[:] = [one for one in sys.meta_path if one not in (_aliases, _minkowski_files)]
    _minkowski_files.imported.clear()
    _aliases.packages.clear()
    _aliases.fallbacks.clear()
    _aliases.dialect = DIALECTS[0]
    spawn.get_preparation_data = _preparation_data


def torchsparse_dialect() -> str:
    """The version of TorchSparse whose conventions its drop-in follows."""
    return _aliases.dialect


def _install(dialect: str, packages: dict[str, str], fallbacks: set[str]) -> None:
    _aliases.dialect, _aliases.fallbacks = dialect, fallbacks
    _aliases.packages |= packages
    if _aliases not in sys.meta_path:
        sys.meta_path.insert(0, _aliases)
    if "MinkowskiEngine" in packages and _minkowski_files not in sys.meta_path:
        sys.meta_path.append(_minkowski_files)
    spawn.get_preparation_data = _preparation_data_with_aliases


def _preparation_data_with_aliases(name: str) -> dict[str, Any]:
    """What a spawned worker unpickles first, before it imports the main script."""
    return _preparation_data(name) | {"voxlace_path": _SearchPath(), "voxlace_aliases": _aliases}


class _SearchPath:
    """Unpickling sets `sys.path`, which a worker would do only after it has needed voxlace."""

    def __reduce__(self) -> tuple[Any, ...]:
        return spawn.prepare, ({"sys_path": sys.path},)
