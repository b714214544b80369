"""Readers and writers. What either side writes is checked by reading it with the peer."""

from pathlib import Path
from typing import Any

import laspy
import numpy as np
import plyfile
import scipy.io
import scipy.sparse
from numpy.lib import recfunctions
from pypcd4 import pypcd4

from bench.operators.case import Call, Case, Timed, Untimed
from bench.operators.cases.matrices import on_host
from voxlace import io

XYZ = ["x", "y", "z"]


def write_las(path: Path, points: Any) -> None:
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.scales, header.offsets = np.full(3, 1e-3), points.min(0)
    las = laspy.LasData(header)
    las.xyz = points
    las.write(path)


def read_las(path: Path) -> Any:
    return laspy.read(path).xyz


def write_ply(path: Path, points: Any) -> None:
    records = recfunctions.unstructured_to_structured(points, names=XYZ)
    plyfile.PlyData([plyfile.PlyElement.describe(records, "vertex")]).write(path)


def read_ply(path: Path) -> Any:
    vertices = plyfile.PlyData.read(path)["vertex"]
    return np.stack([vertices[axis] for axis in XYZ], 1)


# For each extension, the peer's writer and its reader.
POINT_FORMATS: dict[str, tuple[Call, Call]] = {
    "las": (write_las, read_las),
    "laz": (write_las, read_las),
    "ply": (write_ply, read_ply),
    "pcd": (
        lambda path, points: pypcd4.PointCloud.from_xyz_points(points).save(
            path, pypcd4.Encoding.BINARY
        ),
        lambda path: pypcd4.PointCloud.from_path(path).numpy(XYZ),
    ),
    "xyz": (lambda path, points: np.savetxt(path, points, "%.9g"), np.loadtxt),
    "npy": (np.save, np.load),
    "npz": (
        lambda path, points: np.savez(path, points=points),
        lambda path: np.load(path)["points"],
    ),
    "bin": (
        lambda path, points: np.pad(points, ((0, 0), (0, 1))).tofile(path),
        lambda path: np.fromfile(path, np.float32).reshape(-1, 4)[:, :3].copy(),
    ),
}
MATRIX_FORMATS: dict[str, tuple[Call, Call]] = {
    "mtx": (scipy.io.mmwrite, lambda path: scipy.io.mmread(path, spmatrix=False)),
    "npz": (scipy.sparse.save_npz, scipy.sparse.load_npz),
}


def reading(read: Call, write: Call, path: Path, content: Any) -> Timed:
    write(path, content)
    return Timed(read, path)


def writing(read: Call, write: Call, path: Path, content: Any) -> Untimed:
    path.unlink(missing_ok=True)  # Some file systems wait for the disk when a file is replaced.
    write(path, content)
    return Untimed(read, path)


def point_cases(extension: str, write: Call, read: Call) -> dict[str, Case]:
    def call(how: Call, read: Call, write: Call) -> Call:
        return lambda folder, points: how(read, write, folder / f"points.{extension}", points)

    return {
        f"io.read_points, {extension}": on_host(
            call(reading, lambda path: io.read_points(path).positions, write),
            numpy=call(reading, read, write),
        ),
        f"io.write_points, {extension}": on_host(
            call(writing, read, io.write_points), numpy=call(writing, read, write)
        ),
    }


def matrix_cases(extension: str, write: Call, read: Call) -> dict[str, Case]:
    name = f"matrix.{extension}"
    return {
        f"io.read_matrix, {extension}": on_host(
            lambda folder, M: reading(io.read_matrix, write, folder / name, M),
            numpy=lambda folder, M: reading(read, write, folder / name, M),
        ),
        f"io.write_matrix, {extension}": on_host(
            lambda folder, A: writing(read, io.write_matrix, folder / name, A),
            numpy=lambda folder, M: writing(read, write, folder / name, M),
        ),
    }


CASES = {
    name: case
    for cases, formats in ((point_cases, POINT_FORMATS), (matrix_cases, MATRIX_FORMATS))
    for extension, peer in formats.items()
    for name, case in cases(extension, *peer).items()
}
