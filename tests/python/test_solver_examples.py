"""The examples that solve linear systems."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import KDTree

import voxlace as vl

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_heat_steps_are_of_second_order(run):
    coarse, fine = (
        float(run("adi_heat.py", "--size", size, "--steps", steps).split()[-1])
        for size, steps in [(63, 5), (127, 10)]
    )
    assert fine < 1e-3
    assert coarse / fine == pytest.approx(4, rel=0.05)


def test_a_simulated_scan_is_smoothed(run):
    before, after = re.findall(r"from ([\d.]+) to ([\d.]+)", run("smoothing.py"))[0]
    assert float(after) < 0.9 * float(before)


def test_a_smoothed_real_scan_satisfies_its_equation(run, shared_data, tmp_path):
    scan = shared_data / "scans/kitti_000000.bin"
    run("smoothing.py", scan, "--voxel-size", 0.5, "--strength", 2, "-o", tmp_path / "smooth.npy")
    x = vl.io.read_points(tmp_path / "smooth.npy").positions
    points = vl.io.read_points(scan).positions.astype(np.float64)
    voxels = vl.ops.voxelize(points, points, 0.5)
    first, second = KDTree(voxels.coords).query_pairs(1, p=np.inf, output_type="ndarray").T
    image = x.copy()
    np.add.at(image, first, 2 * (x[first] - x[second]))
    np.add.at(image, second, 2 * (x[second] - x[first]))
    np.testing.assert_allclose(image, voxels.feats, atol=1e-4)
