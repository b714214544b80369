"""Each limit is refused by name, by a process that may not take more than 1 GB."""

import gzip
import io
import json
import os
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest

import voxlace as vl

HUGE = 10**12
XYZ = "property float x\nproperty float y\nproperty float z\n"
PCD = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\n"
MTX = "%%MatrixMarket matrix {} real general\n"
LONG = 2**24 + 99


def capped(*command):
    shell = ["bash", "-c", 'ulimit -v 1000000; exec "$@"', "capped", *command]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(shell, capture_output=True, text=True, env=environment)


def ply(count, encoding="binary_little_endian", more=""):
    return f"ply\nformat {encoding} 1.0\nelement vertex {count}\n{XYZ}{more}end_header\n1 2 3\n"


def npy(shape, description="'<f4'"):
    header = f"{{'descr':{description},'fortran_order':False,'shape':{shape}}}".encode()
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header


def las(count):
    header = bytearray(b"LASF".ljust(375, b"\0"))
    struct.pack_into("<BB", header, 24, 1, 4)
    struct.pack_into("<HIIBH", header, 94, 375, 375, 0, 6, 30)
    struct.pack_into("<3d", header, 131, 1, 1, 1)
    struct.pack_into("<Q", header, 247, count)
    return bytes(header) + bytes(30)


def model(graph):
    header = json.dumps({"__metadata__": {"voxlace.version": "1", "voxlace.graph": graph}})
    return struct.pack("<Q", len(header)) + header.encode()


def npz(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, contents in members.items():
            archive.writestr(f"{name}.npy", contents)
    return buffer.getvalue()


def deflated(start, filler, mebibytes=900):
    """A deflate stream whose blocks stand alone, so that one is made and then repeated."""
    packer = zlib.compressobj(wbits=-15)
    first = packer.compress(start) + packer.flush(zlib.Z_FULL_FLUSH)
    block = packer.compress(filler * (2**20 // len(filler))) + packer.flush(zlib.Z_FULL_FLUSH)
    return first + block * mebibytes + packer.flush(), len(start) + mebibytes * 2**20


def gzip_bomb(start, filler):
    packed, size = deflated(start.encode(), filler)
    return gzip.compress(b"")[:10] + packed + struct.pack("<II", 0, size)


def npz_bomb():
    packed, size = deflated(npy((900 * 2**20 // 12, 3)), b"\0")
    archive = bytearray(npz(points=packed))
    entry = archive.rindex(b"PK\1\2")
    struct.pack_into("<H", archive, entry + 10, zipfile.ZIP_DEFLATED)
    struct.pack_into("<I", archive, entry + 24, size)
    return archive


def scipy_npz(**members):
    shape = npy((2,), "'<i8'") + struct.pack("<2q", 9, 9)
    return npz(format=npy((), "'|S3'") + b"coo", shape=shape, **members)


def lzf_bomb(points):
    header = f"{PCD}POINTS {points}\nDATA binary_compressed\n".encode()
    return header + struct.pack("<II", 2, 12 * points) + b"\0\0"


CASES = {
    "points.ply": ("kMaxRows", lambda: ply(HUGE)),
    "text.ply": ("kMaxRows", lambda: ply(HUGE, "ascii")),
    "points.pcd": ("kMaxRows", lambda: f"{PCD}POINTS {HUGE}\nDATA binary\n"),
    "grid.pcd": ("kMaxRows", lambda: f"{PCD}WIDTH 1000000\nHEIGHT 1000000\nDATA ascii\n"),
    "points.las": ("kMaxRows", lambda: las(HUGE)),
    "points.laz": ("kMaxRows", lambda: las(HUGE)),
    "points.npy": ("kMaxRows", lambda: npy((HUGE, 3))),
    "points.npz": ("kMaxRows", lambda: npz(points=npy((HUGE, 3)))),
    "points.pts": ("kMaxRows", lambda: f"{HUGE}\n1 2 3\n"),
    "entries.mtx": ("kMaxRows", lambda: MTX.format("coordinate") + f"9 9 {HUGE}\n"),
    "cells.mtx": ("kMaxRows", lambda: MTX.format("array") + f"{HUGE} {HUGE}\n"),
    "short.ply": ("cut off", lambda: ply(10**9)),
    "short.pcd": ("cut off", lambda: f"{PCD}POINTS {10**9}\nDATA ascii\n"),
    "short.las": ("cut off", lambda: las(10**9)),
    "short.pts": ("cut off", lambda: f"{10**9}\n1 2 3\n"),
    "short.mtx": ("cut off", lambda: MTX.format("coordinate") + f"9 9 {10**9}\n"),
    "short.npz": ("cut off", lambda: scipy_npz(data=npy((HUGE,)))),
    "fields.ply": ("kMaxFields", lambda: ply(1, more="property int a\n" * 5000)),
    "fields.pcd": ("kMaxFields", lambda: f"{PCD}COUNT 1 1 {HUGE}\nPOINTS 1\nDATA binary\n"),
    "fields.npy": ("kMaxFields", lambda: npy((1, HUGE))),
    "fields.csv": ("kMaxFields", lambda: "1," * 5000),
    "fields.npz": ("kMaxFields", lambda: npz(**{f"a{i}": b"" for i in range(5000)})),
    "header.npz": ("kMaxHeaderBytes", lambda: npz(**{f"{i:060000}": b"" for i in range(300)})),
    "header.ply": ("kMaxHeaderBytes", lambda: ply(1, more=("comment".ljust(999) + "\n") * 17_000)),
    "header.npy": ("kMaxHeaderBytes", lambda: b"\x93NUMPY\2\0\xff\xff\xff\xff"),
    "header.safetensors": ("kMaxHeaderBytes", lambda: struct.pack("<Q", HUGE) + b"{}"),
    "literals.npy": ("malformed", lambda: npy("(" + "1," * 2**22 + ")")),
    "line.xyz": ("kMaxLineBytes", lambda: "1" * 2**21),
    "nesting.safetensors": ("kMaxNesting", lambda: model("[" * 10**5)),
    "nodes.safetensors": (
        "kMaxGraphNodes",
        lambda: model(json.dumps({"inputs": [], "outputs": [], "nodes": [0] * 10**5})),
    ),
    "bomb.npz": ("kMaxExpansion", npz_bomb),
    "bomb.mtx.gz": ("kMaxExpansion", lambda: gzip_bomb(MTX.format("array") + "1 1\n", b"\n")),
    "cells.mtx.gz": (
        "kMaxExpansion",
        lambda: gzip_bomb(MTX.format("array") + "9999 9999\n", b"0\n"),
    ),
    "bomb.pcd": ("does not unpack", lambda: lzf_bomb(300_000_000)),
}


@pytest.mark.parametrize("name", CASES)
def test_a_file_beyond_a_limit(command, tmp_path, name):
    limit, make = CASES[name]
    contents = make()
    (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    done = capped(command, "info", tmp_path / name)
    assert done.returncode == 1 and limit in done.stderr, done.stderr


def test_an_export_beyond_a_limit(command, tmp_path):
    (tmp_path / "graph.mlir").write_text(" " * LONG)
    assert "kMaxGraphBytes" in capped(command, "info", tmp_path).stderr


RELATIONS = """
import numpy as np, voxlace as vl
vl.set_num_threads(1)
block = np.indices((1, 64, 64, 64), np.int32).reshape(4, -1).T
for attempt in (
    lambda: vl.ops.build_submanifold_kernel_relation(block, kernel_size=101),
    lambda: vl.ops.build_submanifold_kernel_relation(block, kernel_size=31),
    lambda: vl.ops.build_generative_relation(block, kernel_size=31),
):
    try:
        attempt()
    except ValueError as error:
        print(error)
"""


def test_a_relation_beyond_a_limit():
    done = capped(sys.executable, "-c", RELATIONS)
    lines = done.stdout.splitlines()
    assert len(lines) == 3, done.stderr
    for line, limit in zip(lines, ["kMaxTaps", "kMaxEdges", "kMaxRows"], strict=True):
        assert limit in line


@pytest.mark.parametrize("name", ["out.las", "out.npz"])
def test_a_write_that_fails_leaves_only_the_older_file(command, tmp_path, name):
    """A cap on file size stops the command in the middle of its output."""
    vl.io.write_points(tmp_path / "in.npy", np.random.default_rng(0).random((9000, 3)))
    (tmp_path / name).write_text("older")
    script = 'ulimit -c 0 -f 100; exec "$@"'
    run = [command, "run", "ground", "in.npy", "-o", name, "--device", "cpu"]
    done = subprocess.run(["bash", "-c", script, "capped", *run], cwd=tmp_path, capture_output=True)
    assert done.returncode == 1 and f"[{name}] cannot be written".encode() in done.stderr
    assert sorted(os.listdir(tmp_path)) == ["in.npy", name]
    assert (tmp_path / name).read_text() == "older"
