"""A signal's handler runs during a long call, and what it raises ends the call."""

import os
import signal

import numpy as np
import pytest
import torch

import voxlace as vl
from voxlace import ops


@pytest.fixture(autouse=True)
def two_threads():
    """With many, a call might end before it is interrupted."""
    before = vl.get_num_threads()
    vl.set_num_threads(2)
    yield
    vl.set_num_threads(before)


def interrupted(call):
    """Raises from a handler that runs three times at one instruction, and so within a native call.

    Python alone would run it once, after the call.
    """
    places = []

    def handler(_, frame):
        places.append((frame.f_code, frame.f_lasti))
        if places[-3:] == places[-1:] * 3:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
            call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize("array", [np.asarray, torch.from_numpy])
def test_a_search_ends(array):
    """From the centre of a sphere, no source can be ruled out unseen."""
    sources = np.random.default_rng(0).normal(size=(50_000, 3))
    sources /= np.linalg.norm(sources, axis=1, keepdims=True)
    queries = np.zeros((500_000, 3))
    interrupted(lambda: ops.build_knn_relation(array(sources), array(queries), k=1))
    assert ops.build_knn_relation(array(sources), k=2).count == 100_000


@pytest.mark.parametrize("array", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("is_gradient", [False, True])
def test_a_convolution_ends(array, is_gradient):
    cells = np.indices((1, 40, 40, 40), np.int32).reshape(4, -1).T
    feats, weight = array(np.ones((len(cells), 256))), array(np.ones((125, 256, 256)))
    relation = ops.build_submanifold_kernel_relation(array(cells), kernel_size=5)
    if is_gradient:
        interrupted(lambda: ops.convolve_weight_grad(relation, feats, feats))
    else:
        interrupted(lambda: ops.convolve(relation, feats, weight))


def test_a_model_call_ends_and_leaves_the_model_whole():
    model = vl.load("ground")
    points = np.float32(np.random.default_rng(0).random((1_000_000, 3)) * [200, 200, 2])
    expected = model(points[:2000] / 20)
    interrupted(lambda: model(points))
    assert np.array_equal(model(points[:2000] / 20), expected)


def test_a_read_that_waits_for_ever_ends(tmp_path):
    os.mkfifo(tmp_path / "points.xyz")
    with open(tmp_path / "points.xyz", "r+b", buffering=0):
        interrupted(lambda: vl.io.read_points(tmp_path / "points.xyz"))
