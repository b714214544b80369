"""PCD in its three encodings, against pypcd4 in both directions."""

import numpy as np
import pypcd4
import pytest

import voxlace as vl

ENCODINGS = {"text": "ascii", "binary": "binary", "compressed": "binary_compressed"}
TYPES = {"ring": "u1", "x": "f4", "t": "f8", "y": "f4", "z": "f4", "id": "i8", "gain": "i2"}
HEADER = "FIELDS x _ y z n\nSIZE 4 1 4 4 2\nTYPE F U F F I\nCOUNT 1 3 1 1 2\nWIDTH 1\nHEIGHT 2\n"


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_each_encoding_is_read_and_written(tmp_path, encoding):
    random = np.random.default_rng(0)
    columns = {name: (random.integers(0, 9, 500) / 4).astype(code) for name, code in TYPES.items()}
    theirs = pypcd4.PointCloud.from_points(
        list(columns.values()), list(TYPES), [c.dtype.type for c in columns.values()]
    )
    theirs.save(tmp_path / "a.pcd", pypcd4.Encoding(ENCODINGS[encoding]))
    assert f"DATA {ENCODINGS[encoding]}\n".encode() in (tmp_path / "a.pcd").read_bytes()
    cloud = vl.io.read_points(tmp_path / "a.pcd")
    assert cloud.positions.dtype == np.float32

    cloud.pcd = vl.io.PcdHeader(100, 5, (1, 2, 3, 0, 1, 0, 0))
    vl.io.write_points(tmp_path / "b.pcd", cloud, encoding=encoding)
    back = pypcd4.PointCloud.from_path(tmp_path / "b.pcd")
    assert (back.metadata.height, back.metadata.viewpoint) == (5, cloud.pcd.viewpoint)
    assert back.metadata.data.value == ENCODINGS[encoding]
    for name, values in columns.items():
        np.testing.assert_array_equal(back.pc_data[name], values, strict=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "data",
    [
        b"ascii\n1 0 0 0 2 3 4 5\nnan 0 0 0 7 8 9 10",
        b"ascii\r\n1 2 3 4 5\r\n\r\nnan 7 8 9 10\r\n",
        b"binary\n"
        + np.array(
            [(1, b"", 2, 3, 4, 5), (np.nan, b"", 7, 8, 9, 10)], "f4,S3,f4,f4,i2,i2"
        ).tobytes()
        + bytes(99),
    ],
    ids=["padded", "unpadded", "binary"],
)
def test_padding_counts_and_holes(tmp_path, data):
    (tmp_path / "a.pcd").write_bytes(HEADER.encode() + b"DATA " + data)
    cloud = vl.io.read_points(tmp_path / "a.pcd")
    np.testing.assert_array_equal(cloud.positions, [[1, 2, 3], [np.nan, 7, 8]])
    assert {name: v.tolist() for name, v in cloud.fields.items()} == {"n_0": [4, 9], "n_1": [5, 10]}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_field_of_several_values_stays_one(tmp_path, encoding):
    (tmp_path / "a.pcd").write_text(HEADER + "DATA ascii\n1 2 3 4 5\n6 7 8 9 10\n")
    cloud, more = vl.io.read_points(tmp_path / "a.pcd"), dict.fromkeys(["m_0", "m_1"], np.ones(2))
    vl.io.write_points(tmp_path / "b.pcd", cloud, more, encoding=encoding)
    header, data = (tmp_path / "b.pcd").read_bytes().split(f"DATA {ENCODINGS[encoding]}\n".encode())
    assert b"FIELDS x y z n m_0 m_1\n" in header and b"COUNT 1 1 1 2 1 1\n" in header
    back = vl.io.read_points(tmp_path / "b.pcd")
    np.testing.assert_equal(back.fields, cloud.fields | more)
    if encoding == "binary":
        assert np.frombuffer(data, "3f4,2i2,2f8")["f1"].tolist() == [[4, 5], [9, 10]]


@pytest.mark.parametrize("name", ["a.pcd", "a.ply", "a.csv"])
def test_text_keeps_the_bits_of_a_packed_colour(tmp_path, name):
    colour = np.array([0xFFFF8040], "u4")
    fields = {"rgb": colour.view("f4")}
    vl.io.write_points(tmp_path / name, np.zeros((1, 3)), fields, encoding="text")
    assert vl.io.read_points(tmp_path / name).fields["rgb"].tolist() == colour.tolist()


def test_binary_points_beyond_the_declared_count_are_not_lost_silently(tmp_path):
    header = b"FIELDS x y z\nPOINTS 1\nDATA binary\n"
    (tmp_path / "a.pcd").write_bytes(header + np.ones((3, 3), "f4").tobytes())
    with pytest.warns(UserWarning, match="24 bytes after"):
        assert len(vl.io.read_points(tmp_path / "a.pcd").positions) == 1


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (HEADER.replace("SIZE 4 1", "SIZE 1") + "DATA ascii\n", "size line needs 5 values"),
        (HEADER.replace("SIZE 4", "SIZE 3") + "DATA ascii\n", "PCD does not define"),
        (HEADER + "DATA zipped\n", "not one of binary, ascii"),
        (HEADER + "DATA ascii\n1 2 3 4 5\n1 2 3 4 5.5\n", 'line 9: "n_1" is "5.5"'),
        (HEADER + "DATA binary\n" + "a" * 37, "cut off"),
        (HEADER + "DATA binary_compressed\n\2\0\0\0 \0\0\0\0a", "does not unpack to 32 bytes"),
    ],
    ids=range(6),
)
def test_bad_pcd_names_the_cause(tmp_path, contents, cause):
    (tmp_path / "a.pcd").write_text(contents)
    with pytest.raises(ValueError, match=cause):
        vl.io.read_points(tmp_path / "a.pcd")
