"""`voxlace.ray` on a private cluster with GPUs. Without a real one, Ray is told of two."""

import os
import sys
import time
from contextlib import closing

import numpy as np
import pytest
from tiling_cases import NETWORKS, VOXELS, save_network, uneven_cloud

import voxlace as vl

ray = pytest.importorskip("ray", reason="needs Ray")
vr = pytest.importorskip("voxlace.ray")
GPUS = 1 if vl.cuda_is_available() else 2


@pytest.fixture(scope="module", autouse=True)
def private_ray():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, sys.path)))
        if GPUS == 2:
            patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        resources = {"num_cpus": 2, "num_gpus": GPUS, "object_store_memory": 2**27}
        with vr.cluster("local", log_to_driver=False, **resources):
            yield


def test_a_worker_is_kept_and_is_only_ever_given_one_gpu():
    from voxlace.ray._workers import GpuWorkers

    def place():
        time.sleep(0.02)
        return os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"]

    places = set()
    with closing(GpuWorkers(threads=1)) as workers:
        for _ in range(500):
            places.update(ray.get([workers.submit(place) for _ in range(4)]))
            if len(places) >= GPUS:
                break
        places.update(ray.get([workers.submit(place) for _ in range(8)]))
    assert len(places) == len(dict(places)) == len({gpu for _, gpu in places}) == GPUS


def test_auto_takes_a_gpu_that_works_and_else_says_why_not(tmp_path, monkeypatch, recwarn):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", uneven_cloud(0))
    model = save_network("net.safetensors", [VOXELS, *NETWORKS["padded"]])
    vr.run(model, "in.npy", "out.npy", device="auto", tile=9)
    expected = vl.load(model)(np.load("in.npy"))
    np.testing.assert_allclose(np.load("out.npy"), expected, rtol=1e-4, atol=1e-3)
    said = [str(w.message) for w in recwarn if "using the CPU" in str(w.message)]
    why = vl._core.why_cuda_is_unusable()
    assert said == ([f"[device] using the CPU: {why}"] if why else [])
