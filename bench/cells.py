"""What each suite measures: one cell for each line of its table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

SUITES = {
    "forward": "Forward",
    "backward": "Forward and backward",
    "widths": "Forward, from narrow and large to wide and small",
    "widths-backward": "Forward and backward, from narrow and large to wide and small",
    "shapes": "Forward, in the other shapes of today's networks",
    "pooling": "Pooling and depthwise convolution",
    "relation": "Relation, from coordinates to ready to convolve",
    "host": "Host cost of a layer",
    "inference": "MinkUNet inference, relations included",
    "training": "MinkUNet training step, relations included",
    "untuned": "Forward, on inputs that were not tuned for",
    "growth": "Growth: a relation and a layer",
    "neighbors": "Neighbours, index included",
    "spmv": "Sparse matrix times vector, float32",
    "spmm": "Sparse matrix times dense matrix, float32",
    "transpose": "Transposing new values on a known pattern, float32",
    "tridiagonal": "Tridiagonal solves, float32",
}
# These have workloads of their own, and are always in float32.
SPARSE_SUITES = ("spmv", "spmm", "transpose")
ALGEBRA_SUITES = (*SPARSE_SUITES, "tridiagonal")
SCENES = ("kitti", "kitti4", "nuscenes", "room", "shell")
FORWARD_SUITES = ("forward", "widths", "shapes", "untuned")
BACKWARD_SUITES = ("backward", "widths-backward")
# The levels of a U-Net, of point transformers and of a 3D generator.
WIDTHS = (
    *(("kitti", channels) for channels in (32, 64, 128, 256)),
    ("room", 54),
    ("room-4cm", 108),
    ("room-8cm", 384),
    ("room-16cm", 512),
    ("shell32", 1024),
    ("shell128", 512),
    ("shell512", 64),
)


@dataclass(frozen=True)
class Cell:
    suite: str
    workload: str
    in_channels: int = 16
    out_channels: int = 16
    # An odd size is a submanifold layer; size 2 has stride 2.
    size: int = 3
    is_transposed: bool = False
    # For pooling: "avg", "max" or "depthwise". For systems: "dominant" or "general".
    operator: str = "avg"
    # A search finds the `k` nearest, unless it has a radius in cells.
    k: int = 16
    radius: int = 0

    def __str__(self) -> str:
        if self.suite in ("relation", "inference", "training", "spmv", "transpose"):
            return self.workload
        if self.suite == "spmm":
            return f"{self.workload}, {self.in_channels} columns"
        if self.suite == "tridiagonal":
            columns = f", {self.in_channels} columns" * (self.in_channels > 1)
            return f"{self.workload}{columns}, {self.operator}"
        if self.suite == "neighbors":
            return f"{self.workload}, " + (
                f"radius {self.radius}" if self.radius else f"k = {self.k}"
            )
        channels = f"C = {self.in_channels}"
        if self.out_channels != self.in_channels:
            channels += f" to {self.out_channels}"
        if self.suite == "pooling":
            channels += f", {self.operator}"
        size = f", size {self.size}" * (self.size != 3) + ", transposed" * self.is_transposed
        return f"{self.workload}, {channels}{size}"


def cells_of(
    suite: str, device: str, workloads: Sequence[str] = (), channels: Sequence[int] = ()
) -> list[Cell]:
    """The suite's cells, with `workloads` and `channels`, if given, in place of its own."""

    def grid(own_workloads: Sequence[str], own_channels: Sequence[int]) -> list[Cell]:
        return [
            Cell(suite, workload, count, count)
            for count in channels or own_channels
            for workload in workloads or own_workloads
        ]

    match suite:
        case "forward":
            return grid(SCENES, (16, 32, 64, 128, 256))
        case "backward":
            return grid(SCENES, (64, 128))
        case "widths" | "widths-backward":
            if workloads or channels:
                return grid(("kitti",), (64,))
            return [Cell(suite, workload, count, count) for workload, count in WIDTHS]
        case "shapes":
            return [
                Cell(suite, "room", 6, 32, size=5),
                Cell(suite, "room", 96, 96, size=1),
                Cell(suite, "kitti", 64, 128, size=2),
                Cell(suite, "kitti", 256, 128, size=2, is_transposed=True),
                Cell(suite, "room-8cm", 216, 216),
                Cell(suite, "room-8cm", 432, 432),
                Cell(suite, "room-16cm", 576, 576),
                Cell(suite, "shell32", 1024, 4096),
                Cell(suite, "shell", 256, 1024),
            ]
        case "pooling":
            kinds = ((2, "avg"), (2, "max"), (3, "avg"), (3, "max"), (3, "depthwise"))
            return [
                replace(cell, size=size, operator=operator)
                for size, operator in kinds
                for cell in grid(("kitti4",), (16, 32, 64, 128))
            ]
        case "relation":
            return [Cell(suite, workload) for workload in workloads or SCENES]
        case "inference" | "training":
            return [Cell(suite, workload) for workload in workloads or ("kitti", "kitti4")]
        case "host":
            # A GPU works in the background. On the CPU, the work has to be next to nothing.
            return [Cell(suite, "nuscenes" if device == "cuda" else "tiny-shell")]
        case "growth":
            return [Cell(suite, workload, 32, 32) for workload in ("kitti", "kitti-tenfold")]
        case "neighbors":
            names = workloads or ("kitti", "nuscenes", "room")
            return [Cell(suite, scene, radius=radius) for radius in (0, 4) for scene in names]
        case "spmv" | "transpose":
            return [Cell(suite, matrix) for matrix in ("stencil7", "stencil27", "power-law")]
        case "spmm":
            widths = {"stencil7": 64, "stencil27": 64, "power-law": 64, "tenth-full": 256}
            return [
                Cell(suite, matrix, columns)
                for matrix, own in widths.items()
                for columns in channels or [own]
            ]
        case "tridiagonal":
            # Systems, the unknowns of each, and right-hand sides.
            shapes = (4096, 512, 1), (1, 2**20, 1), (65536, 32, 1), (64, 16384, 1), (1, 512, 4096)
            return [
                Cell(suite, f"{count} x {size}", columns, operator=kind)
                for count, size, columns in shapes
                for kind in ("dominant", "general")
            ]
        case "untuned":
            scenes = ("kitti-coarse", "room-fine", "kitti-shuffled")
            layers = (
                (48, 48, 3),
                (96, 96, 3),
                (32, 128, 3),
                (192, 64, 3),
                (64, 64, 2),
                (32, 32, 5),
            )
            return [Cell(suite, scene, 64, 64) for scene in scenes] + [
                Cell(suite, workload, *layer)
                for workload in workloads or ("kitti",)
                for layer in layers
            ]
    raise ValueError(f"there is no suite {suite!r}; choose from {', '.join(SUITES)}")
