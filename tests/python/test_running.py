"""Streams, devices, memory, copies and processes. Names start with the fault ruled out, if any."""

import copy
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from targets import along_x, flat, random_cells, xs

import voxlace as vl
import voxlace.torch as vt
from voxlace import ops

COPIERS = [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))]


def three_taps(x, weight):
    return ops.subm_conv3d(x, weight, kernel_size=along_x(3)).feats


def test_f38_kernels_run_on_the_callers_stream(on_cuda):
    x, weight, late = on_cuda.line([0, 1], [0, 0]), on_cuda.taps([1, 2, 3]), on_cuda.column([1, 10])
    three_taps(x, weight)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x.feats.copy_(late)
        assert flat(three_taps(x, weight)) == [32, 21]


def test_f38_a_relation_waits_for_the_stream_that_is_building_it(on_cuda):
    x, weight = on_cuda.line([0, 1], [1, 10]), on_cuda.taps([1, 2, 3])
    three_taps(on_cuda.line([0, 5]), weight)  # The first call loads kernels, which may wait.
    building, using = torch.cuda.Stream(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(building):
        torch.cuda._sleep(200_000_000)
        three_taps(x, weight)
    with torch.cuda.stream(using):
        assert flat(three_taps(x, weight)) == [32, 21]
    assert building.query()


def test_f38_a_relation_outlives_its_tensor_while_another_stream_reads_it(on_cuda):
    x, weight = on_cuda.line([0, 1], [1, 10]), on_cuda.taps([1, 2, 3])
    feats, using = x.feats, torch.cuda.Stream()
    three_taps(x, weight)
    with torch.cuda.stream(using):
        torch.cuda._sleep(200_000_000)
        out = three_taps(x, weight)
    del x
    assert flat(three_taps(on_cuda.line([0, 5]).replace(feats), weight)) == [2, 20]
    assert using.query() and flat(out) == [32, 21]


def test_a_builder_with_a_capacity_does_not_wait(on_cuda):
    coords = on_cuda.coords([5, 0, 4])
    # The first call loads kernels, which may wait.
    ops.build_kernel_relation(coords, stride=2, capacity=4).check()
    torch.cuda._sleep(1_000_000_000)
    relation = ops.build_kernel_relation(coords, stride=2, capacity=4)
    assert not torch.cuda.current_stream().query()
    assert relation.out_count == 2


def test_a_convolution_replays_from_a_cuda_graph(on_cuda):
    x, weight = on_cuda.line([0, 1], [0, 0]), on_cuda.taps([0, 0, 0])
    three_taps(x, weight)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = three_taps(x, weight)
    x.feats.copy_(on_cuda.column([1, 10]))
    weight.copy_(on_cuda.taps([1, 2, 3]))
    graph.replay()
    assert flat(out) == [32, 21]


def test_f39_mixed_devices_are_named(on_cuda):
    x, weight = on_cuda.line([0, 1], [1, 10]), on_cuda.taps([1, 2, 3])
    with pytest.raises(ValueError, match=r"cpu.*cuda:0"):
        three_taps(x, weight.cpu())
    assert flat(three_taps(x, weight)) == [32, 21]


def test_f39_a_gpu_that_is_not_the_current_one(on_cuda):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    out = three_taps(
        on_cuda.line([0, 1], [1, 10]).to("cuda:1"), on_cuda.taps([1, 2, 3]).to("cuda:1")
    )
    assert (out.device.index, torch.cuda.current_device(), flat(out)) == (1, 0, [32, 21])


def test_a_second_gpu_makes_no_context_on_the_first(on_cuda):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    program = """
import torch, voxlace as vl
coords = torch.zeros(1, 4, dtype=torch.int32, device="cuda:1")
x = vl.SparseTensor(coords, torch.ones(1, 1, device="cuda:1"))
assert x.count == 1 and not torch._C._cuda_hasPrimaryContext(0)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_tensors_move_between_devices(on_cuda):
    x = on_cuda.line([3, 1, 1], [1, 2, 4], stride=2, active_rows=on_cuda.ints([2]))
    assert x.to("cuda") is x
    for moved, device in (x.to("cpu"), "cpu"), (x.to("cpu").to("cuda"), "cuda"):
        assert moved.coords.device.type == moved.feats.device.type == device
        assert (xs(moved.coords)[:2], moved.count, moved.stride) == ([3, 1], 2, (2, 2, 2))


def bytes_in_use(device):
    if device == "cuda":
        return torch.cuda.memory_allocated()
    statm = Path("/proc/self/statm")
    if not statm.exists():
        pytest.skip("needs Linux's count of resident pages")
    return int(statm.read_text().split()[1]) * 4096


@pytest.mark.parametrize("new_cells", [True, False])
def test_f40_memory_stays_level(on_torch, new_cells):
    if on_torch.name == "reference":
        pytest.skip("too slow for serial loops")
    coords = on_torch.ints(random_cells(np.random.default_rng(0), 500, extent=10))
    x = vl.SparseTensor(coords, torch.ones(500, 8, device=on_torch.device))
    network = torch.nn.Sequential(vt.SubmConv3d(8, 8), vt.Conv3d(8, 8, 2, 2)).to(on_torch.device)
    for step in range(2000):
        if step == 200:
            level = bytes_in_use(on_torch.device)
        if new_cells:
            x = vl.SparseTensor(coords + 2 * step, x.feats)
        network(x).feats.sum().backward()
    # Keeping only the 8 kB of coordinates at each step would add 14 MB.
    assert bytes_in_use(on_torch.device) - level < 4e6


def test_f40_running_out_of_memory_leaves_nothing_held(on_cuda):
    x = on_cuda.line(np.arange(1 << 22), stride=16)
    before = torch.cuda.memory_allocated()
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**30) / total)
    try:
        with pytest.raises(torch.cuda.OutOfMemoryError):
            ops.generative_kernel_relation(x, kernel_size=4, stride=4)
        assert torch.cuda.memory_allocated() <= before
        with pytest.raises(torch.cuda.OutOfMemoryError):
            ops.subm_conv3d(x, torch.ones(1, 1, 4096, device="cuda"), kernel_size=1)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert flat(three_taps(x, on_cuda.taps([1, 2, 3]))[:2]) == [5, 6]


@pytest.mark.parametrize("copier", COPIERS)
def test_f41_layers_and_tensors_can_be_copied(on_torch, copier):
    x, layer = on_torch.line([0, 1], [1, 10]), vt.SubmConv3d(1, 1, along_x(3), bias=False)
    layer.weight = torch.nn.Parameter(on_torch.taps([1, 2, 3]))
    for _ in "before a call", "after":
        layer_copy, x_copy = copier((layer, x))
        assert flat(layer_copy(x_copy).feats) == [32, 21]
        layer_copy.weight.data.zero_()
        x_copy.feats.zero_()
        assert flat(layer(x).feats) == [32, 21]


@pytest.mark.parametrize("copier", [*COPIERS, copy.copy])
def test_f41_a_copy_keeps_stride_and_padding(on, copier):
    twin = copier(on.line([3, 1, 1], [1, 2, 4], stride=(2, 1, 4), active_rows=on.ints([2])))
    assert (xs(twin.coords)[:2], flat(twin.feats)) == ([3, 1], [1, 2, 4])
    assert (twin.stride, twin.count) == ((2, 1, 4), 2) and isinstance(twin.coords, on.kind)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(("start", "workers"), [("fork", 2), ("spawn", 1)])
def test_f42_workers_finish(start, workers):
    points = torch.rand(100_000, 3, generator=torch.Generator().manual_seed(0))
    voxelize = partial(ops.voxelize, feats=points, voxel_size=0.02)
    expected = voxelize(points)
    loader = torch.utils.data.DataLoader(
        [points] * 4,
        batch_size=None,
        num_workers=workers,
        collate_fn=voxelize,
        multiprocessing_context=start,
        timeout=120,
    )
    loaded = list(loader)
    assert len(loaded) == 4
    for voxels in loaded:
        assert torch.equal(voxels.coords, expected.coords)
        assert torch.equal(voxels.feats, expected.feats)


@pytest.mark.skipif(sys.platform != "linux", reason="threads are shared on Linux alone")
def test_pytorchs_threads_are_borrowed_except_in_a_forked_child():
    code = f"""
import os, signal, sys, torch
sys.path[:] = {sys.path!r}
torch.set_num_threads(2)
cells, ones = torch.arange(50_000)[:, None] * torch.tensor([0, 1, 0, 0]), torch.ones(50_000, 1)

def report_new_threads():
    import voxlace as vl
    vl.set_num_threads(2)
    before = len(os.listdir("/proc/self/task"))
    out = vl.ops.subm_conv3d(vl.SparseTensor(cells, ones), ones[:27, None])
    print(len(os.listdir("/proc/self/task")) - before, int(out.feats.numpy().sum()), flush=True)

def in_a_child():
    if os.fork() == 0:
        signal.alarm(120)
        report_new_threads()
        os._exit(0)
    os.wait()

in_a_child()  # It loads voxlace after the fork.
report_new_threads()
in_a_child()
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.splitlines() == ["1 149998", "0 149998", "1 149998"], result.stderr


def test_results_do_not_depend_on_the_thread_count():
    rng = np.random.default_rng(0)
    points, weight = rng.random((20_000, 3), np.float32), rng.random((27, 3, 8), np.float32)
    threads, results = vl.get_num_threads(), []
    try:
        for count in 1, 3:
            vl.set_num_threads(count)
            assert vl.get_num_threads() == count
            results.append(flat(ops.conv3d(ops.voxelize(points, points, 0.03), weight).feats))
    finally:
        vl.set_num_threads(threads)
    assert results[0] == results[1]


def test_importing_loads_no_framework_and_no_driver():
    code = f"""
import pathlib, sys
sys.path[:] = {sys.path!r}
import voxlace
assert not {{"torch", "jax", "mlx"}} & set(sys.modules)
maps = pathlib.Path("/proc/self/maps")
assert not maps.exists() or "libcuda" not in maps.read_text()
print(voxlace.cuda_is_available())
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == (f"{vl.cuda_is_available()}\n", "")
