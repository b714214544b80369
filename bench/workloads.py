"""The coordinate sets that layers and networks are timed on."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Coords = NDArray[np.int32]

# MinkUNet halves the lattice four times, so a shift by a multiple of this changes no level.
ALIGNMENT = 16


def scan(name: str, columns: int, voxel_size: float) -> Coords:
    """The voxels of a scan, in order of first appearance."""
    path = Path(os.environ.get("VOXLACE_DATA", "../shared/data")) / "scans" / name
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing; VOXLACE_DATA names the folder above scans/")
    points = np.fromfile(path, np.float32).reshape(-1, columns)[:, :3]
    cells = np.floor(points / np.float32(voxel_size)).astype(np.int32)
    _, first = np.unique(cells, axis=0, return_index=True)
    return np.take(cells, np.sort(first), axis=0)


def kitti(index: int = 0, voxel_size: float = 0.05) -> Coords:
    return scan(f"kitti_{index:06}.bin", 4, voxel_size)


def room(voxel_size: float = 0.02) -> Coords:
    return scan("sunrgbd_000017.bin", 6, voxel_size)


def shell(grid: int) -> Coords:
    """The cells of a cube whose centres lie in a sphere's wall, 1.25 cells thick."""
    squares = (np.arange(grid, dtype=np.float32) + 0.5 - grid / 2) ** 2
    distances = squares[:, None, None] + squares[:, None] + squares
    radius = grid / 2 - 2
    inside = (distances >= radius**2) & (distances < (radius + 1.25) ** 2)
    return np.argwhere(inside).astype(np.int32)


def shuffled(cells: Coords) -> Coords:
    return np.random.default_rng(0).permutation(cells)


@dataclass(frozen=True)
class Workload:
    batch: Callable[[], list[Coords]]
    # Rows, and edges of a 3x3x3 submanifold kernel, where other measurements rely on them.
    counts: tuple[int, int] | None = None


WORKLOADS = {
    "kitti": Workload(lambda: [kitti()], (91_767, 346_221)),
    "kitti2": Workload(lambda: [kitti(index) for index in range(2)]),
    "kitti4": Workload(lambda: [kitti(index) for index in range(4)], (365_011, 1_405_747)),
    "kitti8": Workload(lambda: [kitti(index % 4) for index in range(8)]),
    "nuscenes": Workload(lambda: [scan("nuscenes.pcd.bin", 5, 0.1)], (17_885, 50_537)),
    "room": Workload(lambda: [room()], (29_686, 253_948)),
    "shell": Workload(lambda: [shell(256)], (250_224, 3_184_464)),
    "kitti-coarse": Workload(lambda: [kitti(1, voxel_size=0.2)]),
    "room-fine": Workload(lambda: [room(voxel_size=0.01)]),
    "kitti-shuffled": Workload(lambda: [shuffled(kitti())]),
    "kitti-tenfold": Workload(lambda: [kitti()] * 10),
    "room-4cm": Workload(lambda: [room(voxel_size=0.04)]),
    "room-8cm": Workload(lambda: [room(voxel_size=0.08)]),
    "room-16cm": Workload(lambda: [room(voxel_size=0.16)]),
    "shell32": Workload(lambda: [shell(32)]),
    "shell128": Workload(lambda: [shell(128)]),
    "shell512": Workload(lambda: [shell(512)]),
    "small-shell": Workload(lambda: [shell(24)]),
    "small-shells": Workload(lambda: [shell(18), shell(19)]),
    "tiny-shell": Workload(lambda: [shell(6)]),
    "tiny-shells": Workload(lambda: [shell(6), shell(7)]),
}


@functools.cache
def load(name: str) -> Coords:
    """(rows, 4) with the batch index first, shifted so that no coordinate is negative."""
    items = [
        np.insert(cells, 0, item, axis=1) for item, cells in enumerate(WORKLOADS[name].batch())
    ]
    coords = np.ascontiguousarray(np.concatenate(items))
    coords -= coords.min(axis=0) // ALIGNMENT * ALIGNMENT
    return coords
