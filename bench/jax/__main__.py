"""Checks that the entrants of each cell agree, then prints their wall-clock times as a table."""

import argparse
import os
from functools import partial
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs the GPU too.

import jax
import numpy as np
import torch

from bench import timing
from bench.jax.cells import SUITES, Cell
from bench.workloads import WORKLOADS


def as_doubles(array: Any) -> Any:
    return np.asarray(array.cpu() if isinstance(array, torch.Tensor) else array, np.float64)


def measure(cell: Cell, seconds: float) -> str:
    ours, *others = (as_doubles(run()) for run in cell.runs.values())
    for name, result in zip(list(cell.runs)[1:], others, strict=True):
        if not np.linalg.norm(result - ours) <= cell.tolerance * np.linalg.norm(result):
            raise ArithmeticError(f"{cell.name}: voxlace and {name} disagree")
    # Each run waits for its own result.
    clocks = [partial(timing.wall_clock, run, torch.device("cpu")) for run in cell.runs.values()]
    own, *times = timing.medians(clocks, seconds)
    peers = (f"{name} {1e6 * t:,.0f}" for name, t in zip(list(cell.runs)[1:], times, strict=True))
    return f"| {cell.name} | {1e6 * own:,.0f} | {'; '.join(peers)} | {own / min(times):.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.jax", description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--workload", choices=WORKLOADS, default="kitti")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each time")
    args = parser.parse_args()
    device = torch.device("cuda" if jax.default_backend() == "gpu" else "cpu")
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}\n")
    print("| Cell | voxlace, jitted (µs) | Others (µs) | Over the best |\n|---|---|---|---|")
    for suite in args.suites:
        for cell in SUITES[suite](args.workload, device):
            print(measure(cell, args.seconds), flush=True)


if __name__ == "__main__":
    main()
