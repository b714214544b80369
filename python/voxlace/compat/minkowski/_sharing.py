"""The mode in which all new tensors share one manager."""

from voxlace.compat.minkowski._enums import MinkowskiAlgorithm, SparseTensorOperationMode
from voxlace.compat.minkowski._manager import CoordinateManager

_mode = SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER
_shared: CoordinateManager | None = None


def set_sparse_tensor_operation_mode(operation_mode: SparseTensorOperationMode) -> None:
    global _mode
    _mode = SparseTensorOperationMode(operation_mode)


def sparse_tensor_operation_mode() -> SparseTensorOperationMode:
    return _mode


def global_coordinate_manager() -> CoordinateManager | None:
    return _shared


def set_global_coordinate_manager(coordinate_manager: CoordinateManager | None) -> None:
    global _shared
    _shared = coordinate_manager


def clear_global_coordinate_manager() -> None:
    """The next tensor starts a new manager, and so takes the keys that layers land on."""
    set_global_coordinate_manager(None)


def manager_for_new_tensor(dims: int, algorithm: MinkowskiAlgorithm | None) -> CoordinateManager:
    is_sharing = _mode is SparseTensorOperationMode.SHARE_COORDINATE_MANAGER
    if is_sharing and _shared is not None:
        return _shared
    manager = CoordinateManager(dims, minkowski_algorithm=algorithm)
    if is_sharing:
        set_global_coordinate_manager(manager)
    return manager
