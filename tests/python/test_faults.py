"""Faults in the data: raised at once on the CPU, and else NaN until the next wait raises them."""

import numpy as np
import pytest
import torch
from targets import flat, host

import voxlace as vl
from voxlace import ops

ONE_TAP = {"kernel_size": 1}


def is_all_nan(values):
    return host(values).size > 0 and np.isnan(host(values)).all()


def assert_faulty(on, message, make, *readers):
    """`make` gives something to check, of which each reader gives floats."""
    if on.device == "cpu":
        with pytest.raises(ValueError, match=message):
            make()
        return
    made = make()
    assert [is_all_nan(read(made)) for read in readers] == [True] * len(readers)
    with pytest.raises(ValueError, match=message):
        made.check()


def three(on, **options):
    return on.line([0, 2, 4], **options)


BUILDERS = {
    "voxelize": lambda on, n: ops.voxelize(on.points([0, 2, 4]), on.column([1] * 3), capacity=n),
    "conv": lambda on, n: ops.conv3d(three(on), on.taps([1]), stride=2, capacity=n, **ONE_TAP),
    "reached": lambda on, n: ops.sum_pool3d(three(on), support="reached", capacity=n),
    "generative": lambda on, n: ops.generative_conv_transpose3d(
        three(on, stride=2), on.taps([1]), capacity=n, **ONE_TAP
    ),
    "prune": lambda on, n: ops.prune(three(on), on.ints([2, 1, 0]), capacity=n),
    "mask": lambda on, n: ops.prune_mask(three(on), on.ints([1, 1, 1]), capacity=n),
    "crop": lambda on, n: ops.crop(three(on), min_coord=0, max_coord=9, capacity=n),
    "union": lambda on, n: ops.sparse_add(three(on), on.line([2]), capacity=n),
    "cat": lambda on, n: ops.cat([three(on), on.line([4, 0, 2, 7])], capacity=n),
}


def readers(on):
    """Operators that do not wait. Each gets clean features, and so has to look for itself."""

    def cleaned(read):
        return lambda x: read(x.replace(on.column([1] * len(x.feats))))

    def left_join(x):
        return ops.sparse_add(on.line([0, 1], stride=x.stride), x, join="left").feats

    return [
        lambda x: x.feats,
        *map(
            cleaned,
            [
                lambda x: ops.subm_conv3d(x, on.taps([1]), **ONE_TAP).feats,
                lambda x: ops.relu(x).feats,
                lambda x: ops.batch_norm(x).feats,
                lambda x: ops.max_pool3d(x, capacity=3).feats,
                lambda x: ops.global_sum_pool(x, batch_size=1),
                lambda x: ops.instance_norm(x, batch_size=1).feats,
                lambda x: x.dense(9, batch_size=1),
                lambda x: ops.devoxelize(on.points([0]), x, stride=1),
                lambda x: ops.gather_neighbor_features(x, ops.knn_relation(x, k=1, capacity=3)),
                left_join,
            ],
        ),
    ]


@pytest.mark.parametrize("name", BUILDERS)
def test_an_overflow_gives_no_number(on, name):
    build = BUILDERS[name]
    assert_faulty(on, "3 rows, but capacity is 2", lambda: build(on, 2), *readers(on))
    fitting = build(on, 3)
    assert all(np.isfinite(host(read(fitting))).all() for read in readers(on))
    assert fitting.count == 3


@pytest.mark.parametrize(
    "wait",
    [
        ops.sum_pool3d,
        ops.global_sum_pool,
        vl.SparseTensor.dense,
        lambda x: ops.crop(x, min_coord=0, max_coord=9),
        lambda x: x + ops.crop(x, min_coord=0, max_coord=9, capacity=2),
        lambda x: ops.knn_relation(x, k=1),
        lambda x: ops.topk_rows(x, [1]),
    ],
)
def test_every_wait_raises_an_overflow(on, wait):
    with pytest.raises(ValueError, match="overflow"):
        wait(BUILDERS["voxelize"](on, 2))


def test_a_left_join_raises_the_overflow_of_the_other_operand(on):
    def join():
        return ops.sparse_add(three(on), BUILDERS["voxelize"](on, 2), join="left")

    assert_faulty(on, "overflow", join, lambda y: y.feats)


@pytest.mark.parametrize(
    ("message", "rows", "count"),
    [
        ("repeats", [[0, 3, 0, 0]] * 2, 2),
        ("negative batch", [[0, 3, 0, 0], [-1, 3, 0, 0]], 2),
        ("int32", [[0, 3, 0, 0], [0, 2**31, 0, 0]], 2),
        ("active_rows", [[0, 3, 0, 0], [0, 4, 0, 0]], 3),
    ],
)
def test_a_bad_row_gives_no_number_without_waiting(on, message, rows, count):
    def build():
        coords, active_rows = on.array(rows, "int64"), on.ints([count])
        return ops.build_submanifold_kernel_relation(coords, active_rows=active_rows, wait=False)

    ones = on.column([1, 1])
    assert_faulty(
        on,
        message,
        build,
        lambda relation: ops.pool_features(relation.T, ones),
        lambda relation: ops.convolve_weight_grad(relation, ones, ones),
    )


def test_too_many_edges_give_no_number(on):
    x = three(on)
    assert_faulty(
        on,
        "6 edges, but capacity is 5",
        lambda: ops.knn_relation(x, k=2, capacity=5),
        lambda relation: relation.distances,
        lambda relation: ops.gather_neighbor_features(x, relation),
    )


def two_items(on):
    return vl.SparseTensor(on.ints([[0, 0, 0, 0], [1, -1, 0, 0]]), on.column([1, 2]))


LATER_ITEM = r"row 1, \(1, -1, 0, 0\), has a batch index"
WITHOUT_A_PLACE = {
    "sum": (LATER_ITEM, lambda x: ops.global_sum_pool(x, batch_size=1)),
    "max": (LATER_ITEM, lambda x: ops.global_max_pool(x, batch_size=1)),
    "broadcast": (LATER_ITEM, lambda x: ops.broadcast(x, x.feats[:1]).feats),
    "mul": (LATER_ITEM, lambda x: ops.broadcast(x, x.feats[:1], mode="mul").feats),
    "norm": (LATER_ITEM, lambda x: ops.instance_norm(x, batch_size=1).feats),
    "window": (LATER_ITEM, lambda x: x.dense(2, origin=-1, batch_size=1)),
    "dense": (r"row 1, \(1, -1, 0, 0\), is outside.*origin", lambda x: x.dense(2, batch_size=2)),
}


@pytest.mark.parametrize("name", WITHOUT_A_PLACE)
def test_a_row_without_a_place_gives_no_number(on, name):
    (message, operator), x = WITHOUT_A_PLACE[name], two_items(on)
    results = []

    def run():
        results.append(operator(x))
        return x

    assert_faulty(on, message, run, lambda _: results[0])
    assert (x.count, flat(ops.global_sum_pool(x, batch_size=3))) == (2, [1, 2, 0])


@pytest.mark.parametrize("name", WITHOUT_A_PLACE)
def test_a_row_without_a_place_in_jax(on_jax, name):
    jax = pytest.importorskip("jax")
    (message, operator), x = WITHOUT_A_PLACE[name], two_items(on_jax)
    compiled = jax.jit(operator)
    assert is_all_nan(compiled(x))
    assert np.isfinite(compiled(on_jax.line([0, 1]))).all()
    if on_jax.device == "cpu":
        with pytest.raises(ValueError, match=message):
            operator(x)


@pytest.mark.parametrize("name", WITHOUT_A_PLACE)
def test_a_later_check_finds_a_row_without_a_place_under_jit(on_jax, name):
    jax = pytest.importorskip("jax")
    operator, message = WITHOUT_A_PLACE[name][1], "outside" if name == "dense" else "batch index"

    @jax.jit
    def step(x):
        jax.grad(lambda feats: operator(x.replace(feats)).sum())(x.feats)
        return x, vl.jax.has_fault(x), ops.global_sum_pool(x, batch_size=2)

    x, has_fault, sums = step(two_items(on_jax))
    assert has_fault and flat(sums) == [1, 2]
    with pytest.raises(ValueError, match=message):
        x.check()
    x, has_fault, _ = step(on_jax.line([0, 1]))
    assert not has_fault and x.count == 2


ON_A_WHOLE_SET = {
    "left join": lambda x: ops.sparse_add(
        x, ops.prune_mask(x, x.feats[:, 0] > 0, capacity=1), join="left"
    ),
    "down and up": lambda x: ops.pool_transpose3d(ops.sum_pool3d(x, capacity=1), x),
}


@pytest.mark.parametrize("name", ON_A_WHOLE_SET)
def test_a_result_on_a_whole_set_reports_its_operands_overflow_under_jit(on_jax, name):
    compiled = pytest.importorskip("jax").jit(ON_A_WHOLE_SET[name])
    assert compiled(on_jax.line([0, 1], [1, -1])).count == 2
    result = compiled(on_jax.line([0, 4], [1, 1]))
    assert is_all_nan(result.feats)
    with pytest.raises(ValueError, match="overflow"):
        result.check()


def test_a_fault_does_not_leak_from_a_branch(on_jax):
    jax = pytest.importorskip("jax")

    def total(x, items):
        return lambda: ops.global_sum_pool(x, batch_size=items).sum()

    @jax.jit
    def step(x):
        return jax.lax.cond(x.coords[:, 0].max() < 1, total(x, 1), total(x, 2)), x

    result, x = step(two_items(on_jax))
    assert (result.item(), x.count) == (3, 2)


def test_compiled_pytorch_follows_the_same_rule(device):
    coords = torch.tensor([[0, 0, 0, 0], [1, 5, 0, 0]], device=device)

    @torch.compile(backend="eager", fullgraph=True)
    def results(feats, capacity, items):
        x = ops.prune_mask(vl.SparseTensor(coords, feats), feats[:, 0] > 0, capacity=capacity)
        return ops.global_sum_pool(x, batch_size=items)

    feats = torch.ones(2, 1, device=device)
    assert flat(results(feats, 2, 2)) == [1, 1]
    for sizes in (1, 2), (2, 1):
        if device == "cuda":
            assert is_all_nan(results(feats, *sizes))
        else:
            with pytest.raises(ValueError, match=r"overflow|batch index"):
                results(feats, *sizes)


def test_a_window_crops_and_a_plain_shape_does_not(on):
    x = on.line([-1, 0, 1, 2], [1, 2, 4, 8])
    assert flat(x.dense((2, 1, 1), origin=0)) == [2, 4]
    for cells in [-1, 0], [0, 2]:
        with pytest.raises(ValueError, match="is outside"):
            on.line(cells).dense((2, 1, 1))
    with pytest.raises(ValueError, match="batch index"):
        two_items(on).dense(batch_size=1)


def test_a_count_of_queries_or_points_must_be_in_range(on):
    x, count = three(on), on.ints([2])
    with pytest.raises(ValueError, match="active_rows"):
        ops.lookup_coords(x.coords, on.coords([0]), query_active_rows=count)
    with pytest.raises(ValueError, match="active_rows"):
        ops.devoxelize(on.points([0]), x, point_active_rows=count)
        x.check()


def test_faults_are_found_inside_a_cuda_graph(on_cuda):
    """Capture fails on any wait."""
    points, ones = on_cuda.points([0, 0, 4]), on_cuda.column([1, 1, 1])

    def step():
        x = ops.voxelize(points, ones, capacity=2)
        return x, ops.global_sum_pool(x, batch_size=1), x.dense(9, batch_size=1).sum()

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x, *sums = step()
    graph.replay()
    assert ([each.item() for each in sums], x.count) == ([2, 2], 2)
    points[1] = 2
    graph.replay()
    assert all(map(is_all_nan, sums))
    with pytest.raises(ValueError, match="overflow"):
        x.check()
