"""Where a call runs: as a Ray task on CPUs, or in an actor that owns a GPU."""

from collections.abc import Callable
from typing import Any

import ray

from voxlace.ray._cluster import LOOPBACK

# How often a call is tried again after its worker has died.
_RETRIES = 10


class Workers:
    """Each call is a task that takes `threads` CPUs."""

    _GPUS = 0

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.count_slots()

    def submit(self, function: Callable[..., object], *arguments: object) -> Any:
        """The reference of the call's result."""
        task = _Task.options(num_cpus=self.threads, max_retries=_RETRIES)
        return task.remote(function, *arguments)

    def close(self) -> None:
        """Gives the cluster back what the workers hold."""

    def count_slots(self) -> int:
        """How many calls the cluster can run at once by now, or 1 if it has yet to grow."""
        nodes = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        slots = 0
        for resources in (node["Resources"] for node in nodes):
            by_cpus = resources.get("CPU", 0) // self.threads
            slots += int(min(by_cpus, resources.get("GPU", 0)) if self._GPUS else by_cpus)
        # No other node can join a cluster on loopback, so a call would wait for ever.
        if slots == 0 and all(node["NodeManagerAddress"] == LOOPBACK for node in nodes):
            needs = f"{self.threads} CPUs" + (" and a GPU" if self._GPUS else "")
            raise ValueError(f"[ray] no node has {needs}")
        return max(slots, 1)


class GpuWorkers(Workers):
    """A process keeps the GPU that it first used, whichever Ray assigns to its next task. A new
    process for each tile would spend its time starting CUDA, so each GPU gets an actor."""

    _GPUS = 1

    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        self._actors: dict[Any, Any] = {}  # by the reference of their latest call

    def submit(self, function: Callable[..., object], *arguments: object) -> Any:
        """Waits for an idle actor, so that no call queues for a GPU that another job holds."""
        for _ in range(self.count_slots() - len(self._actors)):
            actor = _Actor.options(num_cpus=self.threads).remote()
            self._actors[actor.call.remote(int)] = actor
        (done,), _ = ray.wait(list(self._actors), fetch_local=False)
        actor = self._actors.pop(done)
        result = actor.call.remote(function, *arguments)
        self._actors[result] = actor
        return result

    def close(self) -> None:
        while self._actors:
            ray.kill(self._actors.popitem()[1])


def _apply(function: Callable[..., object], *arguments: object) -> object:
    return function(*arguments)


class _Applier:
    def call(self, function: Callable[..., object], *arguments: object) -> object:
        return function(*arguments)


_Task: Any = ray.remote(_apply)
_Actor: Any = ray.remote(num_gpus=1, max_restarts=-1, max_task_retries=_RETRIES)(_Applier)
