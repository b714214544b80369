"""Checks, then times each operator beside its baseline. Exits with status 1 if a cell fails."""

import argparse
import math
import os
import re
import shlex
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs the GPU too.

import jax
import torch

import voxlace as vl
from bench import timing, workloads
from bench.operators.cases import CASES
from bench.operators.inputs import Scene
from bench.operators.interfaces import INTERFACES
from bench.operators.results import Results
from bench.operators.runner import Runner
from bench.options import positive

WORKLOADS = {
    "cpu": {"small": "small-shells", "large": "kitti2"},
    "cuda": {"small": "small-shells", "large": "kitti8"},
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.operators", description=__doc__)
    add = parser.add_argument
    add("filter", nargs="?", default="", help="a regular expression, to be found in a case's name")
    add("--device", choices=WORKLOADS, default="cuda" if torch.cuda.is_available() else "cpu")
    add("--sizes", nargs="+", choices=WORKLOADS["cpu"], default=list(WORKLOADS["cpu"]))
    add("--interfaces", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    add("--threads", type=positive, help="for voxlace and PyTorch; all cores, unless given")
    add("--seconds", type=float, help="for each time: 0.01 on a GPU, else 0.1; 0 only checks")
    add("--budget", type=float, help="start no case after this many seconds: 180 on a GPU")
    add("--json", type=Path, metavar="FILE", help="rewritten after each case")
    args = parser.parse_args()

    try:
        args.names = [name for name in CASES if re.search(args.filter, name)]
    except re.error as error:
        parser.error(f"{args.filter!r} is no regular expression: {error}")
    if not args.names:
        parser.error(f"no case matches {args.filter!r}")
    on_gpu = args.device == "cuda"
    if on_gpu:
        if not torch.cuda.is_available():
            parser.error("PyTorch finds no GPU")
        args.interfaces = [name for name in args.interfaces if name != "numpy"]
        if "jax" in args.interfaces and jax.default_backend() != "gpu":
            parser.error("JAX finds no GPU; leave it out of --interfaces")
    if args.seconds is None:
        args.seconds = 0.01 if on_gpu else 0.1
    if args.budget is None:
        args.budget = 180 if on_gpu else math.inf
    return args


def run(args: argparse.Namespace, folder: Path) -> Results:
    start, device = time.monotonic(), torch.device(args.device)
    command = shlex.join(["python", "-m", "bench.operators", *sys.argv[1:]])
    results = Results(command, timing.hardware(args.device))
    scenes = {size: workloads.load(WORKLOADS[args.device][size]) for size in args.sizes}
    for size, coords in scenes.items():
        runner = Runner(size, Scene(coords, folder), device, args.seconds)
        results.rows[size] = len(coords)
        for name in args.names:
            elapsed = time.monotonic() - start
            if elapsed > args.budget:
                results.skipped.append(f"{name} ({size})")
            else:
                print(f"[{elapsed:5.0f} s] {name} ({size})", file=sys.stderr, flush=True)
                results.cells += runner.measure(name, args.interfaces)
            if args.json:
                results.save(args.json)
    return results


def main() -> int:
    args = parse()
    vl.set_num_threads(args.threads or vl.get_num_threads())
    torch.set_num_threads(vl.get_num_threads())
    jax.config.update("jax_default_matmul_precision", "highest")
    if args.device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    try:
        with TemporaryDirectory() as folder:
            results = run(args, Path(folder))
    except OSError as error:
        print(error, file=sys.stderr)
        return 1
    print(results.report())
    return any(cell.failure for cell in results.cells)


if __name__ == "__main__":
    sys.exit(main())
