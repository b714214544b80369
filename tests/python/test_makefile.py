"""Which GPUs `make` compiles for, with stand-ins for NVIDIA's programs."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NVCC = 'case "$*" in *sm_120*) echo "nvcc fatal: Unsupported gpu architecture" >&2; exit 1; esac'


@pytest.mark.parametrize(
    ("nvidia_smi", "architectures", "reason"),
    [
        ("echo 9.0; echo 8.6; echo 9.0", "86;90a", None),
        ("echo 7.5", None, "7.5 is too old"),
        ("echo 7.5; echo 8.0", "80", "7.5 is too old"),
        ("echo 12.0", None, "12.0: nvcc fatal: Unsupported"),
        ("echo Driver/library version mismatch; exit 18", None, "version mismatch"),
    ],
)
def test_make_compiles_only_for_gpus_that_it_can(tmp_path, nvidia_smi, architectures, reason):
    for name, script in [("nvidia-smi", nvidia_smi), ("nvcc", NVCC)]:
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["make", "-n", "demo"], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    if architectures:
        assert f"-DVOXLACE_CUDA=ON '-DCMAKE_CUDA_ARCHITECTURES={architectures}'" in done.stdout
    else:
        assert "-DVOXLACE_CUDA=OFF" in done.stdout and "CPU only" in done.stderr
    assert done.stderr.count(reason) == 1 if reason else done.stderr == ""


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_default_build_has_ptx_for_gpus_that_cannot_run_its_machine_code(tmp_path):
    """Jetson Orin needs compute_80, and GPUs after Hopper take compute_90."""
    environment = {name: value for name, value in os.environ.items() if name != "CUDAARCHS"}
    command = ["cmake", "-S", ROOT, "-B", tmp_path, "-DVOXLACE_CUDA=ON"]
    subprocess.run(command, env=environment, check=True)
    entries = json.loads((tmp_path / "compile_commands.json").read_text())
    commands = [entry["command"] for entry in entries if entry["file"].endswith(".cu")]
    assert commands
    for line in commands:
        assert "code=[compute_80,sm_80]" in line and "code=[compute_90]" in line
