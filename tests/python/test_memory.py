"""What nothing can reach is freed at once, and what a living tensor needs stays cached."""

import ctypes
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from targets import Target, flat, random_cells

import voxlace as vl
from voxlace import ops

HALVE = {"kernel_size": 2, "stride": 2}


@pytest.fixture(autouse=True)
def no_collection():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


class _Heap(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]


def live_bytes(device):
    if device == "cuda":
        return torch.cuda.memory_allocated()
    try:
        measure = ctypes.CDLL(None).mallinfo2
    except AttributeError:
        pytest.skip("needs glibc, to count the heap")
    measure.restype = _Heap
    counts = measure().counts
    mapped, allocated = counts[4], counts[7]
    return mapped + allocated


def tensor(on, rng, **options):
    return vl.SparseTensor(on.ints(random_cells(rng, 60)), on.column([1] * 60), 2, **options)


def layers(on, x):
    y = ops.subm_conv3d(x, on.taps([1] * 27))
    coarse = ops.conv3d(y, on.taps([1] * 8), **HALVE)
    return ops.conv_transpose3d(coarse, on.taps([1] * 8), coordinates=y, **HALVE)


def pruned(on, rng, x):
    return ops.prune_mask(x, on.ints(rng.integers(0, 2, 60)))


STEPS = {
    "prune": lambda on, rng, x: layers(on, pruned(on, rng, x)),
    "sum": lambda on, rng, x: layers(on, x + tensor(on, rng)),
    "joins": lambda on, rng, x: ops.cat([x, x * tensor(on, rng)], join="left"),
    "generative": lambda on, rng, x: ops.generative_conv_transpose3d(
        pruned(on, rng, x), on.taps([1] * 8)
    ),
    "onto new cells": lambda on, rng, x: ops.conv3d(
        x, on.taps([1] * 27), coordinates=on.ints(random_cells(rng, 60))
    ),
    "from new cells": lambda on, rng, x: ops.conv3d(
        tensor(on, rng), on.taps([1] * 27), coordinates=x
    ),
    "insert_coords": lambda on, rng, x: x.coord_manager.kernel_relation(
        x.coord_manager.insert_coords(on.ints(random_cells(rng, 60))), stride=2
    ),
    "neighbours": lambda on, rng, x: ops.knn_relation(x, pruned(on, rng, x), k=3),
    "another radius": lambda on, rng, x: ops.radius_relation(x, radius=1 + rng.random() / 4),
    "other bounds": lambda on, rng, x: ops.sum_pool3d(
        x, support="reached", bounds=(0, int(rng.integers(9, 10**6)))
    ),
}


@pytest.mark.parametrize("name", STEPS)
def test_steps_from_one_lasting_tensor_leave_memory_flat(device, name):
    on, rng = Target("cuda" if device == "cuda" else "numpy"), np.random.default_rng(0)
    x = tensor(on, rng)
    for step in range(2100):
        if step == 100:
            before, cached = live_bytes(device), x.coord_manager.cache_info().bytes
        STEPS[name](on, rng, x)
    # The cells of one set are 500 bytes or more.
    assert live_bytes(device) - before < 2000 * 32
    assert x.coord_manager.cache_info().bytes == cached


def test_a_network_keeps_its_relations_while_its_input_lives(on):
    rng = np.random.default_rng(0)
    x = tensor(on, rng)
    manager = x.coord_manager

    def step(x):
        return layers(on, ops.sum_pool3d(layers(on, x)))

    step(x)
    first = manager.cache_info()
    layers(on, pruned(on, rng, x))
    step(x)
    assert (first.misses, manager.cache_info()[1:]) == (4, (4 + 2, first.bytes))
    del x
    assert manager.cache_info().bytes == 0


def test_clear_frees_derived_sets_but_a_living_one_stays_the_answer(on):
    x = on.line([0, 1, 4])
    coarse, manager = ops.sum_pool3d(x), x.coord_manager
    unheld = weakref.ref(ops.sum_pool3d(coarse)._cells)
    assert unheld() is not None
    manager.clear()
    assert (unheld(), manager.cache_info().bytes) == (None, 0)
    assert ops.sum_pool3d(x).coord_key == coarse.coord_key


def test_a_key_or_a_relation_keeps_its_sets(on):
    manager = vl.CoordinateManager()
    key = manager.insert_coords(on.coords([0, 1, 4]))
    assert pickle.loads(pickle.dumps(key)) == key
    relation = manager.kernel_relation(key, **HALVE).T
    del key
    assert flat(ops.pool_features(relation, on.column([1, 2]))) == [1, 1, 2]
    assert manager.cache_info().bytes > 0
    del relation
    assert manager.cache_info().bytes == 0


def test_an_array_that_comes_again_finds_its_relations(on):
    manager, coords = vl.CoordinateManager(), on.coords([0, 1, 4])
    for _ in range(3):
        ops.sum_pool3d(vl.SparseTensor(coords, on.column([1, 2, 4]), coord_manager=manager))
    assert manager.cache_info()[:2] == (2, 1)
    del coords
    assert manager.cache_info().bytes == 0


def test_threads_free_sets_while_others_build(on):
    x = tensor(on, np.random.default_rng(0))

    def step(seed):
        kept = pruned(on, np.random.default_rng(seed), x)
        x.coord_manager.cache_info()
        return flat(layers(on, kept).feats)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(step, range(100))) == list(map(step, range(100)))
    assert x.coord_manager.cache_info().bytes == 0
