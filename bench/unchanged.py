"""Times one MinkUNet, written for each front end, as it is and with one more line.

python -m bench.unchanged --device cuda --dtype float16 --workloads kitti kitti4
"""

import argparse
import copy
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import voxlace as vl
import voxlace.torch as vt
from bench import timing, workloads
from bench.dialects import DIALECTS, MinkUNet, Native
from bench.minkunet import CLASSES, IN_CHANNELS
from bench.tables import markdown, number

WRAPPERS: dict[str, Callable[[Any], Any]] = {
    "unchanged": lambda network: network,
    "frozen": vt.freeze,
    "accelerated": vt.accelerate,
    "compiled": partial(torch.compile, fullgraph=True, dynamic=True),
}
ENTRANTS = (*WRAPPERS, "file")
INFERENCE_ONLY = "frozen", "file"


class Scene:
    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        cells = workloads.load(name)
        self.coords = torch.from_numpy(cells).to(device)
        self.feats = torch.randn(len(cells), IN_CHANNELS).to(device, dtype)
        self.labels = torch.randint(CLASSES, (len(cells),)).to(device)
        self.items = int(cells[:, 0].max()) + 1
        self.extent = (
            (cells[:, 1:].max(0) // workloads.ALIGNMENT + 1) * workloads.ALIGNMENT
        ).tolist()

    def tensor(self, dialect: Native) -> Any:
        return dialect.tensor(self.coords, self.feats, self.items, self.extent)


def inference(entrant: str, network: MinkUNet, scene: Scene) -> Callable[[], Tensor]:
    dialect = network.dialect
    if entrant == "file":
        run, dialect = exported(network, scene), DIALECTS["vt"]
    else:
        run = WRAPPERS[entrant](network.eval())
    return torch.no_grad()(lambda: dialect.feats(run(scene.tensor(dialect))))


def exported(network: MinkUNet, scene: Scene) -> Any:
    example = Scene("small-shells", torch.device("cpu"), torch.float32)
    example.extent = [max(*sizes) for sizes in zip(example.extent, scene.extent, strict=True)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "network.safetensors")
        vt.export(network.float().cpu(), path, inputs=[example.tensor(network.dialect)])
        return vl.load(path, dtype=scene.feats.dtype)


def training(entrant: str, network: MinkUNet, scene: Scene) -> Callable[[], Tensor]:
    """With a rate of zero, so that every step has the same result."""
    optimizer = torch.optim.SGD(network.parameters(), 0)
    run, dialect = WRAPPERS[entrant](network.train()), network.dialect

    def step() -> Tensor:
        scores = dialect.feats(run(scene.tensor(dialect)))
        torch.nn.functional.cross_entropy(scores, scene.labels).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        optimizer.zero_grad()
        return scores.detach()  # type: ignore[no-any-return]

    return step


def measure(task: str, name: str, scene: Scene, options: argparse.Namespace) -> dict[str, str]:
    """The time in ms and a GPU's peak memory in MiB of each entrant that agrees with the first."""
    device, dtype = scene.feats.device, scene.feats.dtype
    network = MinkUNet(DIALECTS[name]).to(device, dtype)
    runs = {
        entrant: (inference if task == "inference" else training)(
            entrant, copy.deepcopy(network), scene
        )
        for entrant in options.entrants
        if task == "inference" or entrant not in INFERENCE_ONLY
    }
    expected = None
    for entrant, run in runs.items():
        scores = [run().float() for _ in range(3)][-1]
        expected = scores if expected is None else expected
        if not (scores - expected).norm() <= torch.finfo(dtype).eps ** 0.4 * expected.norm():
            raise RuntimeError(f"{name}, {entrant}, gives another result in {task}")
    samplers = [partial(timing.wall_clock, run, device) for run in runs.values()]
    cells = {}
    for (entrant, run), time in zip(
        runs.items(), timing.medians(samplers, options.seconds), strict=True
    ):
        memory = timing.peak_memory(run, device) if device.type == "cuda" else None
        cells[entrant] = number(time * 1e3) + (f" ({memory / 2**20:,.0f})" if memory else "")
    torch.compiler.reset()
    return cells


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.unchanged", description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", choices=["float16", "bfloat16", "float32"])
    parser.add_argument("--workloads", nargs="+", choices=workloads.WORKLOADS, default=["kitti"])
    parser.add_argument("--dialects", nargs="+", choices=DIALECTS, default=list(DIALECTS))
    parser.add_argument("--entrants", nargs="+", choices=ENTRANTS, default=ENTRANTS)
    parser.add_argument(
        "--tasks", nargs="+", choices=["inference", "training"], default=["inference"]
    )
    parser.add_argument("--seconds", type=float, default=1, help="for each entrant")
    options = parser.parse_args(arguments)
    device = torch.device(options.device)
    dtype = getattr(torch, options.dtype or ("float16" if device.type == "cuda" else "float32"))
    print(f"{timing.hardware(device.type)}, {dtype}: ms, with a GPU's peak MiB in brackets")
    for task in options.tasks:
        lines = [[task, *options.entrants]]
        for workload in options.workloads:
            scene = Scene(workload, device, dtype)
            for name in options.dialects:
                cells = measure(task, name, scene, options)
                lines.append([f"{workload}, {name}", *(cells.get(x, "") for x in options.entrants)])
        print(f"\n{markdown(lines)}", flush=True)


if __name__ == "__main__":
    main()
