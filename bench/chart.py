"""One SVG bar chart: each suite's speed-up over the best peer."""

import statistics
from collections.abc import Sequence
from xml.sax.saxutils import escape

from bench.cells import ALGEBRA_SUITES, BACKWARD_SUITES, FORWARD_SUITES
from bench.results import Results
from bench.tables import speedups

LABELS = {
    "widths": "layer",
    "widths-backward": "layer with gradients",
    "forward": "forward",
    "backward": "forward and backward",
    "relation": "relation",
    "inference": "MinkUNet inference",
    "training": "MinkUNet training step",
    "spmv": "sparse matrix times vector",
    "spmm": "sparse matrix times matrix",
    "tridiagonal": "tridiagonal solves",
}
DEVICE_TIMED = (*FORWARD_SUITES, *BACKWARD_SUITES, *ALGEBRA_SUITES)
WIDTH, LINE, MARGIN, BARS_LEFT, LONGEST_BAR = 740, 22, 14, 300, 260


def bars_of(results: Results) -> dict[str, list[float]]:
    bars = {}
    for suite, label in LABELS.items():
        rows = [row for row in results.rows if row.cell.suite == suite]
        on_device = results.device == "cuda" and suite in DEVICE_TIMED
        if ratios := speedups(rows, "device" if on_device else "eager"):
            bars[label + ", device time" * on_device] = ratios
        for variant in "accelerated", "exported":
            if ratios := speedups(rows, "eager", f"voxlace, {variant}"):
                bars[f"{label}, {variant}"] = ratios
    return bars


def text(x: float, line: int, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{line * LINE}" {attributes}>{escape(words)}</text>'


def chart(runs: Sequence[Results]) -> str:
    groups: dict[str, dict[str, list[float]]] = {}
    for results in runs:
        if bars := bars_of(results):
            groups.setdefault(f"{results.hardware}, {results.dtype}", {}).update(bars)
    if not groups:
        raise ValueError("no cell has a time for both voxlace and a peer")
    title = "Speed-up over the best peer in each cell: geometric mean (least to most)"
    shapes, line = [text(MARGIN, 1, title)], 1
    for heading, bars in groups.items():
        line += 1
        shapes.append(text(MARGIN, line, heading, 'font-weight="bold"'))
        means = {label: statistics.geometric_mean(ratios) for label, ratios in bars.items()}
        scale = LONGEST_BAR / max(1, *means.values())
        for label, mean in means.items():
            line += 1
            top, length = line * LINE - 12, mean * scale
            figures = f"{mean:.1f}\N{MULTIPLICATION SIGN}"
            figures += f" ({min(bars[label]):.1f} to {max(bars[label]):.1f})"
            shapes += [
                text(BARS_LEFT - 8, line, label, 'text-anchor="end"'),
                f'<path d="M{BARS_LEFT} {top}h{length:.0f}v15H{BARS_LEFT}z" fill="#3b82c4"/>',
                f'<path d="M{BARS_LEFT + scale:.0f} {top - 3}v{LINE}" stroke="#222"/>',
                text(BARS_LEFT + max(length, scale) + 6, line, figures),
            ]
    shapes.append(text(BARS_LEFT, line + 1, "The upright line is the peer's speed.", 'fill="#666"'))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{(line + 2) * LINE}" '
        'font-family="sans-serif" font-size="13" fill="#222">'
    )
    background = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([opening, background, *shapes, "</svg>\n"])
