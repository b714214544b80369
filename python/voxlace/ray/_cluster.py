"""Starts or joins a Ray cluster."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import ray
from ray._private import node, ray_constants

LOOPBACK = "127.0.0.1"


@contextmanager
def cluster(address: str | None = None, **options: Any) -> Iterator[None]:
    """Ray for the length of a block: the cluster at `address` or else at `RAY_ADDRESS`, which
    `ray job submit` sets. With neither, it is a new one on this machine.

    A new one listens on loopback alone, and has no dashboard and no usage statistics. If this
    process is connected already, it stays so. `options` go to `ray.init`.
    """
    if ray.is_initialized():
        if address is not None or options:
            raise ValueError("[ray] this process is connected already, so it takes no address")
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS") or None
    try:
        if address in (None, "local"):
            _start_private(options)
        else:
            ray.init(address, **options)
        yield
    finally:
        ray.shutdown()


def _start_private(options: dict[str, Any]) -> None:
    # Ray has no public setting for either. Its API server asks cloud metadata services about the
    # machine even with the dashboard and statistics off, and on Linux it swaps a loopback address
    # for one that other machines can reach.
    with ExitStack() as undo:
        for name in "RAY_USAGE_STATS_ENABLED", ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR:
            undo.callback(_set_variable, name, os.environ.get(name))
            _set_variable(name, "0")
        for owner, name, value in (
            (ray_constants, "ENABLE_RAY_CLUSTER", False),
            (node.Node, "start_api_server", lambda *arguments, **keywords: None),
        ):
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        ray.init("local", include_dashboard=False, _node_ip_address=LOOPBACK, **options)


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
