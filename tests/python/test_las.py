"""LAS and LAZ, against laspy in both directions."""

import datetime
import struct
import subprocess

import laspy
import numpy as np
import plyfile
import pytest
from laspy.vlrs.vlrlist import VLRList

import voxlace as vl

WKT = b'PROJCS["WGS 84 / UTM zone 17N"]\0'


@pytest.fixture(params=[".las", ".laz"])
def path(request, tmp_path):
    return tmp_path / f"a{request.param}"


def survey(point_format=3, version="1.2", count=300):
    """Random bits in every field, with extra bytes and a coordinate system."""
    header = laspy.LasHeader(point_format=point_format, version=version)
    header.scales, header.offsets, header.file_source_id = [0.01, 0.02, 0.001], [5e5, 4e6, -7], 77
    header.add_extra_dims(
        [
            laspy.ExtraBytesParams("gain", "i2", "in dB", scales=[0.25], offsets=[3]),
            laspy.ExtraBytesParams("normal", "3f4"),
            laspy.ExtraBytesParams("id", "u8"),
        ]
    )
    header.vlrs.append(laspy.VLR("LASF_Projection", 2112, "", WKT))
    las = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(count, header=header))
    random = np.random.default_rng(point_format)
    for name in las.points.array.dtype.names:
        column = las.points.array[name]
        column[:] = random.integers(0, 256 if column.itemsize == 1 else 30_000, column.shape)
    if point_format >= 9:
        las.scanner_channel[:] = 1  # LASzip and lazrs disagree on waveforms across channels
    if version >= "1.4":
        las.evlrs = VLRList([laspy.VLR("someone", 9, "notes", b"x" * 70_000)])
    return las


@pytest.mark.parametrize(
    ("point_format", "version"),
    [(0, "1.1"), (1, "1.2"), (2, "1.2"), (3, "1.4"), (4, "1.3"), (5, "1.3")]
    + [(point_format, "1.4") for point_format in range(6, 11)]
    + [(6, "1.5"), (10, "1.5")],
)
def test_every_point_format_is_read_and_written_back_bit_for_bit(path, point_format, version):
    las = survey(point_format, version)
    las.write(path)
    cloud = vl.io.read_points(path)
    np.testing.assert_array_equal(cloud.positions, las.xyz)
    for name in [*list(las.point_format.standard_dimension_names)[3:], "gain", "id"]:
        np.testing.assert_array_equal(cloud.fields[name], np.asarray(las[name]), name)
    np.testing.assert_array_equal(cloud.fields["normal_2"], las["normal"][:, 2])

    vl.io.write_points(path, cloud)
    back = laspy.read(path)
    assert back.header.are_points_compressed == (path.suffix == ".laz")
    assert back.points.array.tobytes() == las.points.array.tobytes()
    assert back.point_format == las.point_format
    for name in ("version", "file_source_id", "scales", "offsets"):
        np.testing.assert_equal(getattr(back.header, name), getattr(las.header, name), name)
    np.testing.assert_equal([back.header.mins, back.header.maxs], [las.xyz.min(0), las.xyz.max(0)])
    counts = np.bincount(las.return_number, minlength=6)[1:6]
    np.testing.assert_array_equal(back.header.number_of_points_by_return[:5], counts)
    assert back.vlrs.get("WktCoordinateSystemVlr")[0].string == WKT[:-1].decode()
    assert [len(record.record_data) for record in back.evlrs or []] == [70_000] * (version >= "1.4")


def test_chunks_of_laz_come_in_order(tmp_path):
    las = survey(count=160_001)
    las.write(tmp_path / "a.laz")
    np.testing.assert_array_equal(vl.io.read_points(tmp_path / "a.laz").positions, las.xyz)


@pytest.mark.parametrize(("point_format", "count"), [(1, 100_000), (6, 150_001)])
def test_chunks_of_laz_are_written_alike_by_any_number_of_threads(tmp_path, point_format, count):
    las = survey(point_format, "1.4", count=count)
    las.write(tmp_path / "a.las")
    cloud, before = vl.io.read_points(tmp_path / "a.las"), vl.get_num_threads()
    try:
        for threads in 1, 3:
            vl.set_num_threads(threads)
            vl.io.write_points(tmp_path / f"{threads}.laz", cloud)
    finally:
        vl.set_num_threads(before)
    assert (tmp_path / "1.laz").read_bytes() == (tmp_path / "3.laz").read_bytes()
    # This reader finds each chunk by the table.
    found = laspy.read(tmp_path / "3.laz", laz_backend=laspy.LazBackend.LazrsParallel)
    assert found.points.array.tobytes() == las.points.array.tobytes()


@pytest.mark.parametrize("point_format", [6, 10])
@pytest.mark.parametrize("layer", range(9))
def test_laz_layers_whose_sizes_wrap_around_are_refused(tmp_path, point_format, layer):
    path = tmp_path / "a.laz"
    survey(point_format, "1.4").write(path)
    header, data = laspy.read(path).header, bytearray(path.read_bytes())
    first_chunk = struct.unpack_from("<I", data, 96)[0] + 8
    struct.pack_into("<I", data, first_chunk + header.point_format.size + 4 + 4 * layer, 2**32 - 99)
    path.write_bytes(data)
    with pytest.raises(ValueError, match="damaged or cut off"):
        vl.io.read_points(path)


def test_a_new_file_holds_any_cloud(path):
    positions = np.array([[289814.152, 4320978.61, 170.76], [np.nan, 0, 0], [289914, 4321978, 171]])
    fields = {name: np.array([1.0, 2, 3]) for name in ("Red", "green", "blue", "GpsTime")}
    fields |= {"intensity": np.array([0.5, 0, 1], "f4"), "a" * 40: np.array([-1, 0, 1], "i1")}
    vl.io.write_points(path, positions, fields)
    las = laspy.read(path)
    np.testing.assert_allclose(las.xyz[[0, 2]], positions[[0, 2]], rtol=0, atol=1e-6)
    assert list(las.withheld) == [0, 1, 0] and list(las.return_number) == [1, 1, 1]
    assert las.red.tolist() == [256, 512, 768] and las.gps_time.tolist() == [1, 2, 3]
    assert las["intensity_float32"].tolist() == [0.5, 0, 1] and las["a" * 32].tolist() == [-1, 0, 1]

    vl.io.write_points(path, np.zeros((0, 3)))
    assert len(laspy.read(path)) == len(vl.io.read_points(path).positions) == 0


def test_a_new_file_has_what_the_specification_requires(path):
    before = datetime.datetime.now(datetime.UTC).date()
    vl.io.write_points(path, np.eye(3))
    header = laspy.read(path).header
    assert before <= header.creation_date <= before + datetime.timedelta(1)
    assert struct.unpack_from("<HH", path.read_bytes(), 90)[1] >= before.year
    assert header.global_encoding.wkt and header.global_encoding.synthetic_return_numbers

    vl.io.write_points(path, np.eye(3), {"return_number": np.array([1, 2, 3])})
    las = laspy.read(path)
    assert list(las.number_of_returns) == [1, 2, 3]
    assert not las.header.global_encoding.synthetic_return_numbers


@pytest.mark.parametrize(
    ("minor", "point_format", "version"),
    [(0, 3, "1.2"), (2, 4, "1.3"), (2, 6, "1.4"), (5, 1, "1.4")],
)
def test_the_version_is_one_that_has_the_point_format(path, minor, point_format, version):
    vl.io.write_points(path, vl.io.PointCloud(np.eye(3), las=vl.io.LasHeader(minor, point_format)))
    assert laspy.read(path).header.version == version


def test_version_1_5_keeps_its_time_offset_and_states_its_times(path):
    las = survey(6, "1.5")
    las.header.global_encoding.gps_time_offset, las.header.gps_time_offset = True, 1400
    las.write(path)
    cloud = vl.io.read_points(path)
    assert (cloud.las.minor_version, cloud.las.time_offset) == (5, 1400)
    vl.io.write_points(path, cloud, {"gps_time": np.arange(300.0)})
    header = laspy.read(path).header
    assert header.global_encoding.gps_time_offset and header.global_encoding.wkt
    assert (header.gps_time_offset, header.min_gps_time, header.max_gps_time) == (1400, 1, 299)


@pytest.mark.parametrize(
    ("code", "no_data", "scale"),
    [
        ("u2", 65535, 0.01),
        ("u1", 255, None),
        ("i4", -9999, None),
        ("f4", -3.4e38, None),
        ("f8", -9999, None),
        ("u8", 2**64 - 1, 0.5),
        ("3i2", -1, None),
    ],
)
def test_no_data_is_nan_and_the_stated_range_follows_the_values(path, code, no_data, scale):
    width = 3 if code[0] == "3" else 1
    scaling = {"scales": [scale], "offsets": [0]} if scale else {}
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.add_extra_dim(laspy.ExtraBytesParams("a", code, no_data=[no_data] * width, **scaling))
    las = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(3, header=header))
    las.points.array["a"].T[:] = np.array([4, no_data, 8], code[-2:])
    las.write(path)
    cloud, name = vl.io.read_points(path), "a" if width == 1 else "a_0"
    np.testing.assert_array_equal(cloud.fields[name], np.array([4, np.nan, 8]) * (scale or 1))
    vl.io.write_points(path, cloud)
    assert laspy.read(path).points.array.tobytes() == las.points.array.tobytes()

    vl.io.write_points(path, cloud, {name: 2 * cloud.fields[name]})
    descriptor = next(r.data for r in vl.io.read_points(path).las.records if r.id == 4)
    wide = {"u": "<Q", "i": "<q", "f": "<d"}[code[-2]]
    assert descriptor[3] & 6 == 6
    assert [struct.unpack_from(wide, descriptor, at)[0] for at in (64, 88)] == [8, 16]


COLOURS = ("red", "green", "blue")


@pytest.mark.parametrize(
    ("values", "dtype", "stored"),
    [
        ([0, 1, 255], "u1", [0, 256, 65280]),
        ([0, 1, 255], "i8", [0, 256, 65280]),
        ([0, 1, 255], "f8", [0, 256, 65280]),
        ([0, 0.2, 1], "f4", [0, 13107, 65535]),
        ([0, 1, 255], "u2", [0, 1, 255]),
        ([0, 1, 40000], "f8", [0, 1, 40000]),
    ],
)
def test_colours_get_16_bits(path, values, dtype, stored):
    vl.io.write_points(path, np.eye(3), dict.fromkeys(COLOURS, np.array(values, dtype)))
    las = laspy.read(path)
    assert [las[name].tolist() for name in COLOURS] == [stored] * 3


@pytest.mark.parametrize("factor", [1, 256, 257])
def test_colours_get_8_bits_in_ply_and_pts(tmp_path, factor):
    levels = np.arange(256)
    las = survey(count=256)
    las.red = las.green = las.blue = levels * factor
    las.write(tmp_path / "a.las")
    cloud = vl.io.read_points(tmp_path / "a.las")
    vl.io.write_points(tmp_path / "a.ply", cloud)
    vertex = plyfile.PlyData.read(tmp_path / "a.ply")["vertex"]
    np.testing.assert_array_equal(vertex["green"], levels.astype("u1"), strict=True)
    vl.io.write_points(tmp_path / "a.pts", cloud)
    np.testing.assert_array_equal(vl.io.read_points(tmp_path / "a.pts").fields["blue"], levels)


def test_a_packed_colour_is_unpacked_for_las_and_ply(tmp_path):
    vl.io.write_points(
        tmp_path / "a.pcd", np.ones((1, 3)), {"rgb": np.uint32([0xFF8001]).view("f4")}
    )
    cloud = vl.io.read_points(tmp_path / "a.pcd")
    vl.io.write_points(tmp_path / "a.las", cloud)
    vl.io.write_points(tmp_path / "a.ply", cloud)
    las, ply = laspy.read(tmp_path / "a.las"), plyfile.PlyData.read(tmp_path / "a.ply")
    assert [las[name][0] for name in COLOURS] == [0xFF00, 0x8000, 0x0100]
    assert [ply["vertex"][name][0] for name in COLOURS] == [255, 128, 1]


def test_a_name_that_promises_copc_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"COPC cannot be written.*plain LAZ"):
        vl.io.write_points(tmp_path / "a.COPC.laz", np.eye(3))
    assert not list(tmp_path.iterdir())


def test_what_the_kept_header_cannot_hold_is_refused(path):
    survey().write(path)
    cloud = vl.io.read_points(path)
    with pytest.raises(ValueError, match=r'"classification" holds 64.*5 bits'):
        vl.io.write_points(path, cloud, {"classification": np.full(300, 64)})
    cloud.positions += 1e9
    with pytest.raises(ValueError, match=r'"x" holds.*scale and an offset'):
        vl.io.write_points(path, cloud)
    cloud.las.offset = cloud.positions[0].tolist()
    vl.io.write_points(path, cloud)
    np.testing.assert_allclose(laspy.read(path).xyz, cloud.positions, rtol=0, atol=1e-6)


def test_run_classifies_ground_and_loses_nothing(voxlace, path):
    las = survey(count=2500)
    cells = np.indices((50, 50)).reshape(2, -1)
    las.x, las.y = 5e5 + cells[0] / 5, 4e6 + cells[1] / 5
    las.z = np.where(cells[0] == 25, 1 + cells[1] % 7 / 4, 0)
    las.write(path)
    voxlace("run", "ground", path, "-o", f"out{path.suffix}")
    out, older = laspy.read(f"out{path.suffix}"), np.array(las.classification)
    left_out = np.isin(older, [7, 18]) | (np.array(las.withheld) == 1)
    assert set(out["label"][~left_out]) == {0, 1} and set(out["label"][left_out]) == {-1}
    expected = np.where(left_out | (older > 2), older, out["label"] + 1)
    np.testing.assert_array_equal(out.classification, expected)
    np.testing.assert_array_equal(out["input_classification"], older)
    for name in set(las.point_format.dimension_names) - {"classification"}:
        np.testing.assert_array_equal(out[name], las[name], name)
    assert out.vlrs.get("WktCoordinateSystemVlr")


@pytest.mark.parametrize(
    ("offset", "value", "cause"),
    [
        (0, b"LASX", "not a LAS file"),
        (24, b"\2", "LAS 2.2 is not supported"),
        (105, b"\x10\0", "needs 34 bytes"),
        (107, struct.pack("<I", 400), "cut off|fewer points"),
        (107, struct.pack("<I", 10**9), "cut off"),
        (131, struct.pack("<d", 0), "x has scale 0"),
    ],
)
def test_a_bad_header_is_refused(path, offset, value, cause):
    survey().write(path)
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(value)
    with pytest.raises(ValueError, match=cause):
        vl.io.read_points(path)


def test_laz_needs_no_library_of_the_system(command, tmp_path):
    survey().write(tmp_path / "a.laz")
    done = subprocess.run(
        [command, "run", "ground", tmp_path / "a.laz", "-o", tmp_path / "b.laz", "--device", "cpu"],
        env={"LD_DEBUG": "files"},
        capture_output=True,
    )
    assert b"libc.so" in done.stderr and b"liblaszip" not in done.stderr
    assert len(laspy.read(tmp_path / "b.laz")) == 300
