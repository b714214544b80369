"""The `voxlace` command, as a user runs it."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from lattice_graphs import Graph
from safetensors.numpy import load_file, save_file

import voxlace as vl

ROOT = Path(__file__).parents[2]
PNG = b"\x89PNG\r\n\x1a\n"

needs_ground = pytest.mark.skipif(
    not (ROOT / "models/ground.safetensors").exists(), reason="needs the trained ground model"
)


def save_model(path, graph, weights, version=1):
    metadata = {"voxlace.version": str(version), "voxlace.graph": json.dumps(graph)}
    save_file({name: np.array(w, "f4") for name, w in weights.items()}, path, metadata)
    return path


@pytest.fixture
def model(voxlace):
    """Labels a point 1 if the unit voxel above its own is empty."""
    nodes = [
        {
            "name": "v",
            "op": "voxelize",
            "inputs": ["p"],
            "voxel_size": 1,
            "features": ["occupancy"],
        },
        {"name": "s", "op": "subm_conv", "inputs": ["v"], "kernel_size": [1, 1, 3], "weight": "w"},
        {"name": "l", "op": "argmax", "inputs": ["s", "p"]},
    ]
    graph = {
        "inputs": [{"name": "p", "kind": "points", "dims": 3}],
        "nodes": nodes,
        "outputs": [{"name": "labels", "value": "l"}],
        "classes": ["covered", "top"],
    }
    return save_model("top.safetensors", graph, {"w": [[[0, 0]], [[0, 1]], [[2, 0]]]})


POINTS = np.array([[0, 0, 0.5, 9], [0, 0, 1.5, 8], [np.nan, 0, 0, 7], [5, -5, 0, 6]], "f4")
LABELS = [0, 1, -1, 1]


@pytest.fixture
def scan(voxlace):
    POINTS.tofile("my scan, 1.bin")
    return "my scan, 1.bin"


def test_help_and_version(voxlace):
    assert "voxlace run ground" in voxlace("--help").stdout
    assert "--columns" in voxlace("run", "--help").stdout
    assert voxlace("--version").stdout == f"voxlace {vl.__version__}\n"


def test_run_labels_each_point_in_order(voxlace, model, scan, device):
    done = voxlace("run", model, scan, "-o", "out.npy", "--png", "out.png", "--device", device)
    labels = np.load("out.npy")
    assert (labels.dtype, labels.tolist()) == (np.int32, LABELS)
    assert Path("out.png").read_bytes().startswith(PNG)
    assert done.stdout == "" and "50.0% top" in done.stderr


def test_ply_keeps_the_fields_and_an_older_label(voxlace, model, scan):
    voxlace("run", model, scan, "-o", "once.ply")
    voxlace("run", model, "once.ply", "-o", "twice.PLY")
    cloud = vl.io.read_points("twice.PLY")
    np.testing.assert_array_equal(cloud.positions, POINTS[:, :3])
    fields = {name: values.tolist() for name, values in cloud.fields.items()}
    assert fields == {"intensity": [9, 8, 7, 6], "input_label": LABELS, "label": LABELS}


def test_survey_coordinates_keep_their_precision(voxlace, model):
    np.save("utm.npy", [[5e5, 4320978.99, 0], [5e5, 4320979.01, 1], [5e5, 4320979.01, 0]])
    voxlace("run", model, "utm.npy", "-o", "out.npy")
    assert np.load("out.npy").tolist() == [1, 1, 0]


def test_a_cloud_of_no_points_has_no_labels(voxlace, model, device):
    np.save("none.npy", np.zeros((0, 3), "f4"))
    voxlace("run", model, "none.npy", "-o", "out.npy", "--png", "out.png", "--device", device)
    assert np.load("out.npy").shape == (0,)
    assert json.loads(voxlace("info", "none.npy", "--json").stdout)["min"] is None


@pytest.mark.parametrize("extension", [".bin", ".npy", ".ply"])
@pytest.mark.parametrize("fault", ["No such file", "is empty", "cut off"])
def test_a_bad_input_gives_one_line_and_keeps_the_older_output(voxlace, model, extension, fault):
    path = Path("scan" + extension)
    POINTS.tofile(path) if extension == ".bin" else vl.io.write_points(path, POINTS[:, :3])
    path.write_bytes(path.read_bytes()[: -5 if fault == "cut off" else 0])
    if fault == "No such file":
        path.unlink()
    Path("out.npy").write_text("older")
    before = set(os.listdir())
    (line,) = voxlace("run", model, path, "-o", "out.npy", status=1).stderr.splitlines()
    assert line.count(path.name) == 1 and fault in line
    assert Path("out.npy").read_text() == "older" and set(os.listdir()) == before


def test_one_bad_file_does_not_stop_the_others(voxlace, model, scan):
    np.save("far.npy", [[1e30, 0, 0]])
    done = voxlace("run", model, "far.npy", "absent.bin", scan, "-o", "new/folder", status=1)
    assert "[far.npy]" in done.stderr and "[absent.bin]" in done.stderr
    assert os.listdir("new/folder") == ["my scan, 1.npy"]
    voxlace("run", model, scan, "-o", "new/folder", "--format", ".ply")
    assert vl.io.read_points("new/folder/my scan, 1.ply").fields["label"].tolist() == LABELS


@pytest.mark.parametrize("tile", [[], ["--tile", 5]])
def test_a_file_that_was_not_named_is_replaced_only_on_request(voxlace, model, scan, tile):
    os.mkdir("f")
    vl.io.write_points("f/s.ply", POINTS[:, :3])
    np.save("f/s.npy", POINTS)
    done = voxlace("run", model, "f/s.ply", scan, "-o", "f/", *tile, status=1)
    assert "[f/s.npy] exists already; give --overwrite" in done.stderr
    np.testing.assert_array_equal(np.load("f/s.npy"), POINTS)
    assert np.load("f/my scan, 1.npy").tolist() == LABELS
    voxlace("run", model, "f/s.ply", "-o", "f/", "--overwrite", *tile)
    assert np.load("f/s.npy").tolist() == LABELS


@pytest.mark.parametrize("name", ["street.ply", "street.png"])
def test_demo_replaces_only_its_own_files(voxlace, name):
    voxlace("demo", "-o", ".")
    vl.io.write_points("mine.ply", POINTS[:, :3])
    Path(name).write_bytes(mine := Path("mine.ply").read_bytes())
    assert f"{name}] exists already" in voxlace("demo", "-o", ".", status=1).stderr
    assert Path(name).read_bytes() == mine
    voxlace("demo", "-o", ".", "--overwrite")
    assert Path(name).read_bytes() != mine
    voxlace("demo", "-o", ".")


@pytest.mark.parametrize("options", ["--format npy", "--format las", "--tile 5"])
def test_a_file_size_limit_fails_one_file_and_not_the_next(command, model, scan, options):
    np.save("large.npy", np.random.default_rng(0).random((50_000, 3)))
    limited = ["sh", "-c", 'ulimit -f 64 && exec "$@"', "sh", command]
    arguments = ["run", model, "large.npy", scan, "-o", "out", *options.split()]
    done = subprocess.run([*limited, *arguments], capture_output=True, text=True)
    assert done.returncode == 1 and "[out/large." in done.stderr and "too large" in done.stderr
    assert [path.stem for path in Path("out").iterdir()] == ["my scan, 1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "a command is needed"),
        ("label a.bin", "label"),
        ("run top.safetensors a.bin", "--output"),
        ("run top.safetensors a.bin -o out.obj", ".npy .ply"),
        ("run top.safetensors a.npy -o ./a.npy", "would replace an input"),
        ("run top.safetensors a.bin a.ply -o out", "both be written"),
        ("run top.safetensors a.bin b.bin -o out.laz", "several inputs need a folder"),
        ("run top.safetensors a.bin b.bin -o out --png a.png", "--png takes one input"),
        ("run top.safetensors a.bin -o a.npy --threads 0", "--threads"),
        ("run top.safetensors a.bin -o a.npy --device tpu", "--device"),
        ("run top.safetensors a.bin -o a.npy --units furlong", "us-ft"),
        ("run top.safetensors a.bin -o a.npy --units 0", "--units"),
        ("run top.safetensors a.bin -o a.npy --up w", "--up"),
        ("run top.safetensors a.bin -o a.las --reclassify 3,256", "--reclassify"),
        ("run top.safetensors a.safetensors -o b.safetensors --up y", "for point files"),
        ("info a.bin --columns 2", "--columns"),
    ],
)
def test_bad_usage_is_status_2(voxlace, model, arguments, message):
    (line,) = voxlace(*arguments.split(), status=2).stderr.splitlines()
    assert message in line


def test_a_model_that_cannot_be_loaded_is_status_1(voxlace, scan):
    newer = save_model("newer.safetensors", {}, {}, version=7)
    for source, message in [(newer, "version 7"), ("grund", "built-in"), (scan, "not a safet")]:
        (line,) = voxlace("run", source, scan, "-o", "out.npy", status=1).stderr.splitlines()
        assert source in line and message in line


@pytest.mark.skipif(vl.cuda_is_available(), reason="needs a machine without a GPU")
def test_cuda_does_not_fall_back(voxlace, model, scan):
    done = voxlace("run", model, scan, "-o", "out.npy", "--device", "cuda", status=1)
    assert f"no GPU can be used: {vl._core.why_cuda_is_unusable()};" in done.stderr


def test_a_model_takes_fields_from_the_file(voxlace, scan):
    graph = {
        "inputs": [
            {"name": "p", "kind": "points", "dims": 3},
            {"name": "f", "kind": "array", "channels": 1, "fields": ["Intensity"]},
        ],
        "nodes": [
            {"name": "v", "op": "voxelize", "inputs": ["p", "f"], "voxel_size": 2},
            {"name": "d", "op": "devoxelize", "inputs": ["v", "p"]},
        ],
        "outputs": [{"name": "mean", "value": "d"}],
    }
    model = save_model("mean.safetensors", graph, {})
    voxlace("run", model, scan, "-o", "out.ply")
    assert vl.io.read_points("out.ply").fields["mean_0"].tolist() == [8.5, 8.5, 0, 6]
    np.save("bare.npy", POINTS[:, :3])
    assert '"Intensity"' in voxlace("run", model, "bare.npy", "-o", "out.ply", status=1).stderr


def test_a_graph_of_sparse_tensors_takes_and_writes_safetensors(voxlace, scan, device):
    down = {"kernel_size": [2, 1], "stride": [2, 1], "weight": "w"}
    graph = {
        "inputs": [{"name": "x", "kind": "sparse", "dims": 2, "channels": 1}],
        "nodes": [{"name": "down", "op": "conv", "inputs": ["x"], **down}],
        "outputs": [{"name": "y", "value": "down"}],
    }
    model = save_model("down.safetensors", graph, {"w": [[[1]], [[10]]]})
    coords = np.array([[0, 3, 0], [0, 0, 0], [0, 2, 0], [0, 1, 0]])
    feats = np.array([[1], [2], [4], [8]], "f4")
    arrays = {"x_coords": coords, "x_features": feats, "x_active": np.array([3], "i4")}
    save_file(arrays, "in.safetensors")
    voxlace("run", model, "in.safetensors", "-o", "out.safetensors", "--device", device)
    out = load_file("out.safetensors")
    assert out["y.active"].tolist() == [2]
    assert out["y.coords"][:2].tolist() == [[0, 0, 0], [0, 1, 0]]
    assert out["y.features"][:2].tolist() == [[2], [14]]
    assert ".safetensors" in voxlace("run", model, scan, "-o", "out.npy", status=2).stderr


def test_inputs_saved_by_mlx_and_a_boolean_mask_are_read(voxlace):
    mx = pytest.importorskip("mlx.core")
    graph = {
        "inputs": [
            {"name": "x", "kind": "sparse", "dims": 2},
            {"name": "keep", "kind": "integers"},
        ],
        "nodes": [{"name": "kept", "op": "prune_mask", "inputs": ["x", "keep"]}],
        "outputs": [{"name": "y", "value": "kept"}],
    }
    arrays = {"x_coords": [[0, 0, 0], [0, 1, 0]], "x_features": [[1.0], [2.0]]}
    arrays["keep"] = [False, True]
    mx.save_safetensors("in.safetensors", {name: mx.array(a) for name, a in arrays.items()})
    model = save_model("prune.safetensors", graph, {})
    voxlace("run", model, "in.safetensors", "-o", "out.safetensors")
    assert load_file("out.safetensors")["y.features"].tolist() == [[2]]


def test_a_mask_reads_a_channel_of_an_input_of_any_width(tmp_path):
    graph = {
        "inputs": [{"name": "x", "kind": "array"}],
        "nodes": [{"name": "m", "op": "greater", "inputs": ["x"], "channel": 1}],
        "outputs": [{"name": "mask", "value": "m"}],
    }
    model = vl.load(save_model(tmp_path / "mask.safetensors", graph, {}))
    assert model(np.array([[1, -1], [-1, 1]], "f4")).tolist() == [0, 1]
    with pytest.raises(ValueError, match="reads channel 1, but there are 1"):
        model(np.ones((2, 1), "f4"))


def test_an_embedding_refuses_an_index_outside_its_table(tmp_path, device):
    graph = {
        "inputs": [{"name": "i", "kind": "integers"}],
        "nodes": [{"name": "e", "op": "embedding", "inputs": ["i"], "weight": "w"}],
        "outputs": [{"name": "y", "value": "e"}],
    }
    model = vl.load(save_model(tmp_path / "e.safetensors", graph, {"w": [[5], [6]]}), device=device)
    assert model(np.array([1, -1, 0])).tolist() == [[6], [0], [5]]
    for index in (2, -2):
        with pytest.raises(ValueError, match=f"index {index} is outside its table of 2 rows"):
            model(np.array([0, index]))


def test_a_result_in_a_folder_is_not_named_copc(voxlace, model):
    vl.io.write_points("a.copc.ply", POINTS[:, :3])
    voxlace("run", model, "a.copc.ply", "-o", "out/")
    assert os.listdir("out") == ["a.npy"]


def test_info(voxlace, model, scan):
    assert json.loads(voxlace("info", scan, "--json").stdout) == {
        "kind": "points",
        "points": 3,
        "skipped": 1,
        "min": [0, -5, 0],
        "max": [5, 0, 1.5],
        "fields": ["x", "y", "z", "intensity"],
    }
    described = json.loads(voxlace("info", model, "--json").stdout)
    assert (described["kind"], described["parameters"]) == ("model", 6)
    assert "covered, top" in voxlace("info", model).stdout


def test_bench_counts_the_work_that_it_times(voxlace, model, scan, device):
    arguments = ["--model", model, "--voxel-size", 1, "--device", device, "--json"]
    (report,) = json.loads(voxlace("bench", scan, *arguments).stdout)["scans"]
    assert (report["points"], report["voxels"], report["edges"]) == (4, 3, 5)
    assert {row["name"].split()[0] for row in report["timings"]} >= {"relation", "layer", "model,"}


@needs_ground
def test_demo_writes_a_labelled_cloud_and_its_picture(voxlace, device):
    done = voxlace("demo", "-o", "new/folder", "--device", device)
    cloud = vl.io.read_points("new/folder/street.ply")
    expected = vl.load(ROOT / "models/ground.safetensors", device=device)(cloud.positions)
    np.testing.assert_array_equal(cloud.fields["label"], expected)
    assert Path("new/folder/street.png").read_bytes().startswith(PNG)
    assert f"{len(expected)} points" in done.stdout and done.stdout.count(" ms ") == 6


@needs_ground
def test_ground_labels_every_real_scan(voxlace, shared_data, device):
    columns = {"kitti": 4, "nuscenes": 5, "sunrgbd": 6}
    scans = {path: n for kind, n in columns.items() for path in shared_data.glob(f"scans/{kind}*")}
    done = voxlace("run", "ground", *scans, "-o", "out", "--device", device)
    assert done.stderr.count("--columns") == 1
    ground = vl.load("ground", device=device)
    for path, width in scans.items():
        points = np.fromfile(path, "f4").reshape(-1, width)[:, :3]
        np.testing.assert_array_equal(np.load(f"out/{path.stem}.npy"), ground(points))


def test_every_shared_export_reproduces(voxlace, shared_data, device):
    tolerances = json.loads((shared_data / "lattice/tolerances.json").read_text())
    assert tolerances
    for name, tolerance in tolerances.items():
        folder = shared_data / "lattice" / name
        voxlace(
            "run", folder, folder / "inputs.safetensors", "-o", "y.safetensors", "--device", device
        )
        got, expected = load_file("y.safetensors"), load_file(folder / "expected.safetensors")
        assert got.keys() == expected.keys()
        for key, array in expected.items():
            np.testing.assert_allclose(got[key], array, **tolerance, err_msg=name, strict=True)


def test_an_export_is_described_and_its_faults_are_named(voxlace, tmp_path):
    graph = Graph(tmp_path)
    weight = graph.weight("conv3d", np.ones((2, 1, 1, 1, 3)))
    ones = (1, 1, 1)
    x = graph.op("subm_conv3d", graph.sparse("x", 3), weight, kernel_size=ones, dilation=ones)
    vectors = [graph.weight(kind, np.ones(2)) for kind in ("channel", "bias", "channel", "channel")]
    feats = graph.dense("batch_norm", graph.decompose(x)[1], *vectors, eps=0.1)
    folder = graph.save(y=graph.op("sparse.with_features", x, feats))
    info = json.loads(voxlace("info", folder, "--json").stdout)
    assert (info["operators"], info["layers"]) == ({"subm_conv": 1, "scale_shift": 1}, 1)
    lost = voxlace("run", folder, "x.safetensors", "-o", folder / "weights.safetensors", status=2)
    assert "would replace an input" in lost.stderr

    graph.op("attention", x)
    refusal = voxlace("info", graph.save(y=x), status=1).stderr
    assert 'line 13: the operator "lattice.attention" is not supported' in refusal
