"""`voxlace run` over many files, or the tiles of large ones, on Ray. A rerun resumes."""

try:
    import ray as _ray  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("voxlace.ray needs Ray: pip install ray", name="ray") from error

from voxlace.ray._cluster import cluster
from voxlace.ray._driver import Outcome
from voxlace.ray._run import run

__all__ = ["Outcome", "cluster", "run"]
