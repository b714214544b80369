"""Writes small valid files for each fuzz target to start from: python fuzz/seeds.py FOLDER"""

import json
import os
import string
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from safetensors.numpy import save

import voxlace as vl

Seeds = Iterator[tuple[str, bytes]]
LARGEST = 8192
TARGETS = {".csv": "text", ".pts": "text", ".txt": "text", ".xyz": "text", ".mtx": "market"}


def point_files(folder: Path) -> Seeds:
    random = np.random.default_rng(0)
    cloud = vl.io.PointCloud(random.random((9, 3), np.float32), {"id": np.arange(9)})
    choices: list[tuple[str, Any]] = [(".ply", "text"), (".pcd", "text"), (".pcd", "compressed")]
    choices += [(f".{name}", None) for name in ("ply", "pcd", "npy", "npz", "bin", "csv", "pts")]
    for extension, encoding in choices:
        vl.io.write_points(folder / f"a{extension}", cloud, encoding=encoding)
        yield TARGETS.get(extension, extension[1:]), (folder / f"a{extension}").read_bytes()
    for point_format in range(11):
        notes = vl.io.LasRecord(b"LASF_Projection", 2112, b"", b"WKT", point_format % 2 == 0)
        cloud.las = vl.io.LasHeader(min(point_format // 2 + 1, 5), point_format, records=[notes])
        for name in ("las", "laz"):
            vl.io.write_points(folder / f"a.{name}", cloud)
            yield name, (folder / f"a.{name}").read_bytes()
    np.savez_compressed(folder / "a.npz", points=np.asfortranarray(cloud.positions), n=np.eye(9, 2))
    yield "npz", (folder / "a.npz").read_bytes()
    yield "bin", random.random((90, 3), np.float32).tobytes()
    yield "text", b",0,1,2\n-,-,-,-\n0, 1,5, 2,5, -1.#IND\n"
    yield "text", 'Title\n"Y (m)";X;Z;note\n1.000,5;2;3;"a\nb"\n4;5;6;NA\n'.encode("utf-16")


def coordinate_systems() -> Seeds:
    heights = b'VERTCRS["H",AXIS["h",up,LENGTHUNIT["metre",1]]]'
    yield "units", b'COMPD_CS["C",PROJCS["P",GEOGCS["G"],UNIT["foot",0.3048]],' + heights + b"]"
    keys = [(1, 1, 0, 4), (1026, 34737, 9, 0), (3076, 0, 1, 32767), (3077, 34736, 1, 5)]
    yield "units", np.array([*keys, (4096, 0, 1, 6360)], "<u2").tobytes() + np.float64(2).tobytes()


def matrix_files(folder: Path) -> Seeds:
    matrix = scipy.sparse.coo_array(np.eye(4, k=1) + np.eye(4, k=-1))
    for layout in ("csr", "csc", "coo", "bsr", "dia"):
        scipy.sparse.save_npz(folder / "a.npz", matrix.asformat(layout), compressed=False)
        yield "scipy", (folder / "a.npz").read_bytes()
    for name in ("a.mtx", "a.mtx.gz"):
        vl.io.write_matrix(folder / name, matrix, symmetry="symmetric")
        yield "market", (folder / name).read_bytes()


def model_files() -> Seeds:
    nodes = [
        {
            "name": "v",
            "op": "voxelize",
            "inputs": ["p"],
            "voxel_size": 1,
            "features": ["occupancy"],
        },
        {"name": "s", "op": "subm_conv", "inputs": ["v"], "kernel_size": [1, 1, 3], "weight": "w"},
        {"name": "t", "op": "pool", "inputs": ["s", "v"], "mode": "avg", "tent": False},
        {"name": "g", "op": "global_pool", "inputs": ["t"], "batch_size": 1},
        {"name": "b", "op": "broadcast_mul", "inputs": ["t", "g"]},
        {"name": "l", "op": "argmax", "inputs": ["b", "p"]},
    ]
    inputs = [{"name": "p", "kind": "points", "dims": 3}]
    graph = json.dumps({"inputs": inputs, "nodes": nodes, "outputs": [{"name": "l", "value": "l"}]})
    weights = {"w": np.ones((3, 1, 2), np.float32)}
    yield "model", save(weights, {"voxlace.version": "1", "voxlace.graph": graph})
    yield "graph", graph.encode() + b"\0" + save(weights)


def array_graphs() -> Seeds:
    steps: list[tuple[str, str, dict[str, Any]]] = [
        ("size", "x", {"axis": 0, "source": "Net, net.py:1"}),
        ("constant", "", {"value": "-inf", "dtype": "float16"}),
        ("constant", "", {"array": "w"}),
        ("arange", "a", {"shape": [None]}),
        ("expand", "ba", {"shape": [None, 3]}),
        ("slice", "xa", {"axis": 0, "bounds": [-9, None], "step": 2}),
        ("elementwise", "xex", {"function": "where"}),
        ("reshape", "g", {"shape": [-1]}),
        ("permute", "c", {"axes": [1, 0]}),
        ("concat", "fi", {"axis": 0}),
        ("matmul", "jc", {}),
        ("reduce", "k", {"function": "argmax", "axis": 1}),
        ("scan", "l", {"function": "sum", "axis": 0}),
        ("argsort", "h", {"axis": 0, "descending": True}),
        ("nonzero", "n", {}),
        ("searchsorted", "mo", {"side": "right"}),
        ("take", "xd", {}),
        ("scatter", "edq", {"function": "max"}),
        ("check", "p", {"message": "no"}),
        ("cast", "r", {"dtype": "float32"}),
        ("integers", "d", {}),
        ("points", "tu", {"dims": 3}),
        ("features", "v", {"channels": 3}),
    ]
    nodes = [
        {"name": name, "op": op, "inputs": list(inputs), **attributes}
        for name, (op, inputs, attributes) in zip(string.ascii_lowercase, steps, strict=False)
    ]
    inputs = [{"name": "x", "kind": "tensor", "dtype": "float32", "shape": [None, 3]}]
    graph = json.dumps({"inputs": inputs, "nodes": nodes, "outputs": [{"name": "y", "value": "w"}]})
    weights = {"w": np.ones((3, 3), np.int64)}
    yield "model", save(weights, {"voxlace.version": "1", "voxlace.graph": graph})
    yield "graph", graph.encode() + b"\0" + save(weights)


def public_files(data: Path) -> Seeds:
    for path in sorted(data.glob("files/*/*")):
        target = TARGETS.get(path.suffix, path.suffix[1:])
        if target not in ("md", "json"):
            yield target, path.read_bytes()[:LARGEST]
    for path in sorted(data.glob("lattice/**/graph.mlir")):
        weights = path.with_name("weights.safetensors").read_bytes()
        yield "lattice", path.read_bytes() + b"\0" + weights


def main() -> None:
    data = Path(os.environ.get("VOXLACE_DATA", "../shared/data"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        seeds = [*point_files(folder), *matrix_files(folder), *model_files()]
        seeds += [*array_graphs(), *coordinate_systems(), *public_files(data)]
    for number, (target, contents) in enumerate(seeds):
        corpus = Path(sys.argv[1], target)
        corpus.mkdir(parents=True, exist_ok=True)
        (corpus / f"seed-{number}").write_bytes(contents)


if __name__ == "__main__":
    main()
