"""Every test that takes `on` runs on each back end, and with `on_torch` on those with gradients."""

import os
import subprocess
from pathlib import Path

import pytest
from targets import JaxTarget, Target

import voxlace as vl

# JAX shares the GPU with PyTorch here.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Its tests spend their time compiling.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "true")


def _enter(name):
    torch = pytest.importorskip("torch")
    if name == "cuda" and not (torch.cuda.is_available() and vl.cuda_is_available()):
        pytest.skip("needs a GPU and a build with CUDA")
    torch.manual_seed(0)
    with vl.backend("reference" if name == "reference" else "default"):
        yield Target(name)


@pytest.fixture(params=["reference", "numpy", "torch", "cuda"])
def on(request):
    yield from _enter(request.param)


@pytest.fixture(params=["reference", "torch", "cuda"])
def on_torch(request):
    yield from _enter(request.param)


@pytest.fixture
def on_cuda():
    yield from _enter("cuda")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("on_cuda")
    return request.param


@pytest.fixture(params=["cpu", "cuda"])
def on_jax(request):
    jax = pytest.importorskip("jax")
    if request.param == "cuda" and not (jax.default_backend() == "gpu" and vl.cuda_is_available()):
        pytest.skip("needs a GPU, JAX for it, and a build with CUDA")
    with jax.default_device(jax.devices(request.param)[0]):
        yield JaxTarget(request.param)


@pytest.fixture
def shared_data():
    folder = Path(os.environ.get("VOXLACE_DATA", Path(__file__).parents[3] / "shared/data"))
    if not folder.is_dir():
        pytest.skip(f"needs the shared data, which is not in {folder}; set VOXLACE_DATA")
    return folder.resolve()


@pytest.fixture
def command():
    built = Path(__file__).parents[2] / "build/cli/voxlace"
    path = Path(os.environ.get("VOXLACE_COMMAND", built)).resolve()
    if not path.exists():
        pytest.skip(f"{path} is not built")
    return path


@pytest.fixture
def voxlace(command, tmp_path, monkeypatch):
    """Runs the command in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        done = subprocess.run([command, *map(str, arguments)], capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    return run
