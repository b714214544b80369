"""A model file's checksum, and the files that were written before there was one."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import voxlace as vl

FORMAT_1 = Path(__file__).parents[2] / "models/ground.safetensors"


@pytest.fixture
def saved(tmp_path):
    vl.load(FORMAT_1)._native.save(tmp_path / "net.safetensors")
    return tmp_path / "net.safetensors"


def metadata_of(path):
    with safe_open(path, "np") as file:
        return file.metadata()


def test_a_file_of_format_1_opens_and_is_saved_whole(saved):
    older = metadata_of(FORMAT_1)
    assert older.keys() == {"voxlace.version", "voxlace.graph"} and older["voxlace.version"] == "1"
    assert metadata_of(saved)["voxlace.graph"] == older["voxlace.graph"]
    np.testing.assert_equal(load_file(saved), load_file(FORMAT_1))
    scan = vl.simulation.simulate_scan(sensor="beams16")
    labels = vl.load(FORMAT_1)(scan.points)
    assert np.mean(labels == scan.ground) > 0.9
    np.testing.assert_array_equal(vl.load(saved)(scan.points), labels)


def test_the_checksum_is_as_documented(saved):
    metadata = metadata_of(saved)
    stated = metadata.pop("voxlace.crc32")
    parts = [text.encode() for entry in sorted(metadata.items()) for text in entry]
    for name, array in sorted(load_file(saved).items()):
        shape = np.array(array.shape, "<i8").tobytes()
        parts += [name.encode(), array.dtype.name.encode(), shape, array.tobytes()]
    assert int(stated) == zlib.crc32(b"".join(struct.pack("<Q", len(p)) + p for p in parts))


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        (None, None),
        (b"[0.2,0.2,0.1]", b"[0.2,0.2,0.3]"),
        (b'"voxlace.version":"2"', b'"voxlace.version":"1"'),
        (b"voxlace.crc32", b"voxlace.crc33"),
        (b'"F16"', b'"I16"'),
    ],
    ids=["weights", "graph", "version", "checksum", "type"],
)
def test_a_damaged_file_is_refused(saved, older, newer):
    data = saved.read_bytes()
    if older is None:
        saved.write_bytes(data[:500_000] + bytes(4096) + data[504_096:])
    else:
        saved.write_bytes(data.replace(older, newer, 1))
    with pytest.raises(ValueError, match=r"net\.safetensors.*damaged.*checksum.*export it again"):
        vl.load(saved)


def test_another_writer_may_lay_the_file_out_anew(saved):
    save_file(load_file(saved), saved.with_stem("copy"), metadata_of(saved))
    assert vl.load(saved.with_stem("copy")).parameters == vl.load("ground").parameters
