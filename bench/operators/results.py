"""What a run measured, as a table and as JSON."""

import dataclasses
import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bench.tables import markdown, number

# The least ratio that a cell of each size should have, and the most that a small one may lag.
LEAST_RATIOS = {"small": 0.9, "large": 1.0}
MOST_LAG = 10e-6


@dataclass
class Cell:
    """One operator, on one size, through one interface. Times are in seconds."""

    operator: str
    size: str
    interface: str
    # The framework that the baseline is written for.
    baseline: str
    failure: str | None = None
    ours: float = 0.0
    theirs: float = 0.0
    crowded: bool = False

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    def __str__(self) -> str:
        return f"{self.operator} ({self.size}, {self.interface})"


@dataclass
class Results:
    command: str
    hardware: str
    # Of each size.
    rows: dict[str, int] = field(default_factory=dict)
    cells: list[Cell] = field(default_factory=list)
    # What the time budget left out.
    skipped: list[str] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(dataclasses.asdict(self), indent=1) + "\n")

    def report(self) -> str:
        timed = sorted((cell for cell in self.cells if cell.ours), key=lambda cell: cell.ratio)
        sizes = ", ".join(f"{size} is {rows:,} rows" for size, rows in self.rows.items())
        paragraphs = [f"## {self.hardware}", f"`{self.command}`"]
        if timed:
            paragraphs.append(f"A ratio is the baseline's time over voxlace's; {sizes}.")
            paragraphs += _table(timed), _summary(timed)
        if crowded := sum(cell.crowded for cell in timed):
            paragraphs.append(f"**The machine was busy** during the {crowded} cells marked `*`.")
        if failures := [f"- {cell} failed: {cell.failure}" for cell in self.cells if cell.failure]:
            paragraphs.append("\n".join(failures))
        if self.skipped:
            paragraphs.append(f"Out of time for: {'; '.join(self.skipped)}.")
        return "\n\n".join(paragraphs)


def _table(cells: Sequence[Cell]) -> str:
    lines = [("operator", "size", "interface", "baseline", "voxlace, µs", "baseline, µs", "ratio")]
    for cell in cells:
        times = number(1e6 * cell.ours), number(1e6 * cell.theirs)
        name = cell.operator + " *" * cell.crowded
        lines.append((name, cell.size, cell.interface, cell.baseline, *times, f"{cell.ratio:.2f}"))
    return markdown(lines)


def _summary(cells: Sequence[Cell]) -> str:
    def line(name: str, chosen: Sequence[Cell]) -> list[str]:
        losing = [
            sum(cell.size == size and cell.ratio < least for cell in chosen)
            for size, least in LEAST_RATIOS.items()
        ]
        lagging = sum(
            cell.size == "small" and cell.ours - cell.theirs > MOST_LAG for cell in chosen
        )
        mean = statistics.geometric_mean(cell.ratio for cell in chosen)
        return [name, str(len(chosen)), f"{mean:.2f}", *map(str, losing), str(lagging)]

    limits = (f"{size} under {least:g}" for size, least in LEAST_RATIOS.items())
    lines = [["", "cells", "geometric mean", *limits, f"small over {1e6 * MOST_LAG:g} µs behind"]]
    for interface in sorted({cell.interface for cell in cells}):
        lines.append(line(interface, [cell for cell in cells if cell.interface == interface]))
    return markdown([*lines, line("all", cells)])
