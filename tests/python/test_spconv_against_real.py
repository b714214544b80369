"""The drop-in against spconv's own CPU build, which runs once, in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import spconv_cases as cases
import torch

import voxlace.compat

DROP_IN = cases.library("voxlace.compat.spconv", "voxlace.compat.cumm")
REAL = Path(os.environ.get("VOXLACE_SPCONV", Path(__file__).parents[2] / ".venv/real-spconv"))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    if not any(REAL.glob(f"spconv/core_cc.{sys.implementation.cache_tag}*")):
        pytest.skip(f"needs spconv 2.3.8 for this Python in {REAL}, where scripts/setup.sh puts it")
    folder = tmp_path_factory.mktemp("spconv")
    torch.manual_seed(5)
    torch.save(cases.u_net(DROP_IN.sp).state_dict(), folder / "drop_in_state.pt")
    environment = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, cases.__file__, REAL, folder], env=environment, check=True)
    return folder


@pytest.fixture(scope="module")
def real(files):
    return torch.load(files / "results.pt")


def output_of(net, device):
    return net.to(device)(cases.u_net_input(DROP_IN.sp, device)).features.cpu()


@pytest.mark.parametrize("name", cases.CASES)
def test_results_agree(real, name, device):
    tolerance = 0 if name.startswith("voxelizer") else 2e-4
    got = cases.run(name, DROP_IN, device)
    assert list(got) == list(real[name])
    torch.testing.assert_close(got, real[name], atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("saver", ["real", "drop_in"])
def test_a_state_dict_of_either_gives_both_one_result(files, real, saver, device):
    net = cases.u_net(DROP_IN.sp)
    net.load_state_dict(torch.load(files / f"{saver}_state.pt"))
    torch.testing.assert_close(output_of(net, device), real[f"{saver}_state"], atol=1e-4, rtol=0)


def test_a_module_that_spconv_pickled_loads_and_runs(files, real, device):
    voxlace.compat.install(only=["spconv"])
    try:
        net = torch.load(files / "real_module.pt", weights_only=False)
    finally:
        voxlace.compat.uninstall()
    torch.testing.assert_close(output_of(net, device), real["real_state"], atol=1e-4, rtol=0)
    net.load_state_dict(torch.load(files / "drop_in_state.pt"))
    torch.testing.assert_close(output_of(net, device), real["drop_in_state"], atol=1e-4, rtol=0)
