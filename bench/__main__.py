"""Exits with status 1 if voxlace fails in any cell. A peer's failure is only reported."""

import argparse
import shlex
import sys
import time

import torch

import voxlace as vl
from bench import libraries, options, tables, timing
from bench.cells import cells_of
from bench.libraries.base import Library
from bench.results import Results, Row
from bench.runner import Runner

START = time.monotonic()


def say(message: str) -> None:
    print(f"[{time.monotonic() - START:5.0f} s] {message}", file=sys.stderr, flush=True)


def summary(row: Row) -> str:
    def figure(entry_time: float | None, failure: str | None) -> str:
        return failure or f"{tables.number(1e6 * (entry_time or 0))} µs"

    parts = (
        f"{e.library} {e.variant}".strip() + " " + figure(e.device or e.eager, e.failure)
        for e in row.entries
    )
    return f"{row.cell.suite}, {row.cell}: {'; '.join(parts)}"


def load_libraries(peers: list[str]) -> tuple[list[Library], dict[str, str]]:
    present, absent = libraries.load("voxlace"), {}
    for peer in peers:
        try:
            present += libraries.load(peer)
        except (ImportError, OSError, RuntimeError) as error:
            absent[peer] = str(error)
            say(f"{peer} is absent: {error}")
    return present, absent


def run(args: argparse.Namespace) -> Results:
    vl.set_num_threads(args.threads or vl.get_num_threads())
    torch.set_num_threads(vl.get_num_threads())
    torch.autograd.set_multithreading_enabled(not args.inline_backward)
    torch.set_float32_matmul_precision("high" if args.tf32 else "highest")
    present, absent = load_libraries(args.peers)
    device, dtype = torch.device(args.device), getattr(torch, args.dtype)
    ceilings = vl.measure_ceilings(torch.empty(1, device=device, dtype=dtype))
    results = Results(
        shlex.join(["python", "-m", "bench", *sys.argv[1:]]),
        args.device,
        timing.hardware(args.device),
        args.dtype,
        {library.name: library.version for library in present},
        absent,
        ceilings.flops_per_second,
        ceilings.bytes_per_second,
    )
    runner = Runner(present, device, dtype, args.seconds)
    cells = [
        cell
        for suite in args.suites
        for cell in cells_of(suite, args.device, args.workloads, args.channels)
    ]

    def in_time(what: str) -> bool:
        if time.monotonic() - START > args.budget:
            results.skipped.append(what)
        return what not in results.skipped

    def save() -> None:
        if args.json:
            results.save(args.json)

    save()
    if args.warm:
        say("looking for the kernels that Triton peers need")
        say(f"compiled {runner.tuning.warm(lambda: runner.rehearse(cells))} kernels")
    for cell in cells:
        if in_time(f"{cell.suite}, {cell}"):
            results.rows.append(runner.measure(cell))
            say(summary(results.rows[-1]))
        save()
    for row in results.rows:
        if row.method == "profiler" and in_time(f"device time of {row.cell.suite}, {row.cell}"):
            runner.profile(row)
        save()
    return results


def main() -> int:
    try:
        results = run(options.parse())
    except (OSError, ValueError) as error:
        print(error, file=sys.stderr)
        return 1
    print(tables.report(results))
    return any(e.failure and e.library == "voxlace" for row in results.rows for e in row.entries)


if __name__ == "__main__":
    sys.exit(main())
