"""A model on clouds as they come: with classes, in other units, turned, or with stray points."""

import csv
import struct
from pathlib import Path

import laspy
import numpy as np
import pytest
from tiling_cases import BACK, VOXELS, layer, save_network

import voxlace as vl

FOOT, SURVEY_FOOT = 0.3048, 1200 / 3937
whole_and_tiled = pytest.mark.parametrize("tile", [None, 40])


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def ground():
    return vl.load("ground")


@pytest.fixture(scope="module")
def points():
    return vl.simulation.simulate_scan(2, sensor="beams16").points[::2]


def write_las(xyz, records=(), uses_wkt=False, **fields):
    """Returns the coordinates as in.las holds them."""
    header = laspy.LasHeader(point_format=3, version="1.4")
    header.scales, header.offsets = [1e-4] * 3, [0] * 3
    header.global_encoding.wkt = uses_wkt
    header.vlrs.extend(laspy.VLR("LASF_Projection", number, "", data) for number, data in records)
    las = laspy.LasData(header)
    las.x, las.y, las.z = xyz.T
    for name, values in fields.items():
        las[name] = values
    las.write("in.las")
    return las.xyz


@whole_and_tiled
@pytest.mark.parametrize(
    ("reclassify", "more"), [(None, []), ([6, 7], [6, 7]), ("all", [3, 6, 9, 12])]
)
def test_only_the_classes_given_up_are_assigned(ground, points, tile, reclassify, more):
    rng = np.random.default_rng(0)
    older = rng.choice([0, 1, 2, 3, 6, 7, 9, 12, 18], len(points))
    withheld = rng.random(len(points)) < 0.1
    xyz = write_las(points, classification=older, withheld=withheld)
    summary = ground.run_file("in.las", "out.las", tile=tile, reclassify=reclassify)

    takes_part = ~withheld & (~np.isin(older, [7, 18]) | np.isin(older, more))
    labels = np.full(len(points), -1)
    labels[takes_part] = ground(xyz[takes_part])
    classes = older.copy()
    classes[(labels == 0) & (older <= 2)] = 1
    classes[(labels == 1) & np.isin(older, [0, 1, 2, *more])] = 2
    out = laspy.read("out.las")
    np.testing.assert_array_equal(out["label"], labels)
    np.testing.assert_array_equal(out.classification, classes)
    np.testing.assert_array_equal(out.xyz, xyz)
    assert summary.changed == np.count_nonzero(classes != older) > 0


def test_the_command_counts_the_classes_that_it_changed(voxlace, points):
    write_las(points, classification=np.full(len(points), 6))
    assert ", 0 changed class" in voxlace("run", "ground", "in.las", "-o", "out.las").stderr
    done = voxlace("run", "ground", "in.las", "-o", "out.las", "--reclassify", "5,6")
    count = np.count_nonzero(laspy.read("out.las").classification == 2)
    assert count > 0 and f", {count} changed class" in done.stderr


def test_another_scheme_of_classes_has_no_noise(points):
    vl.io.write_points("in.ply", points, {"classification": np.full(len(points), 7, "u1")})
    model = vl.load(save_network("net.safetensors", [VOXELS, ("y", "argmax", "v p", {})]))
    model.run_file("in.ply", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), model(points))


@pytest.mark.parametrize(("name", "kept"), [("sample_c.las", 6), ("Topography.laz", 9)])
def test_buildings_and_water_stay(voxlace, shared_data, name, kept):
    path = shared_data / "surveys" / name
    voxlace("run", "ground", path, "-o", "out" + path.suffix)
    older = np.array(laspy.read(path).classification)
    newer = np.array(laspy.read("out" + path.suffix).classification)
    assert (older == kept).sum() > 3000 and (newer == 2).any()
    np.testing.assert_array_equal(newer[older > 2], older[older > 2])


def keys(doubles=(), text=b"", **entries):
    """GeoTIFF records. An entry is k<id>=code, or k<id>=(record, count, index)."""
    rows = [(int(k[1:]), *(v if isinstance(v, tuple) else (0, 1, v))) for k, v in entries.items()]
    directory = np.array([(1, 1, 0, len(rows)), *rows], "<u2").tobytes()
    extra = [(34736, struct.pack(f"<{len(doubles)}d", *doubles)), (34737, text)]
    return [(34735, directory), *(record for record in extra if record[1])]


def wkt(text):
    return [(2112, text.encode() + b"\0")]


DEGREES = 'GEOGCS["G",DATUM["D",SPHEROID["S",6378137,298.25]],UNIT["degree",0.01745329]]'
IN_FEET = f'PROJCS["a ""b"" [c]",{DEGREES},PROJECTION["P"],UNIT["foot",0.3048]]'
IN_METRES = f'PROJCS["P",{DEGREES},UNIT["metre",1,AUTHORITY["EPSG","9001"]]]'
VERSION_2 = """BOUNDCRS[SOURCECRS[COMPOUNDCRS["C",
  PROJCRS["P", BASEGEOGCRS["G", DATUM["D", ELLIPSOID["E", 6378137, 298, LENGTHUNIT["metre", 1]]]],
    CONVERSION["V", PARAMETER["False easting", 0, LENGTHUNIT["metre", 1]]], CS[Cartesian, 2],
    AXIS["(X)", east, LENGTHUNIT["foot", 0.3048]], AXIS["(Y)", north, LENGTHUNIT["foot", 0.3048]]],
  VERTCRS["H", VDATUM["D"], CS[vertical, 1], AXIS["(H)", up], LENGTHUNIT["metre", 1]]]],
  TARGETCRS[GEOGCRS["WGS 84", CS[ellipsoidal, 2]]]]"""

HEADERS = {
    "nothing": (wkt("''"), 1, 1),
    "wkt": (wkt(IN_FEET), FOOT, FOOT),
    "round brackets": (wkt('local_cs("site", unit("millimetre", 0.001))'), 0.001, 0.001),
    "compound": (wkt(f'COMPD_CS["C",{IN_METRES},VERT_CS["H",UNIT["ft",0.3048]]]'), 1, FOOT),
    "a foot of size 1": (wkt(f'{IN_FEET},VERTCS["H",UNIT["US survey foot",1.0]]'), FOOT, FOOT),
    "version 2": (wkt(VERSION_2), FOOT, 1),
    "keys": (keys(k1024=1, k2054=9102, k3072=32104, k3076=9003), SURVEY_FOOT, SURVEY_FOOT),
    "keys of heights": (keys(k1024=1, k3076=9001, k4096=5703, k4099=9002), 1, FOOT),
    "a unit's size": (keys([7, 0.5], k3076=32767, k3077=(34736, 1, 1)), 0.5, 0.5),
    "a code in feet": (keys(k1024=1, k3072=2263), SURVEY_FOOT, SURVEY_FOOT),
    "a lone code in feet": (keys(k1024=1, k3072=9748), SURVEY_FOOT, SURVEY_FOOT),
    "a code in metres": (keys(k3072=26915, k4096=6360), 1, SURVEY_FOOT),
    "a citation": (
        keys(text=b"Texas (ftUS)|", k3072=6578, k3073=(34737, 13, 0)),
        SURVEY_FOOT,
        SURVEY_FOOT,
    ),
    "wkt settles a code": (keys(k3072=6578) + wkt(IN_FEET), FOOT, FOOT),
    "keys fill a gap": (wkt(IN_FEET) + keys(k3076=9002, k4099=9001), FOOT, 1),
}


@pytest.fixture
def echo():
    """Runs a model that returns the points as it gets them."""
    model = vl.load(save_network("echo.safetensors", [("y", "features", "p", {})]))

    def run(name, **options):
        model.run_file(name, "out.npy", **options)
        return np.load("out.npy")

    return run


@pytest.mark.parametrize("case", HEADERS)
def test_a_header_gives_the_units(echo, case):
    records, across, up = HEADERS[case]
    write_las(np.array([[1.0, 2, 3]]), records, uses_wkt=records[0][0] == 2112)
    np.testing.assert_allclose(echo("in.las"), [[across, 2 * across, 3 * up]], rtol=3e-7)


@pytest.mark.parametrize(("uses_wkt", "unit"), [(True, FOOT), (False, 1)])
def test_the_header_says_which_record_holds(echo, uses_wkt, unit):
    write_las(np.ones((1, 3)), wkt(IN_FEET) + keys(k3076=9001, k4099=9001), uses_wkt)
    np.testing.assert_allclose(echo("in.las"), [[unit] * 3], rtol=3e-7)


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        (wkt(DEGREES), "in degrees"),
        (wkt(f'COMPD_CS["C",{DEGREES},VERT_CS["H",UNIT["metre",1]]]'), "in degrees"),
        (wkt('GEODCRS["G",CS[ellipsoidal,2]]'), "in degrees"),
        (wkt('GEODCRS["G",CS[Cartesian,3]]'), "geocentric"),
        (keys(k1024=2, k2048=4326), "in degrees"),
        (keys(k2048=4326), "in degrees"),
        (keys(k1024=3), "geocentric"),
        (keys(k1024=1, k3072=6578), "cannot look up"),
        (keys(k1024=1, k3072=27291), "cannot look up"),
        (keys(k1024=1, k3076=9097), "cannot look up"),
    ],
)
def test_coordinates_that_cannot_be_converted_are_refused(echo, records, cause):
    write_las(np.ones((1, 3)), records)
    with pytest.raises(ValueError, match=f"{cause}.*units="):
        echo("in.las")
    np.testing.assert_allclose(echo("in.las", units="cm, 2"), [[0.01, 0.01, 2]], rtol=3e-7)


@whole_and_tiled
def test_a_survey_in_feet_is_labelled_in_metres_and_stays_in_feet(ground, points, tile):
    xyz = write_las(points / FOOT, wkt(IN_FEET), uses_wkt=True)
    ground.run_file("in.las", "out.las", tile=tile)
    out = laspy.read("out.las")
    np.testing.assert_array_equal(out["label"], ground(xyz * FOOT))
    np.testing.assert_array_equal(out.xyz, xyz)


def test_a_real_survey_in_feet_scores_well(voxlace, shared_data):
    path = shared_data / "surveys/file_with_both_wkt_and_geotiff_vlrs.las"
    assert "units of 0.304801 m" in voxlace("run", "ground", path, "-o", "out.npy").stderr
    found, truth = np.load("out.npy") == 1, np.array(laspy.read(path).classification) == 2
    assert (found & truth).sum() / (found | truth).sum() > 0.98


@pytest.mark.parametrize("up", ["x", "y", "z", "-x", "-y", "-z"])
def test_up_turns_the_cloud_without_mirroring_it(echo, up):
    np.save("in.npy", np.eye(3))
    turned = echo("in.npy", up=up, units="mm,m")
    assert turned["xyz".index(up[-1])].tolist() == [0, 0, -1 if up[0] == "-" else 1]
    assert np.linalg.det(turned) == pytest.approx(1e-6)


@whole_and_tiled
def test_the_command_takes_units_and_up(voxlace, ground, points, tile):
    stored = points[:, [0, 2, 1]] * np.float32([1000, -1000, 1000])
    np.save("in.npy", stored)
    arguments = ["run", "ground", "in.npy", "-o", "out.ply", "--device", "cpu"]
    arguments += ["--tile", tile] if tile else []
    refusal = voxlace(*arguments, status=1).stderr
    assert "[in.npy]" in refusal and "--units" in refusal and not Path("out.ply").exists()
    voxlace(*arguments, "--units", "mm", "--up", "-y")
    out = vl.io.read_points("out.ply")
    np.testing.assert_array_equal(out.positions, stored, strict=True)
    upright = stored[:, [0, 2, 1]] * np.array([0.001, 0.001, -0.001])
    np.testing.assert_array_equal(out.fields["label"], ground(upright))


@pytest.mark.parametrize("scale", [1000, 100, 0.001, (1e-5, 1e-5, 1)], ids=str)
def test_a_cloud_without_structure_is_refused_by_every_call(points, scale, device):
    wrong = points * np.float32(scale)
    np.save("in.npy", wrong)
    model, replayed = (vl.load("ground", device=device, replay=r) for r in (False, True))
    replayed(points)
    for call in (
        lambda: model(wrong),
        lambda: replayed(wrong),
        lambda: model.run_file("in.npy", "out.npy"),
        lambda: model.run_file("in.npy", "out.npy", most_points=999),
    ):
        with pytest.raises(ValueError, match="no structure at the model's scale"):
            call()
    np.testing.assert_array_equal(replayed(points), model(points))


@whole_and_tiled
def test_a_few_points_in_millimetres_are_refused(ground, points, tile):
    few = points[:: len(points) // 300]
    np.save("in.npy", few * 1000)
    with pytest.raises(ValueError, match="no structure at the model's scale"):
        ground.run_file("in.npy", "out.npy", tile=tile and 1000 * tile)
    assert ground.run_file("in.npy", "out.npy", tile=tile, units="mm").points == len(few)


def test_a_stray_point_that_las_cannot_hold_is_named(ground, points):
    np.save("in.npy", np.vstack([points, [0, 1e9, 0]]))
    with pytest.raises(ValueError, match=r"y runs from .* to 1e\+09.*remove the stray"):
        ground.run_file("in.npy", "out.las")


@whole_and_tiled
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("output", "separator"), [("o.csv", ","), ("o.tsv", "\t"), ("o.txt", " ")])
def test_a_run_from_text_to_text_keeps_every_column(ground, points, tile, output, separator):
    words = ["oak", "kerb, top", 'a 6" pipe', "", "Straße #2"]
    rows = [[f"p{i}", *p, 2**60 + i, words[i % 5]] for i, p in enumerate(points.tolist())]
    with Path("in.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["name", "x", "y", "z", "t", "label"], *rows])
    ground.run_file("in.csv", output, tile=tile)

    lines = Path(output).read_text(encoding="utf-8").removeprefix("# ").splitlines()
    header, *written = csv.reader(lines, delimiter=separator)
    assert header == ["x", "y", "z", "t", "label", "name", "input_label"]
    assert [[r[5], *map(float, r[:3]), int(r[3]), r[6]] for r in written] == rows
    assert [int(r[4]) for r in written] == ground(points.astype(float)).tolist()
    with pytest.warns(UserWarning, match="left out"):
        np.testing.assert_array_equal(vl.io.read_points(output).positions, points)


@pytest.mark.parametrize(("count", "is_refused"), [(2300, True), (7000, False)])
def test_any_deep_model_counts_its_coarsest_cells(count, is_refused):
    down = ("d", "conv", "v", layer(1, stride=8))
    nodes = [VOXELS, down, ("x", "conv_transpose", "d v", layer(1, stride=8)), BACK]
    model = vl.load(save_network("net.safetensors", nodes))
    points = np.random.default_rng(1).uniform(-25, 25, (count, 3))
    voxels = np.unique(np.floor((points - 0.07) / 0.3), axis=0)
    share = len(np.unique(voxels // 8, axis=0)) / len(voxels)
    assert (share > 0.8) == is_refused
    np.save("in.npy", points)
    for tile in (None, 20):
        if is_refused:
            with pytest.raises(ValueError, match=f" {share:.0%} as many"):
                model.run_file("in.npy", "out.npy", tile=tile)
        else:
            assert model.run_file("in.npy", "out.npy", tile=tile).points == count


@pytest.mark.parametrize("stray", [1e9, -3e38])
def test_a_stray_point_gets_no_label_and_changes_no_other(points, stray, device):
    model, replayed = (vl.load("ground", device=device, replay=r) for r in (False, True))
    expected = np.insert(replayed(points), 5, -1)
    cloud = np.insert(points, 5, [0, stray, 0], axis=0)
    np.save("in.npy", cloud)
    np.testing.assert_array_equal(model(cloud), expected)
    np.testing.assert_array_equal(replayed(cloud), expected)
    np.testing.assert_array_equal(cloud, np.load("in.npy"))
    model.run_file("in.npy", "out.npy", tile=40)
    labels = np.load("out.npy")
    assert labels[5] == -1 and np.mean(labels != expected) <= (0 if device == "cpu" else 1e-3)


def test_a_stray_point_hides_no_other_fault(ground):
    cloud = np.array([[0, 0, 0], [1, 0, 0], [1e9, 0, 0]], "f4")
    with pytest.raises(ValueError, match="point 1 has a negative batch index"):
        ground(cloud, batch_indices=np.array([0, -1, 0]))
