"""Trains a MinkUNet to label the points of simulated LiDAR scans, in one process or many.

    python examples/train_minkunet.py --steps 200
    torchrun --standalone --nproc-per-node 4 examples/train_minkunet.py

Run it again to resume from its checkpoint. A step's scans depend only on the step's number, so
neither a restart nor the count of processes changes what is learned. It needs tqdm.
"""

import argparse
import os
from pathlib import Path
from typing import Any, NamedTuple

import torch
from minkunet import MinkUNet
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

import voxlace as vl
import voxlace.torch as vt
from voxlace.simulation import Surface, simulate_scan

INPUT_CHANNELS = 4
PEAK_LEARNING_RATE = 4e-3


class Batch(NamedTuple):
    voxels: vl.SparseTensor
    rows: Tensor
    """Each point's voxel."""
    labels: Tensor


class Scans(Dataset[Batch]):
    """One process's share of the batch of each step."""

    def __init__(self, options: argparse.Namespace, rank: int, processes: int) -> None:
        self.options, self.share = options, range(rank, options.batch_size, processes)

    def __getitem__(self, step: int) -> Batch:
        seeds = [step * self.options.batch_size + item for item in self.share]
        scans = [simulate_scan(seed, sensor=self.options.sensor) for seed in seeds]
        points = torch.cat([torch.from_numpy(scan.points) for scan in scans])
        labels = torch.cat([torch.from_numpy(scan.surfaces) for scan in scans]).long()
        items = torch.repeat_interleave(torch.tensor([len(scan.points) for scan in scans]))
        feats = torch.cat([points / 20, torch.ones(len(points), 1)], 1)
        voxels, rows = vl.ops.voxelize(
            points, feats, self.options.voxel_size, batch_indices=items, return_inverse=True
        )
        return Batch(voxels, rows, labels)


def make_network(widths: list[int], device: torch.device) -> nn.Module:
    torch.manual_seed(0)
    network = MinkUNet(INPUT_CHANNELS, len(Surface), widths)
    return vt.SyncBatchNorm.convert_sync_batchnorm(network).to(device)


def find_gradients(network: nn.Module, batch: Batch, device: torch.device) -> tuple[float, float]:
    """Those of the mean loss over the points of all processes. Returns it, and the accuracy."""
    labels = batch.labels.to(device)
    with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
        # On the CPU, plain indexing would add up its gradient in another order in each run.
        scores = network(batch.voxels.to(device)).index_select(0, batch.rows.to(device))
        loss = nn.functional.cross_entropy(scores, labels, reduction="sum")
    correct = (scores.argmax(1) == labels).sum()
    totals, processes = torch.stack([loss.detach(), correct, loss.new_tensor(len(labels))]), 1
    if isinstance(network, DistributedDataParallel):
        distributed.all_reduce(totals)
        processes = distributed.get_world_size()
    # DistributedDataParallel takes the mean over processes, whose counts of points differ.
    torch.autograd.backward(loss * processes / totals[2])
    mean_loss, accuracy = (totals[:2] / totals[2]).tolist()
    return mean_loss, accuracy


def save(path: Path, state: dict[str, Any]) -> None:
    """An interruption leaves the last checkpoint whole."""
    partial = path.with_name(f"{path.name}.partial")
    torch.save(state, partial)
    partial.replace(path)


def train(options: argparse.Namespace, rank: int, processes: int, device: torch.device) -> None:
    network = make_network(options.widths, device)
    optimizer = torch.optim.AdamW(network.parameters())
    first = 0
    if options.checkpoint.exists():
        state = torch.load(options.checkpoint, device, weights_only=True)
        if state["widths"] != options.widths:
            raise SystemExit(f"{options.checkpoint} holds a network of widths {state['widths']}")
        network.load_state_dict(state["network"])
        optimizer.load_state_dict(state["optimizer"])
        first = state["steps"]
    parallel = DistributedDataParallel(network) if processes > 1 else network

    steps = range(first, options.steps)
    scans = Scans(options, rank, processes)
    loader = DataLoader(scans, batch_size=None, sampler=steps, num_workers=options.workers)
    bar = tqdm(loader, initial=first, total=options.steps, unit="step", disable=rank > 0)
    for done, batch in enumerate(bar, first + 1):
        warm_up, decay = min(done / 20, 1), 1 - (done - 1) / options.steps
        optimizer.param_groups[0]["lr"] = PEAK_LEARNING_RATE * warm_up * decay
        optimizer.zero_grad()
        loss, accuracy = find_gradients(parallel, batch, device)
        optimizer.step()
        bar.set_postfix(loss=f"{loss:.3f}", accuracy=f"{accuracy:.1%}", refresh=False)
        if rank == 0 and (done % options.save_every == 0 or done == options.steps):
            parts = {"network": network.state_dict(), "optimizer": optimizer.state_dict()}
            save(options.checkpoint, {**parts, "steps": done, "widths": options.widths})


def parse(arguments: list[str] | None, processes: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--checkpoint", type=Path, default="minkunet.pt", help="resumed from, and written")
    add("--steps", type=int, default=2000)
    add("--save-every", type=int, default=100, help="steps between checkpoints")
    add("--batch-size", type=int, default=max(2, processes), help="scans in a step, in all")
    add("--widths", type=int, nargs="+", default=[32, 32, 64, 128, 256], help="of each level")
    add("--voxel-size", type=float, default=0.1, help="in metres")
    add("--sensor", choices=["beams16", "beams32", "beams64"], default="beams32")
    add("--workers", type=int, default=2, help="that simulate scans, for each process")
    add("--cpu", action="store_true", help="do not use GPUs")
    options = parser.parse_args(arguments)
    if min(options.steps, options.save_every, options.voxel_size, *options.widths) <= 0:
        parser.error("--steps, --save-every, --voxel-size and --widths must be positive")
    if options.batch_size < processes:
        parser.error(f"--batch-size must give each of the {processes} processes a scan")
    if options.checkpoint.is_dir() or not os.access(options.checkpoint.parent, os.W_OK):
        parser.error(f"--checkpoint {options.checkpoint} cannot be written")
    return options


def main(arguments: list[str] | None = None) -> None:
    rank, processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    options = parse(arguments, processes)
    device = torch.device("cpu")
    if torch.cuda.is_available() and vl.cuda_is_available() and not options.cpu:
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if processes > 1:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    train(options, rank, processes, device)
    if processes > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
