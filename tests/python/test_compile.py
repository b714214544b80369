"""torch.compile gives what eager mode does, in one graph, for scans that it has not seen."""

import copy
import gc
import inspect
import itertools
import weakref

import numpy as np
import pytest
import torch
from primitive_cases import CASES, INDEX_CASES, Call
from targets import Target, random_cells
from torch import nn
from torch._inductor import config as inductor
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import voxlace as vl
import voxlace.torch as vt
from voxlace import ops
from voxlace.torch._compile.operators import operator_arguments
from voxlace.torch._polyfills.base import POLYFILLS

# Before that, only the results are checked.
IS_ONE_GRAPH = torch.__version__ >= "2.6"
needs_one_graph = pytest.mark.skipif(not IS_ONE_GRAPH, reason="needs PyTorch 2.6")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)


def scan(device, rows, seed=0, **options):
    coords = torch.tensor(random_cells(np.random.default_rng(seed), rows), device=device)
    return vl.SparseTensor(coords, torch.randn(rows, 3, dtype=torch.float64).to(device), **options)


def compiled(function, compilations=1, **options):
    """Raises if a call after the first `compilations` needs another graph."""
    options = {"fullgraph": IS_ONE_GRAPH, "dynamic": True, **options}
    fast, calls = torch.compile(function, backend="aot_eager", **options), itertools.count()

    def call(*arguments):
        is_settled = IS_ONE_GRAPH and next(calls) >= compilations
        with torch._dynamo.config.patch(error_on_recompile=is_settled):
            return fast(*arguments)

    return call


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(vt.SubmConv3d(3, 4, bias=False), vt.BatchNorm(4), vt.ReLU(True))
        self.down = nn.Sequential(vt.Conv3d(4, 6, 2, 2, bias=False), vt.BatchNorm(6), vt.ReLU())
        self.middle = vt.SubmConv3d(6, 6)
        self.up = vt.ConvTranspose3d(6, 4)
        self.head = vt.Linear(8, 2)

    def forward(self, x):
        skip = self.stem(x)
        low = self.down(skip)
        return self.head(vt.cat([self.up(self.middle(low) + low, skip), skip]))


@pytest.mark.parametrize("case", CASES + INDEX_CASES, ids=lambda case: case[0])
def test_opcheck(device, case):
    call = Call(Target("cuda" if device == "cuda" else "torch"), *case)
    is_direct = call.primitive.expand(*call.arguments(*call.inputs)) is None
    arguments = call.arguments(*(x.requires_grad_(is_direct) for x in call.inputs))
    operator = getattr(torch.ops.voxlace, call.primitive.name)
    torch.library.opcheck(operator, operator_arguments(arguments))


@needs_one_graph
def test_opcheck_of_the_operator_that_builds_topology(device):
    checked = []

    class Checking(torch.fx.Interpreter):
        def call_function(self, target, args, kwargs):
            if target is torch.ops.voxlace.build:
                # Each call gives a new handle, so the results of two cannot be compared.
                tests = "test_schema", "test_autograd_registration", "test_faketensor"
                checked.append(torch.library.opcheck(target, args, kwargs, test_utils=tests))
            return super().call_function(target, args, kwargs)

    def backend(graph, inputs):
        return Checking(graph).run

    network = vt.Conv3d(3, 4, 2, 2).to(device, torch.float64)
    torch.compile(network, fullgraph=True, backend=backend)(scan(device, 40, 0))
    assert checked


def test_a_polyfill_takes_the_keywords_of_its_original():
    def keywords(function):
        parameters = inspect.signature(function).parameters.values()
        return {each.name: each.default for each in parameters if each.default is not each.empty}

    for original, polyfill in POLYFILLS.items():
        assert keywords(polyfill) == keywords(original), original


def test_a_unet_trains_in_one_graph_on_scans_of_any_size(device):
    eager = UNet().to(device, torch.float64)
    twin = copy.deepcopy(eager)
    fast = compiled(twin)
    # Two scans have the same size, and differ only in their cells.
    for seed, rows in enumerate([50, 71, 71, 200]):
        losses = []
        for network, run in (eager, eager), (twin, fast):
            torch.manual_seed(seed)
            losses.append(run(scan(device, rows, seed)).feats.square().mean())
            gc.collect(0)  # The backward pass alone holds the cells now.
            losses[-1].backward()
            torch.optim.SGD(network.parameters(), 0.1).step()
        assert_close(*losses)
        assert_close(twin.state_dict(), eager.state_dict())


def test_default_settings_compile_once_more_when_a_size_first_changes(device):
    network = UNet().to(device, torch.float64).eval().requires_grad_(False)
    fast = compiled(network, 2, fullgraph=False, dynamic=None)
    for rows in 50, 60, 70, 80:
        x = scan(device, rows, rows)
        assert_close(fast(x).feats, network(x).feats)


def test_a_frozen_network_compiles_after_it_has_run(device):
    network = UNet().to(device, torch.float64).eval()
    frozen, x = vt.freeze(network), scan(device, 50)
    for run in frozen, compiled(frozen, fullgraph=torch.__version__ >= "2.9"):
        assert_close(run(x).feats, network(x).feats)


def on_points(x):
    points = x.coords[:, 1:] * 0.7
    voxels, rows = ops.voxelize(points, x.feats, 1.3, reduction="max", return_inverse=True)
    again = ops.devoxelize(points, ops.avg_pool3d(voxels, kernel_size=3, stride=1), 1.3)
    return x.replace(again + voxels.feats[rows])


def on_other_cells(x):
    kept = ops.prune(x, x.feats[:, 0] > 0)
    box = ops.crop(x, min_coord=0, max_coord=3, capacity=90)
    return ops.cat([kept + box, ops.reindex_sparse(kept, x, fill=2.0)], join="outer")


def on_batch_items(x):
    low = ops.max_pool3d(x)
    scaled = ops.broadcast(low, ops.global_max_pool(low), mode="mul")
    return ops.trilinear_upsample3d(ops.instance_norm(scaled, batch_size=2))


def from_arrays(x):
    coords = x.coords
    merged = vl.SparseTensor(
        torch.cat([coords, coords[:5]]), torch.cat([x.feats, x.feats[:5]]), reduce="mean"
    )
    out = ops.gelu(ops.layer_norm(vl.SparseTensor(coords, merged.feats, stride=2)))
    grid = out.dense((6, 5, 4), origin=0, batch_size=2)
    return ops.linear(out, grid.sum((0, 1, 2)))


@pytest.mark.parametrize("function", [on_points, on_other_cells, on_batch_items, from_arrays])
def test_operators_in_one_graph(device, function):
    fast = compiled(function)
    for rows in 40, 53:
        x = scan(device, rows, rows)
        x.feats.requires_grad_()
        got, expected = fast(x), function(x)
        assert (got.stride, got.count) == (expected.stride, expected.count)
        assert_close(got.coords[: got.count], expected.coords[: got.count])
        assert_close(got.feats, expected.feats)
        assert_close(*(torch.autograd.grad(y.feats.sin().sum(), x.feats) for y in (got, expected)))


def test_tensors_that_shared_cells_once_need_not_again(device):
    fast = compiled(lambda a, b: a + b, 3)
    a, b = scan(device, 30), scan(device, 30, seed=1)
    for pair in (a, a.replace(b.feats)), (a, b), (b, b.replace(a.feats)):
        assert_close(fast(*pair).feats, (pair[0] + pair[1]).feats)


def test_a_result_serves_eager_code_and_other_graphs(device):
    down, up = (
        layer.to(device, torch.float64)
        for layer in (vt.Conv3d(3, 3, 2, 2), vt.ConvTranspose3d(3, 3))
    )
    x = scan(device, 40)
    low, expected = compiled(down)(x), up(down(x), x).feats
    assert low.coord_key == down(x).coord_key
    for tensor in low, copy.deepcopy(low.replace(low.feats.detach())):
        assert_close(up(tensor, x).feats, expected)
    assert_close(compiled(up)(low, x).feats, expected)


def test_f40_a_graph_keeps_no_scan_alive(device):
    fast = compiled(vt.Conv3d(3, 3, 2, 2).to(device, torch.float64))
    fast(scan(device, 40))
    x = scan(device, 50)
    loss = fast(x).feats.sum()
    relation = weakref.ref(ops.kernel_relation(x, kernel_size=2, stride=2))
    del x
    loss.backward()
    del loss
    assert relation() is None


def test_checkpointing_inside_a_graph(device):
    block = nn.Sequential(vt.Conv3d(3, 3, 2, 2), vt.Tanh(), vt.SubmConv3d(3, 3))
    block.to(device, torch.float64)
    fast = compiled(lambda x: checkpoint(lambda: block(x).feats, use_reentrant=False))
    for rows in 30, 41:
        x = scan(device, rows, rows)
        results = fast(x), block(x).feats
        assert_close(*(torch.autograd.grad(y.sin().sum(), block[0].weight) for y in results))


def test_an_explicit_relation_under_autocast(device):
    def function(relation, feats, weight):
        with torch.autocast(device, torch.bfloat16):
            return ops.convolve(relation.T, ops.convolve(relation, feats, weight), weight)

    fast = compiled(function)
    weight = torch.randn(8, 3, 3, device=device, requires_grad=True)
    for rows in 30, 41:
        x = scan(device, rows, rows)
        inputs = ops.kernel_relation(x, kernel_size=2, stride=2), x.feats.float(), weight
        results = fast(*inputs), function(*inputs)
        assert_close(*results)
        assert_close(*(torch.autograd.grad(out.sum(), weight) for out in results))


@pytest.mark.filterwarnings("ignore")
def test_what_has_no_operator_runs_outside_the_graph(device):
    def function(x):
        x = ops.sum_pool3d(x)
        return ops.gather_neighbor_features(x, ops.knn_relation(x, k=2)).sin()

    fast = compiled(function, 2, fullgraph=False)
    for rows in 30, 41:
        x = scan(device, rows, rows)
        assert_close(fast(x), function(x))


@pytest.mark.filterwarnings("ignore")
def test_forward_mode_is_never_taken_for_zero(device):
    x = scan(device, 30)

    def tangent(feats):
        return torch.func.jvp(lambda f: ops.sum_pool3d(x.replace(f)).feats, (feats,), (feats,))[1]

    assert_close(compiled(tangent, fullgraph=False)(x.feats), ops.sum_pool3d(x).feats)
    *leading, _ = operator_arguments((x._cells, x.feats))
    refusal = "forward mode" if torch.__version__ >= "2.5" else "functorch transforms"
    with pytest.raises(RuntimeError, match=refusal):
        torch.func.jvp(
            lambda f: torch.ops.voxlace.zero_padding(*leading, f), (x.feats,), (x.feats,)
        )


def test_an_operator_maps_over_a_batch(device):
    x = scan(device, 30)
    *leading, _ = operator_arguments((x._cells, x.feats))
    pooled = torch.vmap(lambda f: torch.ops.voxlace.global_pool(*leading, f, "sum", 2))
    expected = ops.global_sum_pool(x)
    assert_close(pooled(torch.stack([x.feats, -x.feats])), torch.stack([expected, -expected]))


def test_a_matrix_may_be_built_in_a_compiled_function(device):
    @torch.compile(backend="eager")
    def product(rows, cols, values):
        return vl.sparse.COO(rows, cols, values, (2, 2)).pad_nnz(4) @ values

    rows, values = torch.tensor([1, 0], device=device), torch.tensor([2.0, 3], device=device)
    assert product(rows, rows * 0, values).tolist() == [6, 4]


def test_sparse_algebra_in_one_graph(device):
    def function(matrix, x):
        weights = vl.sparse.softmax(vl.sparse.sddmm(matrix, x, x))
        mixed = (vl.sparse.matmul(weights, x) + vl.sparse.matmul(matrix.T, x)).T
        return vl.sparse.tridiagonal_solve(mixed.sin(), mixed.cos() + 4, mixed.tanh(), mixed)

    fast = compiled(function)
    for rows in 9, 14:
        dense = torch.randn(rows, rows, dtype=torch.float64, device=device).relu()
        # PyTorch ties sizes that happen to be equal, and a GPU's plan has three words at first.
        matrix, x = vl.sparse.CSR.fromdense(dense), dense[:, :5].clone().requires_grad_()
        results = fast(matrix, x), function(matrix, x)
        assert_close(*results)
        assert_close(*(torch.autograd.grad(out.sin().sum(), x) for out in results))


@inductor.patch({"cpp.vec_isa_ok": False})
def test_inductor(device):
    # A generated kernel for the CPU would take a minute to compile.
    between = vt.ReLU() if device == "cuda" else nn.Identity()
    network = nn.Sequential(
        vt.Conv3d(3, 4, 2, 2, bias=False), between, vt.SubmConv3d(4, 2, bias=False)
    )
    network.to(device, torch.float64)
    fast = torch.compile(network, fullgraph=IS_ONE_GRAPH, dynamic=True)
    for rows in 40, 53:
        x = scan(device, rows, rows)
        results = fast(x).feats, network(x).feats
        assert_close(*results)
        assert_close(*(torch.autograd.grad(y.sum(), [*network.parameters()]) for y in results))
