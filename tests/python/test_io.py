"""PLY, NumPy and raw point files, against NumPy and plyfile."""

import io
import pickle
import struct
import zipfile

import numpy as np
import plyfile
import pytest

import voxlace as vl

PLY_TYPES = {"i1": "char", "u1": "uint8", "i2": "int16", "u2": "ushort", "i4": "int", "u4": "uint"}
PLY_TYPES |= {"f4": "float32", "f8": "double"}


def records(order="<", coordinate="f4", count=9):
    types = [("red", "u1"), ("Z", coordinate), ("X", coordinate), ("t", "f8"), ("Y", coordinate)]
    table = np.zeros(count, [(name, order + code) for name, code in types])
    random = np.random.default_rng(0)
    for name, _ in types:
        table[name] = random.integers(0, 400, count) / 4
    return table


def assert_holds(cloud, table):
    np.testing.assert_array_equal(cloud.positions, np.stack([table[a] for a in "XYZ"], 1))
    assert list(cloud.fields) == ["red", "t"]
    for name, values in cloud.fields.items():
        assert values.dtype == table[name].dtype.newbyteorder("=")
        np.testing.assert_array_equal(values, table[name])


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("coordinate", PLY_TYPES)
@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_ply_in_every_encoding_type_and_line_end(tmp_path, encoding, coordinate, line_end):
    order = ">" if "big" in encoding else "<"
    table = records(order, coordinate)
    # Ten corners make the first byte of binary data a line feed.
    faces = [np.arange(corners, dtype=order + "i4") for corners in (10, 0, 3)]
    lines = [
        "ply",
        f"format {encoding} 1.0",
        "Made by hand",
        "element face 3",
        "\tproperty list uchar int corners",
    ]
    lines += [f"element  vertex {len(table)}"]
    lines += [f"property {PLY_TYPES[table[n].dtype.str[1:]]} {n}" for n in table.dtype.names]
    lines += ["end_header"]
    if encoding == "ascii":
        rows = [[len(face), *face] for face in faces] + table.tolist()
        contents = line_end.join(lines + [" ".join(map(str, row)) for row in rows]).encode()
    else:
        contents = line_end.join([*lines, ""]).encode()
        contents += b"".join(bytes([len(face)]) + face.tobytes() for face in faces)
        contents += table.tobytes()
    (tmp_path / "a.PLY").write_bytes(contents)
    assert_holds(vl.io.read_points(tmp_path / "a.PLY"), table)


def mesh(lists):
    """A textured mesh with an element on each side of its vertices."""
    random = np.random.default_rng(0)
    vertex = np.zeros(
        50, [*((axis, "f4") for axis in "xyz"), *[("views", "O")] * lists, ("q", "u1")]
    )
    for name in ("x", "y", "z", "q"):
        vertex[name] = random.integers(0, 40, 50) / 4
    for row in range(50 * lists):
        vertex["views"][row] = np.arange(row % 4, dtype="i4")
    face = np.zeros(30, [("vertex_indices", "O"), ("area", "f8"), ("texcoord", "O")])
    for row in range(30):
        corners = random.integers(0, 50, 3 + row % 2, "i4")
        face[row] = corners, random.random(), random.random(2 * len(corners), "f4")
    describe = plyfile.PlyElement.describe
    camera = describe(np.array([(0.1, -7)], [("focal", "f4"), ("k", "i2")]), "Camera")
    return [
        camera,
        describe(vertex, "vertex"),
        describe(face, "face", val_types={"texcoord": "f4"}),
    ]


def assert_keeps(path, elements):
    back = plyfile.PlyData.read(path)
    assert [element.name for element in back] == [element.name for element in elements]
    assert back.comments == ["TextureFile my  wall.png"] and back.obj_info == ["made here"]
    for element in elements:
        for name in element.data.dtype.names:
            assert str(back[element.name].ply_property(name)) == str(element.ply_property(name))
            np.testing.assert_equal(list(back[element.name][name]), list(element[name]), name)
    return back


@pytest.mark.filterwarnings("ignore:.*only a PLY file keeps it", "ignore:loadtxt")
@pytest.mark.parametrize("lists", [False, True])
@pytest.mark.parametrize(("text", "order"), [(True, "="), (False, "<"), (False, ">")])
def test_a_mesh_stays_a_mesh(voxlace, tmp_path, text, order, lists):
    remarks = {"comments": ["TextureFile my  wall.png"], "obj_info": ["made here"]}
    plyfile.PlyData(mesh(lists), text, order, **remarks).write("a.ply")
    elements = plyfile.PlyData.read("a.ply").elements
    cloud = pickle.loads(pickle.dumps(vl.io.read_points("a.ply")))
    for encoding in ("binary", "text"):
        vl.io.write_points("b.ply", cloud, encoding=encoding)
        assert_keeps("b.ply", elements)
    # plyfile does not swap the plain values among lists when it writes, so those points are noise.
    for number, flags in enumerate([] if lists and order == ">" else [[], ["--tile", 5]]):
        voxlace("run", "ground", "a.ply", "-o", f"{number}.ply", *flags)
        assert len(assert_keeps(f"{number}.ply", elements)["vertex"]["label"]) == 50

    cloud.positions, cloud.fields = cloud.positions[:7], {}
    vl.io.write_points("b.ply", cloud)
    assert [(e.name, e.count) for e in plyfile.PlyData.read("b.ply")] == [("vertex", 7)]


@pytest.mark.parametrize(
    ("word", "value"),
    [
        ("-1.#IND", np.nan),
        ("1.#QNAN0", np.nan),
        ("-1.#IND00e+000", np.nan),
        ("1.#J", np.nan),
        ("-nan(ind)", np.nan),
        ("1.#INF", np.inf),
        ("-1.#INF00", -np.inf),
    ],
)
def test_what_windows_prints_for_nan_is_read_in_any_text(tmp_path, word, value):
    properties = "".join(f"property float {axis}\n" for axis in "xyz")
    headers = {
        "a.ply": f"ply\nformat ascii 1.0\nelement vertex 2\n{properties}end_header\n",
        "a.pcd": "FIELDS x y z\nPOINTS 2\nDATA ascii\n",
        "a.xyz": "",
    }
    for name, header in headers.items():
        (tmp_path / name).write_text(f"{header}{word} 2 3\n4 5 {word}\n")
        positions = vl.io.read_points(tmp_path / name).positions
        np.testing.assert_array_equal(positions, [[value, 2, 3], [4, 5, value]])
    (tmp_path / "a.mtx").write_text(f"%%MatrixMarket matrix array real general\n1 1\n{word}\n")
    np.testing.assert_array_equal(vl.io.read_matrix(tmp_path / "a.mtx").values, [value])


def test_fields_of_several_values_stay_whole_in_numpy_files(tmp_path):
    table = np.zeros(2, [*((axis, "f4") for axis in "xyz"), ("m", "i2", (2, 3)), ("n_0", "u1")])
    table["m"] = np.arange(12).reshape(2, 2, 3)
    np.save(tmp_path / "a.npy", table)
    cloud = vl.io.read_points(tmp_path / "a.npy")
    assert cloud.shapes == {"m": (2, 3)}
    vl.io.write_points(tmp_path / "b.npy", cloud)
    np.testing.assert_array_equal(np.load(tmp_path / "b.npy"), table, strict=True)

    np.savez(tmp_path / "a.npz", points=np.eye(3), normals=-np.eye(3, dtype="f4"))
    vl.io.write_points(tmp_path / "b.npz", vl.io.read_points(tmp_path / "a.npz"))
    np.testing.assert_equal(dict(np.load(tmp_path / "b.npz")), dict(np.load(tmp_path / "a.npz")))

    del cloud.fields["m_5"]
    vl.io.write_points(tmp_path / "b.npy", cloud)
    assert np.load(tmp_path / "b.npy")["m_4"].tolist() == [4, 10]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8", ">f8", "<f2", ">i2", "<i8", "u1"])
def test_plain_npy_in_either_order_and_endianness(tmp_path, order, dtype):
    table = np.arange(35).reshape(7, 5).astype(dtype, order=order)
    np.save(tmp_path / "a.npy", table)
    cloud = vl.io.read_points(tmp_path / "a.npy")
    np.testing.assert_array_equal(np.column_stack([cloud.positions, *cloud.fields.values()]), table)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("align", [False, True])
def test_record_npy(tmp_path, order, align):
    table = records(order, "f8")
    np.save(tmp_path / "a.npy", table.astype(np.dtype(table.dtype.descr, align=align)))
    assert_holds(vl.io.read_points(tmp_path / "a.npy"), table)


def test_record_npy_spreads_vectors_and_says_what_it_leaves_out(tmp_path):
    table = np.zeros(2, [("tag", "U3"), ("x", "f4"), ("y", "f4"), ("z", "f4"), ("n", "i2", (2,))])
    table["z"], table["n"] = [5, 6], [[1, 2], [3, 4]]
    np.save(tmp_path / "a.npy", table)
    with pytest.warns(UserWarning, match='left out: "tag"'):
        cloud = vl.io.read_points(tmp_path / "a.npy")
    assert cloud.positions[:, 2].tolist() == [5, 6]
    assert {name: list(v) for name, v in cloud.fields.items()} == {"n_0": [1, 3], "n_1": [2, 4]}


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros(12), r"shape \(N, 3 or more\)"),
        (np.zeros((3, 500)), "save its transpose"),
        (np.zeros((4, 3), complex), "must be numbers"),
        (np.zeros((4, 3), object), "not supported"),
        (np.zeros(4, [("x", "f4"), ("y", "f4")]), "there is no z"),
    ],
)
def test_an_array_that_is_not_points_is_refused(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(ValueError, match=message):
        vl.io.read_points(tmp_path / "a.npy")


def test_numpy_reads_what_is_written_whatever_the_names(tmp_path):
    positions = np.array([[4320978.61, 0, 1], [4320978.74, np.nan, 2]])
    fields = {"it's \\ ('a')\n": np.array([1, 2], "i8"), "höhe": np.array([0.5, 2], "f2")}
    vl.io.write_points(tmp_path / "a.npy", positions, fields)
    table = np.load(tmp_path / "a.npy")
    assert table.dtype.names == ("x", "y", "z", *fields)
    assert table["x"].tolist() == [4320978.61, 4320978.74]
    assert list(vl.io.read_points(tmp_path / "a.npy").fields) == list(fields)

    vl.io.write_points(tmp_path / "b.npy", positions[::-1])
    np.testing.assert_array_equal(np.load(tmp_path / "b.npy"), positions[::-1])


def test_written_ply_has_standard_types_and_one_word_names(tmp_path):
    fields = {"a\nend_header": np.array([7], "i8"), "big": np.array([2**40], "u8")}
    vl.io.write_points(tmp_path / "a.ply", np.array([[4320978.61, 2, 3]]), fields)
    header, body = (tmp_path / "a.ply").read_bytes().split(b"\nend_header\n")
    assert header.decode().splitlines()[2:] == [
        "element vertex 1",
        *(f"property double {axis}" for axis in "xyz"),
        "property int a_end_header",
        "property double big",
    ]
    assert np.frombuffer(body, "<f8,<f8,<f8,<i4,<f8").tolist() == [(4320978.61, 2, 3, 7, 2**40)]
    with pytest.raises(ValueError, match="no PLY type holds"):
        vl.io.write_points(tmp_path / "a.ply", np.zeros((1, 3)), {"t": np.array([2**60 + 1])})


@pytest.mark.parametrize("encoding", ["binary", "text"])
def test_plyfile_reads_what_is_written(tmp_path, encoding):
    table = records(coordinate="f8")
    positions = np.stack([table[axis] for axis in "XYZ"], 1) + 4320978.61
    fields = {"red": table["red"], "t": table["t"].astype("f2")}
    vl.io.write_points(tmp_path / "a.ply", positions, fields, encoding=encoding)
    ply = plyfile.PlyData.read(tmp_path / "a.ply")
    assert ply.text == (encoding == "text")
    for name, values in zip(
        ["x", "y", "z", *fields], [*positions.T, *fields.values()], strict=True
    ):
        np.testing.assert_array_equal(ply["vertex"][name], values)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_takes_the_arrays_that_have_a_row_for_each_point(tmp_path, save):
    points = np.asfortranarray(np.arange(60_000.0).reshape(-1, 3))
    colour = (points % 251).astype(">u2")
    save(
        tmp_path / "a.npz",
        faces=np.zeros((7, 3)),
        colour=colour,
        points=points,
        ok=points[:, 0] > 9,
    )
    with pytest.warns(UserWarning, match='left out: "faces"'):
        cloud = vl.io.read_points(tmp_path / "a.npz")
    assert list(cloud.fields) == ["colour_0", "colour_1", "colour_2", "ok"]
    np.testing.assert_array_equal(cloud.positions, points)
    np.testing.assert_array_equal(cloud.fields["colour_2"], colour[:, 2])

    save(tmp_path / "a.npz", z=[3, 6], x=[1, 4], y=[2, 5])
    assert vl.io.read_points(tmp_path / "a.npz").positions.tolist() == [[1, 2, 3], [4, 5, 6]]
    save(tmp_path / "a.npz", a=points, b=points)
    with pytest.raises(ValueError, match="needs an array named points"):
        vl.io.read_points(tmp_path / "a.npz")


def archive_of(points, method=zipfile.ZIP_STORED):
    member, buffer = io.BytesIO(), io.BytesIO()
    np.save(member, points)
    with zipfile.ZipFile(buffer, "w", method) as archive:
        archive.writestr("points.npy", member.getvalue())
    return bytearray(buffer.getvalue())


def test_an_npz_may_give_every_size_in_64_bits(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 0)
    (tmp_path / "a.npz").write_bytes(archive_of(np.eye(3)))
    assert b"PK\6\6" in (tmp_path / "a.npz").read_bytes()
    np.testing.assert_array_equal(vl.io.read_points(tmp_path / "a.npz").positions, np.eye(3))


@pytest.mark.parametrize(
    ("method", "offset", "value", "cause"),
    [
        (zipfile.ZIP_STORED, 8, 1, "encrypted"),
        (zipfile.ZIP_STORED, 10, zipfile.ZIP_BZIP2, "compressed by method 12"),
        (zipfile.ZIP_STORED, 24, 999, "cannot hold 999 bytes"),
        (zipfile.ZIP_STORED, 42, 9999, "damaged or cut off"),
        (zipfile.ZIP_DEFLATED, 16, 0, "checksum is wrong"),
        (zipfile.ZIP_DEFLATED, 20, 30, "damaged or cut off"),
        (zipfile.ZIP_DEFLATED, 24, 150, "longer than the directory says"),
        (zipfile.ZIP_DEFLATED, 0, 0, "not an .npz file"),
    ],
)
def test_an_npz_with_a_bad_directory_entry_is_refused(tmp_path, method, offset, value, cause):
    archive = archive_of(np.eye(3), method)
    struct.pack_into("<H", archive, archive.rindex(b"PK\1\2") + offset, value)
    (tmp_path / "a.npz").write_bytes(archive)
    with pytest.raises(ValueError, match=cause):
        vl.io.read_points(tmp_path / "a.npz")


def test_numpy_reads_a_written_npz_and_damage_to_it_is_seen(tmp_path):
    points, ring = np.arange(6.0).reshape(2, 3), np.array([7, 9], "u2")
    vl.io.write_points(tmp_path / "a.npz", points, {"ring": ring, "../points": ring, "höhe": ring})
    archive = dict(np.load(tmp_path / "a.npz"))
    assert list(archive) == ["points", "ring", ".._points", "höhe"]
    np.testing.assert_equal([archive["points"], archive["ring"]], [points, ring])

    contents = (tmp_path / "a.npz").read_bytes()
    (tmp_path / "a.npz").write_bytes(contents.replace(points.tobytes(), (points + 1).tobytes()))
    with pytest.raises(ValueError, match="checksum"):
        vl.io.read_points(tmp_path / "a.npz")


def test_written_bin_has_the_usual_width_and_refuses_map_coordinates(tmp_path):
    vl.io.write_points(tmp_path / "a.bin", np.ones((2, 3)))
    assert np.fromfile(tmp_path / "a.bin", "f4").tolist() == [1, 1, 1, 0] * 2
    with pytest.raises(ValueError, match="would lose the millimetres"):
        vl.io.write_points(tmp_path / "a.bin", np.full((2, 3), 4320978.61))


def test_a_complex_field_and_a_foreign_encoding_are_refused_by_name(tmp_path):
    with pytest.raises(TypeError, match="complex64"):
        vl.io.write_points(tmp_path / "a.ply", np.ones((1, 3)), {"c": np.ones(1, "c8")})
    with pytest.raises(ValueError, match="no compressed encoding"):
        vl.io.write_points(tmp_path / "a.ply", np.ones((1, 3)), encoding="compressed")


def scan(columns, count=2400):
    """Shuffled points of a room, and fields from 0 to 1."""
    random = np.random.default_rng(columns)
    table = random.random((count, columns), np.float32)
    table[:, :3] = table[:, :3] * [8, 6, 2.5] - [4, 0, 1.5]
    return table


@pytest.mark.parametrize("columns", [3, 5, 6, 7, 9])
def test_a_bin_file_of_another_width_is_not_misread(tmp_path, columns):
    table = scan(columns)
    table.tofile(tmp_path / "a.bin")
    with pytest.warns(UserWarning, match=f"read with {columns} columns"):
        cloud = vl.io.read_points(tmp_path / "a.bin")
    np.testing.assert_array_equal(cloud.positions, table[:, :3])
    assert len(vl.io.read_points(tmp_path / "a.bin", columns=4).positions) == table.size // 4


@pytest.mark.parametrize("columns", [8, 12, 16, 17, 18, 20, 22, 35, 64, 131])
def test_a_multiple_of_a_likely_width_is_refused(tmp_path, columns):
    scan(columns).tofile(tmp_path / "a.bin")
    with pytest.raises(ValueError, match=r"may be rows of.*columns="):
        vl.io.read_points(tmp_path / "a.bin")


@pytest.mark.parametrize("columns", [5, 7, 8, 20])
def test_a_small_bin_file_of_wider_rows_is_refused(tmp_path, columns):
    scan(columns, 8).tofile(tmp_path / "a.bin")
    with pytest.raises(ValueError, match=f"rows of 4 or of {columns} columns"):
        vl.io.read_points(tmp_path / "a.bin")


@pytest.mark.parametrize("columns", [20, 32, 64])
def test_wide_rows_with_features_of_any_size_are_refused(tmp_path, columns):
    table = scan(columns)
    table[:, 3:] *= 300
    table.tofile(tmp_path / "a.bin")
    with pytest.raises(ValueError, match=r"may be rows of.*columns="):
        vl.io.read_points(tmp_path / "a.bin")


@pytest.mark.parametrize(("dtype", "count"), [("f8", 10), ("i4", 10), ("i4", 2400)])
def test_a_bin_file_of_another_type_is_refused_at_any_size(tmp_path, dtype, count):
    (scan(4, count) * 1000).astype(dtype).tofile(tmp_path / "a.bin")
    with pytest.raises(ValueError, match="not float32"):
        vl.io.read_points(tmp_path / "a.bin", columns=4)


@pytest.mark.parametrize("count", [20, 60, 2400])
@pytest.mark.parametrize(("name", "columns"), [("a.bin", 3), ("a.bin", 6), ("a.pcd.bin", 3)])
def test_a_bin_file_whose_columns_are_alike_is_refused(tmp_path, name, columns, count):
    table = np.random.default_rng(count).normal(size=(count, columns)).astype("f4")
    table.tofile(tmp_path / name)
    with pytest.raises(ValueError, match=r"may be rows of 3 or of.*columns="):
        vl.io.read_points(tmp_path / name)
    assert len(vl.io.read_points(tmp_path / name, columns=columns).positions) == count


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [3, 60, 66, 2400])
def test_a_bin_file_of_the_usual_width_needs_no_option(tmp_path, count):
    scan(4, count).tofile(tmp_path / "a.bin")
    assert len(vl.io.read_points(tmp_path / "a.bin").positions) == count


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("layers", range(1, 17))
def test_a_grid_keeps_the_usual_width(tmp_path, layers):
    cells = np.indices((24, 20, layers)).reshape(3, -1).T
    np.column_stack([cells, cells[:, 2] % 2]).astype("f4").tofile(tmp_path / "a.bin")
    np.testing.assert_array_equal(vl.io.read_points(tmp_path / "a.bin").positions, cells)


@pytest.mark.parametrize("missing", [1, 4, 8, 12])
def test_a_cut_bin_file_is_not_taken_for_another_width(tmp_path, missing):
    (tmp_path / "a.bin").write_bytes(scan(4).tobytes()[:-missing])
    with pytest.raises(ValueError, match="cut off, or needs another"):
        vl.io.read_points(tmp_path / "a.bin")


@pytest.mark.parametrize("columns", [None, 3])
@pytest.mark.parametrize("widened", [False, True])
def test_a_bin_file_of_float64_is_not_read_as_noise(tmp_path, columns, widened):
    points = scan(3).astype("f8")
    (points if widened else points / 3).tofile(tmp_path / "a.bin")
    with pytest.raises(ValueError, match="holds float64"):
        vl.io.read_points(tmp_path / "a.bin", columns=columns)


def test_a_bin_file_may_mark_lost_returns_with_the_greatest_float(tmp_path):
    table = scan(4)
    table[::3, :3] = np.finfo("f4").max
    table.tofile(tmp_path / "a.bin")
    cloud = vl.io.read_points(tmp_path / "a.bin", columns=4)
    np.testing.assert_array_equal(cloud.positions, table[:, :3])


def test_fields_names_the_columns_of_a_bin_file_and_is_never_ignored_silently(tmp_path):
    table = scan(6)
    table.tofile(tmp_path / "a.bin")
    cloud = vl.io.read_points(tmp_path / "a.bin", columns=6, fields="_,y,x,z,intensity")
    np.testing.assert_array_equal(cloud.positions, table[:, [2, 1, 3]])
    assert list(cloud.fields) == ["intensity", "column5"]
    np.testing.assert_array_equal(cloud.fields["intensity"], table[:, 4])

    np.save(tmp_path / "a.npy", table)
    with pytest.warns(UserWarning, match="fields= was not used"):
        vl.io.read_points(tmp_path / "a.npy", fields="y,x,z")
