"""Checks that the entrants of each cell agree, then prints their wall-clock times as a table."""

import argparse
import os
import textwrap
from collections.abc import Callable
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


def objection(run: Callable[[], Any], ours: Any, tolerance: float) -> str | None:
    """Why an entrant cannot be timed beside voxlace, if there is a reason."""
    try:
        theirs = as_doubles(run())
    except Exception as error:
        return f"failed: {textwrap.shorten(str(error), 100)}"
    distance = np.linalg.norm(theirs - ours) / np.linalg.norm(theirs)
    return None if distance <= tolerance else f"differs by {distance:.1e}"


def measure(cell: Cell, seconds: float) -> str:
    (_, own_run), *others = cell.runs.items()
    ours = as_doubles(own_run())
    notes = {name: objection(run, ours, cell.tolerance) for name, run in others}
    agreeing = [name for name, note in notes.items() if note is None]
    if not agreeing:
        raise ArithmeticError(f"{cell.name}: nothing agrees with voxlace: {notes}")
    # Each run waits for its own result.
    runs = own_run, *(cell.runs[name] for name in agreeing)
    clocks = [partial(timing.wall_clock, run, torch.device("cpu")) for run in runs]
    own, *times = timing.medians(clocks, seconds)
    notes |= {name: f"{1e6 * time:,.0f}" for name, time in zip(agreeing, times, strict=True)}
    peers = "; ".join(f"{name} {note}" for name, note in notes.items())
    return f"| {cell.name} | {1e6 * own:,.0f} | {peers} | {own / min(times):.2f} |"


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
