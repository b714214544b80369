"""Clocks and memory gauges. Times are seconds a call; inputs stay in cache as far as they fit."""

import contextlib
import ctypes
import gc
import math
import platform
import re
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

import voxlace as vl

Run = Callable[[], Any]
ROUNDS = 3


def hardware(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    cpuinfo = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    return f"{models[0] if models else platform.machine()}, {vl.get_num_threads()} threads"


def wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize()


def wall_clock(run: Run, device: torch.device, calls: int = 1, finish: bool = True) -> float:
    """Calls made back to back. Unless `finish` is set, the device may still be working on them."""
    wait(device)
    start = time.perf_counter()
    for _ in range(calls):
        run()
    if finish:
        wait(device)
    return (time.perf_counter() - start) / calls


def medians(samplers: Sequence[Callable[[], float]], seconds: float) -> list[float]:
    """Gives each sampler about `seconds`, in turns, so that a drift in speed meets them all."""
    samples: list[list[float]] = [[] for _ in samplers]
    for _ in range(ROUNDS):
        for sampler, taken in zip(samplers, samples, strict=True):
            deadline = time.perf_counter() + seconds / ROUNDS
            taken.append(sampler())
            while time.perf_counter() < deadline:
                taken.append(sampler())
    return [statistics.median(taken) for taken in samples]


def seconds_kept_waiting() -> float:
    """How long this process's threads have been ready to run with no core free, on Linux."""
    nanoseconds = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with contextlib.suppress(OSError):  # the thread has just ended
            nanoseconds += int(path.read_text().split()[1])
    return nanoseconds / 1e9


def crowding_gauge() -> Callable[[], bool]:
    """Tells whether, from now on, threads have waited for a core for over a fifth of the time."""
    start, waited = time.monotonic(), seconds_kept_waiting()
    return lambda: seconds_kept_waiting() - waited > (time.monotonic() - start) / 5


class Replay:
    """Several calls captured as one CUDA graph. Raises if the calls cannot be captured."""

    CALLS = 10

    def __init__(self, run: Run, overhead: Run | None = None) -> None:
        self.overhead: Replay | None = Replay(overhead) if overhead else None
        stream: Any = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self.graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            # A call that waits for the device would spoil the capture, so find out beforehand.
            torch.cuda.set_sync_debug_mode("error")
            try:
                run()
            finally:
                torch.cuda.set_sync_debug_mode("default")
            stream.synchronize()
            self.graph.capture_begin()
            try:
                for _ in range(self.CALLS - 1):
                    run()
                self.output = run()
            finally:
                self.graph.capture_end()

    def fresh_output(self) -> Any:
        """The output of a replay, which is NaN wherever the graph failed to write it."""
        for array in self.output if isinstance(self.output, tuple) else [self.output]:
            array.fill_(torch.nan)
        self.graph.replay()
        return self.output

    def sample(self) -> float:
        overhead = self.overhead.sample() if self.overhead else 0.0
        return on_device(self.graph.replay) / self.CALLS - overhead


def on_device(run: Run, calls: int = 1) -> float:
    """Time between two events, with the device held back until the launches are queued."""
    event: Any = torch.cuda.Event
    start, end = event(enable_timing=True), event(enable_timing=True)
    torch.cuda._sleep(400_000 * calls)  # type: ignore[no-untyped-call]
    start.record()
    for _ in range(calls):
        run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / calls


def covered(spans: Sequence[tuple[float, float]]) -> float:
    """The length of the union of intervals."""
    length, reached = 0.0, -math.inf
    for start, end in sorted(spans):
        length += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return length


def kernel_time(run: Run, calls: int = 3) -> float:
    """How long the profiler sees any kernel or copy run. Overlapping ones count once."""
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(calls):
            run()
        torch.cuda.synchronize()
    events = [e for e in profile.events() if e.device_type.name == "CUDA"]
    spans = [(e.time_range.start, e.time_range.end) for e in events if not e.is_user_annotation]
    microseconds = covered(spans)
    if microseconds == 0:
        raise RuntimeError("the profiler saw no kernel")
    return float(microseconds) / 1e6 / calls


def resident_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) * 1024


def peak_memory(run: Run, device: torch.device) -> int | None:
    """Bytes that a call needs beyond its weights and inputs; None if the system does not say."""
    gc.collect()
    if device.type == "cuda":
        time.sleep(0.01)  # Autograd's thread may still hold the gradients of an earlier call.
        torch.cuda.reset_peak_memory_stats()
        # The allocator may lend a larger block than was asked for.
        before = torch.cuda.memory_stats()["requested_bytes.all.current"]
        run()
        return int(torch.cuda.memory_stats()["requested_bytes.all.peak"] - before)
    vl.release_idle_memory()
    try:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except (AttributeError, OSError):
        return None
    before = resident_bytes("VmRSS")
    run()
    return resident_bytes("VmHWM") - before
