"""A tiled run equals a whole one."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from tiling_cases import BACK, NETWORKS, UTM, VOXELS, save_network, uneven_cloud

import voxlace as vl


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def network(name="dilated", **options):
    return vl.load(save_network("net.safetensors", [VOXELS, *NETWORKS[name]]), **options)


def assert_same(got, expected, device="cpu"):
    if device == "cpu":
        np.testing.assert_array_equal(got, expected, strict=True)
    else:
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("place", ["near", "utm"])
def test_every_kind_of_layer_gets_its_halo(name, place, device):
    model = network(name, device=device)
    points = uneven_cloud(1).astype("f4") if place == "near" else uneven_cloud(2) + UTM
    np.save("in.npy", points)
    for options in ({"tile": 2.5}, {"most_points": 400}):
        summary = model.run_file("in.npy", "out.npy", **options)
        assert summary.points == len(points) and summary.tiles > 10
        assert_same(np.load("out.npy"), model(points), device)


@pytest.mark.parametrize("shift", [0, UTM])
def test_ground_labels_are_those_of_a_whole_run(shift, device):
    points = vl.simulation.simulate_scan(3, sensor="beams16").points + shift
    np.save("in.npy", points)
    model = vl.load("ground", device=device)
    assert model.run_file("in.npy", "out.npy", tile=25).tiles > 3
    differing = np.mean(np.load("out.npy") != model(points))
    assert differing <= (0 if device == "cpu" else 1e-3)


def test_float32_points_far_from_the_origin_fall_in_the_same_voxels():
    points = (uneven_cloud(3) * [9, 9, 1] + UTM).astype("f4")
    np.save("in.npy", points)
    model = network("interpolated")
    model.run_file("in.npy", "out.npy", most_points=200)
    assert_same(np.load("out.npy"), model(points))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_other_types_give_the_same_file(dtype):
    np.save("in.npy", uneven_cloud(4))
    model = network(dtype=dtype)
    assert model.run_file("in.npy", "whole.npy").tiles == 0
    model.run_file("in.npy", "tiled.npy", tile=4)
    assert Path("tiled.npy").read_bytes() == Path("whole.npy").read_bytes()


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("a.las", None), ("a.ply", "text"), ("a.pcd", "compressed"), ("a.csv", None), ("a.npz", None)],
)
def test_the_output_keeps_the_order_and_the_fields(name, encoding):
    rng = np.random.default_rng(5)
    points = rng.uniform(-6, 6, (3000, 3)).astype("f4")
    fields = {"intensity": rng.integers(0, 99, 3000, "u2"), "serial": np.arange(3000, dtype="i4")}
    vl.io.write_points(name, points, fields, encoding=encoding)
    voxels = ("v", "voxelize", "p f", {"voxel_size": 0.7, "features": ["offset"]})
    nodes = [voxels, ("x", "subm_conv", "v", {"weight": (27, 4, 2), "kernel_size": 3}), BACK]
    model = vl.load(save_network("net.safetensors", nodes, fields=["intensity"]))
    whole, tiled = Path("whole " + name), Path("tiled " + name)
    model.run_file(name, whole)
    assert model.run_file(name, tiled, tile=3).tiles > 8
    assert tiled.read_bytes() == whole.read_bytes()
    assert_same(vl.io.read_points(tiled).fields["serial"].astype("i4"), fields["serial"])


def test_a_model_may_read_the_points_again_after_its_voxels():
    points = uneven_cloud(11).astype("f4")
    vl.io.write_points("in.ply", points, {"heat": np.arange(len(points), dtype="f4")})
    nodes = [
        VOXELS,
        *NETWORKS["dilated"],
        ("rows", "features", "p", {}),
        ("z", "cat", "y rows f", {}),
    ]
    model = vl.load(save_network("net.safetensors", nodes, "z", fields=["heat"]))
    model.run_file("in.ply", "whole.npy")
    model.run_file("in.ply", "tiled.npy", tile=4)
    assert_same(np.load("tiled.npy"), np.load("whole.npy"))


@pytest.mark.parametrize("count", [2**20, 2**20 + 4321])
def test_a_large_input_tiles_by_itself_across_pieces(count):
    points = np.random.default_rng(6).random((count, 3), "f4") * np.float32([40, 40, 0.5])
    points[::100_003] = np.nan
    np.save("in.npy", points)
    model, stages = network(), []
    summary = model.run_file(
        "in.npy", "out.npy", most_points=2**19, progress=lambda stage, *_: stages.append(stage)
    )
    assert summary.tiles > 1
    assert [*dict.fromkeys(stages)] == [
        "reading",
        "sorting",
        "voxelising",
        "running tiles",
        "writing",
    ]
    assert_same(np.load("out.npy"), model(points))


@pytest.mark.parametrize(
    "points", [np.zeros((0, 3)), np.full((5, 3), np.nan), np.ones((1, 3)), np.ones((999, 3))]
)
@pytest.mark.parametrize("tile", [1e-300, 1e300])
def test_degenerate_clouds(points, tile, device):
    np.save("in.npy", points)
    model = vl.load("ground", device=device)
    model.run_file("in.npy", "out.npy", tile=tile, most_points=1)
    assert_same(np.load("out.npy"), model(points))


def test_scattered_points_share_tiles():
    points = np.random.default_rng(7).uniform(-6e8, 6e8, (5000, 3))
    np.save("in.npy", points)
    model = network("padded")
    assert model.run_file("in.npy", "out.npy", tile=1).tiles < 50
    assert_same(np.load("out.npy"), model(points))


@pytest.mark.parametrize("tile", [None, 5])
def test_points_beyond_the_grid_count_as_not_finite_unless_most_are(tile):
    np.save("in.npy", [[0.1, 0, 0], [np.nan, 1e30, 0], [0, 1e30, 0]])
    network().run_file("in.npy", "out.npy", tile=tile)
    assert np.load("out.npy").any(axis=1).tolist() == [True, False, False]
    np.save("in.npy", [[0, 0, 0], [np.nan, 1e30, 0], [0, 1e30, 0], [0, 0, -1e9]])
    with pytest.raises(ValueError, match=r"2 of 3 points .* do not fit int32"):
        network().run_file("in.npy", "out.npy", tile=tile)


UNBOUNDED = {
    "devoxelize": [
        ("b", "devoxelize", "v p", {}),
        ("rows", "greater", "b", {"channel": 0, "threshold": 0.5}),
        ("g", "devoxelize", "v rows", {}),
        ("y", "add", "b g", {}),
    ],
    "global_pool": [("g", "global_pool", "v", {}), ("x", "broadcast", "v g", {}), BACK],
    "topk_rows": [
        ("s", "linear", "v", {"weight": (3, 1)}),
        ("g", "topk_rows", "s", {"counts": [9]}),
        ("k", "prune", "v g", {}),
        ("x", "reindex", "k v", {}),
        BACK,
    ],
}


@pytest.mark.parametrize("op", UNBOUNDED)
def test_a_model_that_sees_the_whole_cloud_is_refused_by_name(op, voxlace):
    path = save_network("net.safetensors", [VOXELS, *UNBOUNDED[op]])
    np.save("in.npy", uneven_cloud(8))
    done = voxlace("run", path, "in.npy", "-o", "out.npy", "--tile", 5, status=1)
    assert f'node "g" ({op}) has no bounded receptive field' in done.stderr
    assert vl.load(path).run_file("in.npy", "out.npy", most_points=10).tiles == 0


def test_a_node_that_the_output_does_not_need_is_no_obstacle():
    nodes = [VOXELS, ("g", "global_pool", "v", {}), *NETWORKS["dilated"]]
    np.save("in.npy", uneven_cloud(8))
    assert vl.load(save_network("net.safetensors", nodes)).run_file("in.npy", "o.npy", tile=5).tiles


@pytest.mark.parametrize(
    ("output", "options", "error", "message"),
    [
        ("out.npy", {"tile": 0}, ValueError, "positive size"),
        ("out.npy", {"tile": float("nan")}, ValueError, "positive size"),
        ("out.npy", {"most_points": 0}, ValueError, "most_points"),
        ("out.npy", {"tiles": 5}, TypeError, "tiles"),
        ("out.obj", {"tile": 5}, ValueError, "out.obj"),
        ("absent/out.npy", {"tile": 5}, OSError, "absent"),
        ("./in.npy", {}, ValueError, "would replace its input"),
    ],
)
def test_bad_arguments(output, options, error, message):
    np.save("in.npy", uneven_cloud(9))
    with pytest.raises(error, match=message):
        network().run_file("in.npy", output, **options)


def test_the_command_tiles_and_draws(voxlace):
    np.save("in.npy", vl.simulation.simulate_scan(4, sensor="beams16").points)
    arguments = ["run", "ground", "in.npy", "--device", "cpu"]
    voxlace(*arguments, "-o", "whole.ply", "--png", "whole.png")
    done = voxlace(*arguments, "-o", "tiled.ply", "--png", "tiled.png", "--tile", 30)
    assert done.stdout == "" and " tiles, " in done.stderr
    for extension in (".ply", ".png"):
        assert Path("tiled" + extension).read_bytes() == Path("whole" + extension).read_bytes()
    for output, size in [("a.npy", "0"), ("a.npy", "nan"), ("a.npy", "x"), ("a.safetensors", "5")]:
        assert "--tile" in voxlace(*arguments, "-o", output, "--tile", size, status=2).stderr


def test_a_killed_command_leaves_nothing(command, tmp_path):
    np.save("in.npy", vl.simulation.simulate_scan(5).points)
    Path("out.ply").write_text("older")
    process = subprocess.Popen([command, "run", "ground", "in.npy", "-o", "out.ply", "--tile", "1"])

    def open_scratch_files():
        links = []
        with contextlib.suppress(OSError):  # A file may be closed meanwhile.
            links = [os.readlink(link) for link in Path(f"/proc/{process.pid}/fd").iterdir()]
        return sum(link.startswith(str(tmp_path)) and "deleted" in link for link in links)

    while process.poll() is None and open_scratch_files() < 5:
        time.sleep(0.002)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert sorted(os.listdir()) == ["in.npy", "out.ply"] and Path("out.ply").read_text() == "older"


def test_a_run_that_is_stopped_while_writing_leaves_nothing():
    def stop(stage, *_):
        if stage == "writing":
            raise KeyboardInterrupt

    np.save("in.npy", uneven_cloud(10))
    with pytest.raises(KeyboardInterrupt):
        vl.load("ground").run_file("in.npy", "out.ply", tile=50, progress=stop)
    assert os.listdir() == ["in.npy"]
