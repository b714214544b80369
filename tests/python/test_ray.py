"""`voxlace.ray`, on a private Ray that listens on loopback alone."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from tiling_cases import NETWORKS, UTM, VOXELS, save_network, uneven_cloud

import voxlace as vl

ray = pytest.importorskip("ray", reason="needs Ray")
vr = pytest.importorskip("voxlace.ray")


@pytest.fixture(scope="module", autouse=True)
def private_ray():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, sys.path)))
        resources = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 2**27}
        with vr.cluster("local", log_to_driver=False, **resources):
            yield


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", uneven_cloud(0) + UTM)
    return save_network("net.safetensors", [VOXELS, *NETWORKS["padded"]])


def assert_is_whole_result(output, model, source="in.npy", **options):
    expected = vl.load(model, **options)(np.load(source))
    np.testing.assert_array_equal(np.load(output), expected, strict=True)


def stopped_after(tiles, *arguments, **options):
    def stop(stage, done, _):
        if (stage, done) == ("running tiles", tiles):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        vr.run(*arguments, progress=stop, **options)


def test_the_private_cluster_is_on_loopback_without_a_dashboard():
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    assert "dashboard" not in ray._private.worker._global_node.all_processes


def test_small_and_large_files_and_a_bad_one(model):
    np.save("small.npy", uneven_cloud(1, count=100))
    Path("bad.ply").write_text("not a cloud")
    inputs = ["bad.ply", "in.npy", "absent.bin", "small.npy"]
    with pytest.raises(ExceptionGroup) as caught:
        vr.run(model, inputs, "out", most_points=1000)
    bad, absent = caught.value.exceptions
    assert type(bad) is ValueError and "bad.ply" in str(bad) and isinstance(absent, OSError)
    assert_is_whole_result("out/in.npy", model)
    assert_is_whole_result("out/small.npy", model, "small.npy")

    large, small = vr.run(model, inputs[1::2], "out", most_points=1000)
    assert large.reused and large.tiles > 5 and small.reused and small.tiles == 0


@pytest.mark.parametrize("tile", [None, 9])
def test_any_error_is_one_files_failure(model, monkeypatch, tile):
    from voxlace.ray import _run, _tasks

    class Job(_tasks.Job):
        def keyed(self):
            if self.input.name == "cursed.npy":
                raise MemoryError("no room")
            return super().keyed()

    monkeypatch.setattr(_run, "Job", Job)
    np.save("cursed.npy", uneven_cloud(1, count=100))
    with pytest.raises(ExceptionGroup) as caught:
        vr.run(model, ["cursed.npy", "in.npy"], "out", tile=tile)
    (error,) = caught.value.exceptions
    assert type(error) is MemoryError and "cursed.npy" in error.__notes__[0]
    assert_is_whole_result("out/in.npy", model)


def test_an_error_of_progress_stops_the_run(model):
    with pytest.raises(ZeroDivisionError):
        vr.run(model, ["in.npy"], "out", tile=9, progress=lambda *_: 1 / 0)
    assert not Path("out/in.npy").exists()


@pytest.mark.parametrize("tile", [None, 9])
def test_a_file_in_the_folder_is_replaced_only_on_request(model, tile):
    Path("out").mkdir()
    Path("out/in.npy").write_text("mine")
    with pytest.raises(ExceptionGroup) as caught:
        vr.run(model, ["in.npy"], "out", tile=tile)
    assert caught.group_contains(ValueError, match="exists already; give overwrite=True")
    assert Path("out/in.npy").read_text() == "mine"
    vr.run(model, ["in.npy"], "out", format=".npy", tile=tile, overwrite=True)
    assert_is_whole_result("out/in.npy", model)


@pytest.mark.parametrize("tile", [None, 40])
def test_a_survey_gets_the_classes_of_a_plain_run(model, tile):
    points = vl.simulation.simulate_scan(sensor="beams16").points[::4] / 0.3048
    classes = np.random.default_rng(0).choice(np.uint8([1, 6, 7, 9]), len(points))
    vl.io.write_points("in.las", points, {"classification": classes})
    options = {"units": "ft", "reclassify": [6]}
    summary = vl.load("ground").run_file("in.las", "plain.las", **options)
    (outcome,) = vr.run("ground", "in.las", "out.las", tile=tile, **options)
    assert outcome.changed == summary.changed > 0
    assert Path("out.las").read_bytes() == Path("plain.las").read_bytes()


def test_the_cluster_that_the_environment_names_is_joined():
    program = "import ray, voxlace.ray as vr\nwith vr.cluster(): print(ray.nodes()[0]['NodeID'])"
    environment = os.environ | {
        "RAY_ADDRESS": ray.get_runtime_context().gcs_address,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps the new driver on loopback too
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    said = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert ray.nodes()[0]["NodeID"] in said


def test_a_rerun_resumes_and_redoes_a_damaged_tile(model):
    stopped_after(4, model, "in.npy", "out.npy", tile=5)
    assert not Path("out.npy").exists()
    damaged = next(Path(".voxlace-work").rglob("*.npy"))
    damaged.write_bytes(damaged.read_bytes()[:-4] + b"\1\2\3\4")
    (outcome,) = vr.run(model, "in.npy", "out.npy", tile=5)
    assert (outcome.reused, outcome.reused_tiles) == (False, 3)
    assert_is_whole_result("out.npy", model)
    assert not list(Path(".voxlace-work").rglob("*.npy"))


@pytest.mark.parametrize("change", ["model", "input", "dtype", "output"])
@pytest.mark.parametrize("tile", [None, 9])
def test_other_work_is_never_reused(model, change, tile):
    vr.run(model, "in.npy", "out.npy", tile=tile)
    options = {"dtype": "float16"} if change == "dtype" else {}
    if change == "model":
        save_network(model, [VOXELS, *NETWORKS["padded"]], seed=1)
    elif change == "input":
        stamp = os.stat("in.npy").st_mtime_ns
        np.save("in.npy", np.load("in.npy") + 0.1)
        os.utime("in.npy", ns=(stamp, stamp))
    elif change == "output":
        np.save("out.npy", np.load("out.npy") + 1)
    assert not vr.run(model, "in.npy", "out.npy", tile=tile, **options)[0].reused
    assert_is_whole_result("out.npy", model, **options)


def test_tiles_of_another_model_are_not_reused(model):
    stopped_after(3, model, "in.npy", "out.npy", tile=5)
    save_network(model, [VOXELS, *NETWORKS["padded"]], seed=1)
    assert vr.run(model, "in.npy", "out.npy", tile=5)[0].reused_tiles == 0


def test_a_killed_worker_changes_nothing(model):
    worker_pid = ray.remote(lambda: os.getpid())
    worker = ray.get(worker_pid.remote())

    # Frozen, the one worker holds the tiles that it is given until it dies.
    def interfere(stage, done, _):
        if (stage, done) == ("running tiles", 2):
            os.kill(worker, signal.SIGSTOP)
            threading.Timer(0.3, os.kill, (worker, signal.SIGKILL)).start()

    vr.run(model, "in.npy", "out.npy", tile=3, progress=interfere)
    assert ray.get(worker_pid.remote()) != worker
    assert_is_whole_result("out.npy", model)


@pytest.mark.parametrize(
    ("inputs", "output", "options", "message"),
    [
        ("in.npy", "./in.npy", {}, "would replace an input"),
        (["in.npy", "in.ply"], "out", {}, "would replace another result"),
        ("in.npy", "out.npy", {"threads": 2}, "no node has 2 CPUs"),
        ("in.npy", "out.npy", {"device": "cuda"}, "and a GPU"),
        ("in.npy", "out.npy", {"tile": -1}, "positive size"),
    ],
)
def test_bad_arguments(model, inputs, output, options, message):
    with pytest.raises(ValueError, match=message):
        vr.run(model, inputs, output, **options)


def test_the_command_line(model, monkeypatch, capsys):
    from voxlace.ray.__main__ import main

    monkeypatch.setattr(
        sys, "argv", ["", model, "in.npy", "absent.ply", "-o", "out", "--tile", "9"]
    )
    assert main() == 1 and "absent.ply" in capsys.readouterr().err
    assert_is_whole_result("out/in.npy", model)
