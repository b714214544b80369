"""Starts or joins a Ray cluster."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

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
    environment = {"RAY_USAGE_STATS_ENABLED": "0", ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}
    with (
        mock.patch.dict(os.environ, environment),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        mock.patch.object(node.Node, "start_api_server"),
    ):
        ray.init("local", include_dashboard=False, _node_ip_address=LOOPBACK, **options)
