"""The original import names lead to the drop-ins, here and in every kind of child process."""

import importlib
import os
import pkgutil
import subprocess
import sys
import textwrap
import types

import pytest

import voxlace.compat
from voxlace.compat._install import COMPANIONS, LIBRARIES

PACKAGES = {root: package for names in LIBRARIES.values() for root, package in names.items()}


@pytest.fixture(autouse=True)
def _no_originals(monkeypatch):
    """The benchmark's tests may have imported the real spconv."""
    for name in list(sys.modules):
        if name.partition(".")[0] in PACKAGES:
            monkeypatch.delitem(sys.modules, name)
    yield
    voxlace.compat.uninstall()


def python(*arguments, folder, **environment):
    path = os.pathsep.join([*environment.pop("path", []), *filter(None, sys.path)])
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | environment | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=300,
    )


@pytest.mark.parametrize("root", PACKAGES)
def test_every_submodule_is_the_same_object_under_both_names(root):
    voxlace.compat.install(only=LIBRARIES)
    package = importlib.import_module(PACKAGES[root])
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        alias = root + module.name.removeprefix(package.__name__)
        assert importlib.import_module(alias) is importlib.import_module(module.name)
        assert sys.modules[alias].__spec__.name == module.name


SOURCE_FILES = """
    from MinkowskiEngine.MinkowskiConvolution import MinkowskiConvolutionTranspose
    from MinkowskiEngine.MinkowskiBroadcast import MinkowskiBroadcastAddition
    from MinkowskiEngineBackend._C import ConvolutionMode, RegionType
    from torchsparse.nn.functional.conv.conv_config import set_global_conv_config
    from torchsparse.nn.functional.voxelize import spvoxelize
    from torchsparse.nn.modules.crop import SparseCrop
    from torchsparse.nn.utils.kernel import get_kernel_offsets
    from torchsparse.utils.to_dense import to_dense
    from torchsparse.version import __version__
"""


@pytest.mark.parametrize("statement", textwrap.dedent(SOURCE_FILES).strip().splitlines())
def test_a_name_comes_from_the_originals_source_file_too(statement):
    voxlace.compat.install()
    exec(statement, {})
    import MinkowskiEngine
    import torchsparse

    assert isinstance(MinkowskiEngine.MinkowskiConvolution, type)
    assert callable(torchsparse.utils.to_dense)


def test_minkowskis_files_need_no_prefix_once_it_is_imported(tmp_path):
    (tmp_path / "modules.py").write_text("OWN = True")
    program = """
        import importlib.util, sys, voxlace.compat
        voxlace.compat.install()
        assert importlib.util.find_spec("MinkowskiOps") is None
        import MinkowskiEngine as ME
        from MinkowskiOps import cat
        from utils.gradcheck import gradcheck
        from modules import OWN
        assert cat is ME.cat and gradcheck is ME.utils.gradcheck.gradcheck
        voxlace.compat.uninstall()
        assert "utils" not in sys.modules and "modules" in sys.modules
    """
    done = python("-c", textwrap.dedent(program), folder=tmp_path)
    assert done.returncode == 0, done.stderr


def test_what_openpcdet_asks_of_spconv():
    voxlace.compat.install()
    import spconv

    assert float(spconv.__version__[2:]) >= 2.2 and spconv.constants.SPCONV_USE_DIRECT_TABLE
    assert issubclass(spconv.pytorch.SubMConv3d, spconv.pytorch.conv.SparseConvolution)
    assert not hasattr(spconv.utils, "VoxelGenerator")


def test_a_missing_name_says_so_however_it_is_asked_for():
    voxlace.compat.install()
    import spconv.pytorch

    with pytest.raises(voxlace.compat.NotProvidedError, match=r"ops\.indice_conv is not provided"):
        _ = spconv.pytorch.ops.indice_conv
    with pytest.raises(ImportError, match="VoxelGeneratorV2 is not provided"):
        from spconv.utils import VoxelGeneratorV2  # noqa: F401
    with pytest.raises(ImportError, match="SparseConv5d is not provided"):
        from spconv.pytorch import SparseConv5d  # noqa: F401
    with pytest.raises(ModuleNotFoundError, match=r"pytorch\.quantization is not provided"):
        import spconv.pytorch.quantization


def test_an_installed_original_is_hidden_until_uninstall(tmp_path, monkeypatch):
    (tmp_path / "spconv.py").write_text("__version__ = 'original'")
    monkeypatch.syspath_prepend(tmp_path)
    voxlace.compat.install()
    assert importlib.import_module("spconv").__version__ == "2.3.8"
    voxlace.compat.uninstall()
    assert importlib.import_module("spconv").__version__ == "original"
    del sys.modules["spconv"]


def test_an_imported_original_is_refused_unless_it_is_left_out(monkeypatch):
    monkeypatch.setitem(sys.modules, "spconv", original := types.ModuleType("spconv"))
    with pytest.raises(RuntimeError, match="'spconv'> is already imported"):
        voxlace.compat.install()
    voxlace.compat.install(only=["torchsparse"])
    assert importlib.import_module("spconv") is original


def test_the_dialect_stays_until_another_is_named():
    assert voxlace.compat.torchsparse_dialect() == "2.1"
    voxlace.compat.install("1.4")
    voxlace.compat.install()
    assert voxlace.compat.torchsparse_dialect() == "1.4"
    for bad in ({"torchsparse": "3"}, {"only": ["sparseconvnet"]}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            voxlace.compat.install(**bad)


@pytest.mark.parametrize("name", COMPANIONS)
def test_a_working_companion_is_kept_unless_it_is_named(tmp_path, monkeypatch, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "__init__.py").write_text(f"from {name}.part import ORIGINAL")
    (tmp_path / name / "part.py").write_text("ORIGINAL = True")
    monkeypatch.syspath_prepend(tmp_path)
    voxlace.compat.install(only=[name])
    voxlace.compat.install()
    assert importlib.import_module(name).__name__ == PACKAGES[name]
    voxlace.compat.uninstall()
    for _ in range(2):  # The second time, it is already imported.
        voxlace.compat.install()
        assert importlib.import_module(name).ORIGINAL
        voxlace.compat.uninstall()
    del sys.modules[name], sys.modules[f"{name}.part"]


def test_a_companion_that_fails_to_load_is_replaced_with_a_warning(tmp_path, monkeypatch):
    (tmp_path / "torch_scatter.py").write_text("raise OSError('undefined symbol')")
    monkeypatch.syspath_prepend(tmp_path)
    voxlace.compat.install()
    with pytest.warns(UserWarning, match=r"torch_scatter.*undefined symbol"):
        from torch_scatter.composite import scatter_softmax
    assert scatter_softmax is voxlace.compat.torch_scatter.scatter_softmax


def test_spconvs_dialect_stays_and_reaches_child_processes(tmp_path):
    with pytest.raises(ValueError, match="spconv"):
        voxlace.compat.install(spconv="3")
    voxlace.compat.install(spconv="1")
    voxlace.compat.install()
    assert importlib.import_module("spconv").__version__ == "1.2.1"
    with pytest.raises(RuntimeError, match="already imported"):
        voxlace.compat.install(spconv="2")
    child = "import voxlace.compat._install as i; print(i._aliases.own_name('spconv'))"
    (tmp_path / "main.py").write_text(
        f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    )
    run = python("-m", "voxlace.compat", "--spconv", "1", "main.py", folder=tmp_path)
    assert run.stdout == "voxlace.compat.spconv1\n", run.stderr


WORKERS = """
    import multiprocessing, sys
    import voxlace.compat

    def report(results):
        import cumm
        results.put((cumm.__name__, voxlace.compat.torchsparse_dialect()))

    if __name__ == "__main__":
        voxlace.compat.install("2.0")
        for method in ("fork", "spawn", "forkserver"):
            context = multiprocessing.get_context(method)
            results = context.Queue()
            context.Process(target=report, args=[results]).start()
            print(*results.get(timeout=60))
        print("torch" in sys.modules)
"""


def test_workers_inherit_the_drop_ins_and_nothing_is_imported_early(tmp_path):
    (tmp_path / "workers.py").write_text(textwrap.dedent(WORKERS))
    run = python("workers.py", folder=tmp_path)
    assert run.stdout.splitlines() == ["voxlace.compat.cumm 2.0"] * 3 + ["False"], run.stderr


SCRIPT = """
    import subprocess, sys
    import cumm, neighbour, voxlace.compat

    print(__name__, sys.argv[1:], cumm.__name__, voxlace.compat.torchsparse_dialect(), flush=True)
    child = "import cumm, sitecustomize; print(cumm.__name__, sitecustomize.WHOSE)"
    subprocess.run([sys.executable, "-c", child])
    sys.exit(7)
"""


@pytest.mark.parametrize("how", [["project/train.py"], ["-m", "train"]])
def test_the_command_runs_a_program_as_python_would(tmp_path, how):
    project, site = tmp_path / "project", tmp_path / "site"
    project.mkdir(), site.mkdir()
    (project / "train.py").write_text(textwrap.dedent(SCRIPT))
    (project / "neighbour.py").touch()
    (site / "sitecustomize.py").write_text("WHOSE = 'mine'")
    theirs = ["--", "-m", "--help", "--only", "a b"]
    command = ["-m", "voxlace.compat", "--torchsparse", "1.4", *how, *theirs]
    run = python(*command, folder=project if "-m" in how else tmp_path, path=[str(site)])
    assert (run.returncode, run.stderr) == (7, "")
    assert run.stdout == f"__main__ {theirs} voxlace.compat.cumm 1.4\nvoxlace.compat.cumm mine\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs a script"),
        (["gone.py"], "no file 'gone.py'"),
        (["-m", "gone"], "no module 'gone'"),
    ],
)
def test_the_command_says_what_is_missing(tmp_path, arguments, message):
    run = python("-m", "voxlace.compat", *arguments, folder=tmp_path)
    assert run.returncode == 2 and message in run.stderr
