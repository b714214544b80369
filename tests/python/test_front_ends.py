"""Each front end needs its own framework alone, and the examples for JAX do what they say."""

import re
import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
FRAMEWORKS = {"torch", "jax", "jaxlib", "mlx"}

PROGRAM = """
import sys
sys.modules.update(dict.fromkeys({absent}))  # Importing these now fails.
import voxlace as vl
assert not any(sys.modules.get(name) for name in {frameworks})
{imports}
x = vl.SparseTensor(xp.array([[0, 0, 0], [0, 0, 1]]), xp.array([[1.0], [10.0]]))
def loss(weight):
    return vl.ops.relu(vl.ops.subm_conv2d(x, weight, kernel_size=(1, 3))).feats.sum()
print(grad(loss)(xp.ones((3, 1, 1))).flatten().tolist())
"""


@pytest.mark.parametrize(
    ("name", "imports"),
    [
        ("jax", "from jax import grad, numpy as xp"),
        ("mlx", "import mlx.core as xp; grad = xp.grad"),
    ],
)
def test_a_front_end_works_without_the_other_frameworks(name, imports):
    if find_spec(name) is None:
        pytest.skip(f"needs {name}")
    absent = [other for other in FRAMEWORKS if not other.startswith(name)]
    program = PROGRAM.format(absent=absent, frameworks=FRAMEWORKS, imports=imports)
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "[1.0, 11.0, 10.0]\n", done.stderr


@pytest.fixture
def run(on_jax, monkeypatch, capsys):
    def output_of(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return output_of


def test_the_unet_compiles_once_and_learns(run):
    pytest.importorskip("optax")
    output = run("jax_unet.py", "--steps", "21")
    sizes, accuracies = zip(*re.findall(r"(\d+) points.*accuracy (.*)", output), strict=True)
    assert output.count("compiling") == 1 and len(set(sizes)) == 3
    assert float(accuracies[-1]) > 0.85


def test_the_solver_finds_both_sources(run):
    sources = re.findall(r"source of (.*)", run("jax_solver.py"))
    assert sources == ["3.00 at (4, 5)", "2.00 at (11, 9)"]
