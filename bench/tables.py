"""Results as Markdown, aligned so that it reads well in a terminal too."""

import statistics
from collections.abc import Iterator, Sequence

from bench.cells import ALGEBRA_SUITES, SUITES
from bench.results import Results, Row

METRICS = {"device": "device time", "eager": "wall clock", "memory": "peak memory"}
METHODS = {"graph": "CUDA-graph replay", "profiler": "the time that kernels run, from the profiler"}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def markdown(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "\n".join(
        "| " + " | ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]) + " |"
        for first, *rest in [lines[0], rule, *lines[1:]]
    )


def speedups(rows: Sequence[Row], metric: str, column: str = "voxlace") -> list[float]:
    return [ratio for row in rows if (ratio := row.speedup(metric, column))]


def measured(row: Row, metric: str, column: str, scale: float) -> str:
    value = row.best(metric, column)
    if value is not None:
        return number(value * scale)
    return "failed" if any(e.failure and e.column == column for e in row.entries) else ""


def has_floor(results: Results, row: Row) -> bool:
    """If not, it is a convolution on the CPU, which is measured against FMA peak."""
    return results.device == "cuda" or row.cell.suite in ("pooling", *ALGEBRA_SUITES)


def share(results: Results, row: Row, metric: str) -> str:
    least = results.floor(row) if has_floor(results, row) else row.flops / results.flops_per_second
    ours = row.best(metric, "voxlace")
    return f"{least / ours:.0%}" if ours else ""


def table(results: Results, rows: Sequence[Row], metric: str, scale: float) -> str:
    columns = [[""] + [str(row.cell) for row in rows] + ["geometric mean"]]
    names = list(dict.fromkeys(entry.column for row in rows for entry in row.entries))
    for name in names:
        columns.append([name, *(measured(row, metric, name, scale) for row in rows), ""])
    for name in names:
        if name.startswith("voxlace") and (ratios := speedups(rows, metric, name)):
            each = [row.speedup(metric, name) for row in rows]
            each.append(statistics.geometric_mean(ratios))
            heading = name.replace("voxlace", "ratio")
            columns.append([heading, *(f"{ratio:.2f}" if ratio else "" for ratio in each)])
    if rows[0].flops and metric == ("device" if results.device == "cuda" else "eager"):
        heading = "of floor" if has_floor(results, rows[0]) else "of FMA peak"
        columns.append([heading, *(share(results, row, metric) for row in rows), ""])
    lines = list(zip(*columns, strict=True))
    return markdown(lines if len(rows) > 1 and any(lines[-1][1:]) else lines[:-1])


def growth(small: Row, large: Row) -> str:
    factors = [f"rows {large.rows / small.rows:.1f}"]
    for metric, title in METRICS.items():
        before, after = small.best(metric, "voxlace"), large.best(metric, "voxlace")
        if before and after:
            factors.append(f"{title} {after / before:.1f}")
    return f"Factors of growth: {', '.join(factors)}."


def suite_paragraphs(results: Results, suite: str, rows: Sequence[Row]) -> Iterator[str]:
    yield f"### {SUITES[suite]}"
    brief = suite == "host" or (results.device == "cuda" and suite not in ("inference", "training"))
    for metric, title in METRICS.items():
        unit, scale = (
            ("MiB", 2**-20) if metric == "memory" else ("µs", 1e6) if brief else ("ms", 1e3)
        )
        for method in METHODS if metric == "device" else [None]:
            chosen = [
                row
                for row in rows
                if method in (None, row.method) and any(getattr(e, metric) for e in row.entries)
            ]
            if chosen:
                how = f", by {METHODS[method]}" if method else ""
                yield f"{title.capitalize()} in {unit}{how}:"
                yield table(results, chosen, metric, scale)
    if suite == "growth" and len(rows) == 2:
        yield growth(*rows)
    if crowded := [str(row.cell) for row in rows if row.crowded]:
        yield f"**The machine was busy**, so wall clock is unreliable for: {'; '.join(crowded)}."
    failures: dict[str, list[str]] = {}
    for row in rows:
        for entry in row.entries:
            if entry.failure:
                who = f"{entry.library} {entry.variant}".strip()
                what = entry.failure.partition(": error")[0].replace("`", "'")
                failures.setdefault(f"{who} failed with `{what}`", []).append(str(row.cell))
    if failures:
        yield "\n".join(f"- {what} on {'; '.join(cells)}." for what, cells in failures.items())


def report(results: Results) -> str:
    versions = ", ".join(f"{name} {version}".strip() for name, version in results.versions.items())
    paragraphs = [
        f"## {results.hardware}, {results.dtype}",
        f"`{results.command}`",
        f"Ran {versions}. Measured ceilings: {results.flops_per_second / 1e9:,.0f} GFLOP/s and "
        f"{results.bytes_per_second / 1e9:,.0f} GB/s. "
        "A ratio is the best peer's figure over voxlace's.",
    ]
    if results.absent:
        paragraphs.append(f"Not installed: {', '.join(results.absent)}.")
    for suite in SUITES:
        if rows := [row for row in results.rows if row.cell.suite == suite]:
            paragraphs += suite_paragraphs(results, suite, rows)
    if results.skipped:
        paragraphs.append(f"Out of time for: {'; '.join(results.skipped)}.")
    return "\n\n".join(paragraphs) + "\n"
