"""The build, installed and then moved, serves a CMake project of its own."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from test_export import trained
from whole_models import SparseDetector

import voxlace as vl
import voxlace.torch as vt

ROOT = Path(__file__).parents[2]


def call(*arguments):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_examples_build_against_the_installed_tree(command, tmp_path):
    build = command.parents[1]
    if not (shutil.which("cmake") and any(build.glob("src/libvoxlace.*"))):
        pytest.skip("needs CMake, and the folder that the command was built in")
    call("cmake", "--install", build, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved here")
    assert call(prefix / "bin/voxlace", "--version") == f"voxlace {vl.__version__}\n"

    example = tmp_path / "example"
    call("cmake", "-S", ROOT / "examples/cpp", "-B", example, f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", example)
    points = vl.simulation.simulate_scan(sensor="beams16").points
    vl.io.write_points(tmp_path / "scan.ply", points)
    model = ROOT / "models/ground.safetensors"
    call(example / "label_points", model, tmp_path / "scan.ply", tmp_path / "labels.npy")
    expected = vl.load(model, device="cuda" if vl.cuda_is_available() else "cpu")(points)
    np.testing.assert_array_equal(np.load(tmp_path / "labels.npy"), expected)

    detector = trained(SparseDetector())
    vt.export(detector, tmp_path / "detector", inputs=detector.example(1000))
    (points,) = detector.example(10_000)
    points.numpy().tofile(tmp_path / "scan.bin")
    call(example / "run_model", tmp_path / "detector", tmp_path / "scan.bin", tmp_path / "out")
    found, plane = load_file(tmp_path / "out"), detector(points)["plane"]
    np.testing.assert_array_equal(found["plane.coords"], plane.indices)
    np.testing.assert_allclose(found["plane.feats"], plane.features.detach(), atol=1e-4)
