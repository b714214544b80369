"""Point files and matrix files. A file's extension names its format."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal, NamedTuple

from voxlace import _core
from voxlace._arguments import as_names
from voxlace._files import column_count, field_names, flags_as_arguments, numpy_place, warn
from voxlace._types import Array
from voxlace.sparse import COO, SparseMatrix, from_scipy

__all__ = [
    "LasHeader",
    "LasRecord",
    "PcdHeader",
    "PointCloud",
    "read_matrix",
    "read_points",
    "write_matrix",
    "write_points",
]


class LasRecord(NamedTuple):
    """A variable-length record. The coordinate system is in those of b"LASF_Projection"."""

    user: bytes
    id: int
    description: bytes
    data: bytes
    extended: bool = False


@dataclass
class LasHeader:
    """What a LAS or LAZ file holds beside its points."""

    minor_version: int = 4
    point_format: int = 6
    scale: Sequence[float] = (0.001, 0.001, 0.001)
    """A coordinate is stored as the integer (x - offset) / scale."""
    offset: Sequence[float] = (0.0, 0.0, 0.0)
    records: list[LasRecord] = field(default_factory=list)
    identity: bytes = b""
    """The header's bytes from the source id to the creation date, or none."""
    time_offset: int = 0
    """In version 1.5, the millions of seconds that were subtracted from GPS times."""


class PcdHeader(NamedTuple):
    """An organised cloud's shape, and the sensor's position and quaternion."""

    width: int
    height: int
    viewpoint: Sequence[float] = (0, 0, 0, 1, 0, 0, 0)


@dataclass(eq=False)
class PointCloud:
    """Points, and what a file holds for each beside x, y and z."""

    positions: Array
    """(N, 3): float32, or float64 if the file's coordinates need it."""

    fields: dict[str, Array] = field(default_factory=dict)
    """(N,) each, in the file's order and types."""

    las: LasHeader | None = None
    pcd: PcdHeader | None = None
    """Each is read from a file of its format, and kept when one is written."""

    ply: bytes | None = field(default=None, repr=False)
    """A PLY file's comments, faces and other elements, as a PLY file without the points. All but
    the comments are written only while the number of points is the same."""

    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """Of each field that has several values for a point. It is among `fields` as name_0, name_1,
    and so on; PCD and NumPy files join those again."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"shapes": {}} | state)  # Pickles of 0.1.0 have no shapes.


def read_points(
    path: str | PathLike[str],
    *,
    columns: int | None = None,
    fields: Sequence[str] | None = None,
    decimal: Literal["point", "comma"] | None = None,
) -> PointCloud:
    """Every point of the file, finite or not, as NumPy arrays.

    `columns` is for .bin files. By default it is 4, or 5 for .pcd.bin; a file whose values plainly
    repeat at another width is read at that one, and one that leaves its width open is refused.
    `fields` names a text file's leading columns ("_" leaves one out), and `decimal` its decimal
    mark.
    """
    with flags_as_arguments():
        positions, values, messages, las, pcd, ply, shapes = _core.read_points(
            numpy_place(), fspath(path), column_count(columns), field_names(fields), decimal
        )
    warn(messages, stacklevel=2)
    cloud = PointCloud(positions, dict(values), pcd=PcdHeader(*pcd) if pcd else None, ply=ply)
    cloud.shapes = {name: tuple(shape) for name, shape in shapes.items()}
    if las:
        cloud.las = LasHeader(*las[:4], [LasRecord(*record) for record in las[4]], *las[5:])
    return cloud


def write_points(
    path: str | PathLike[str],
    points: PointCloud | Array,
    fields: Mapping[str, Array] | None = None,
    *,
    encoding: Literal["binary", "text", "compressed"] | None = None,
) -> None:
    """Writes a cloud or (N, 3) positions, with `fields` added or replaced.

    The arrays are on the host. PLY and PCD are binary unless `encoding` says otherwise. A failure
    leaves an older file whole.
    """
    cloud = points if isinstance(points, PointCloud) else PointCloud(points)
    if fields is not None and not isinstance(fields, Mapping):
        raise TypeError(f"[fields] needs a dict of arrays by name, not {type(fields).__name__}")
    arrays = {**cloud.fields, **(fields or {})}
    named = [(name, arrays[name]) for name in as_names(list(arrays), "fields")]
    las = astuple(cloud.las) if cloud.las else None
    _core.write_points(
        fspath(path), cloud.positions, named, las, cloud.pcd, cloud.ply, cloud.shapes, encoding
    )


def read_matrix(
    path: str | PathLike[str], *, decimal: Literal["point", "comma"] | None = None
) -> COO:
    """A Matrix Market file (.mtx, .mtx.gz) or SciPy's .npz, in NumPy arrays.

    Symmetry is expanded, duplicates are added, and entries are in row-major order. Integers and
    patterns become float64.
    """
    with flags_as_arguments():
        return COO(*_core.read_matrix(numpy_place(), fspath(path), decimal))


def write_matrix(
    path: str | PathLike[str],
    matrix: SparseMatrix | Any,
    *,
    format: Literal["coordinate", "array", "csr", "csc", "coo", "bsr", "dia"] | None = None,
    field: Literal["real", "complex", "integer", "pattern"] | None = None,
    symmetry: Literal["general", "symmetric", "skew-symmetric", "hermitian"] | None = None,
) -> None:
    """Writes a matrix of voxlace's or SciPy's, on any device, with duplicates added.

    `field`, `symmetry` and the first two formats are Matrix Market's; a matrix that does not have
    them is refused. An .npz holds a COO as such and all else as CSR, unless `format` is given.
    """
    own = matrix if isinstance(matrix, SparseMatrix) else from_scipy(matrix)
    if format is None and Path(path).suffix.lower() == ".npz":
        format = "coo" if isinstance(own, COO) else "csr"
    own.check()
    coo = own.tocoo()
    arrays = (coo.rows, coo.cols, coo.values, coo.shape, coo.active_nnz)
    _core.write_matrix(fspath(path), *arrays, format or "", field or "", symmetry or "")
