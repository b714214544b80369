"""Tensors and relations as pytrees: capacities, faults, and what is built how often."""

import pickle
import re
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose
from targets import along_x, by_x, edges, flat, random_cells

import voxlace as vl
from voxlace import ops

jax = pytest.importorskip("jax")
vj = pytest.importorskip("voxlace.jax")
jnp = jax.numpy

LINE = {"kernel_size": along_x(3)}
AT_RUN_TIME = (ValueError, jax.errors.JaxRuntimeError)


def calls_in(function, *arguments):
    """The named calls that are left after XLA has optimised the function."""
    text = jax.jit(function).lower(*arguments).compile().as_text()
    return re.findall(r'custom_call_target="voxlace".*?call = \\?"(\w+)', text)


def test_tensors_and_relations_pass_through_jit(on_jax):
    x, weight = on_jax.line([0, 1], [1, 10]), on_jax.taps([1, 2, 3])
    y, relation = jax.jit(
        lambda x: (ops.subm_conv3d(x, weight, **LINE), ops.submanifold_kernel_relation(x, **LINE))
    )(x)
    assert by_x(y) == by_x(pickle.loads(pickle.dumps(y))) == {0: 32, 1: 21}
    assert by_x(x + y) == {0: 33, 1: 31}
    assert y.coord_manager.owns(y.coord_key)
    assert edges(relation.T) == edges(ops.submanifold_kernel_relation(x, **LINE).T)
    for each in relation, ops.submanifold_kernel_relation(x, **LINE):
        assert flat(jax.jit(ops.convolve)(each.T, x.feats, weight)) == [12, 23]
        for taps in weight, ops.pack_weight(weight):
            assert flat(ops.convolve(each, x.feats, taps)) == [32, 21]
        assert jax.tree.structure(each) == jax.tree.structure(relation)


def test_numpy_arrays_mix_with_tracers(on_jax):
    x = vl.SparseTensor(np.asarray(on_jax.coords([0, 1])), np.float32([[1], [10]]))

    def loss(weight):
        return ops.subm_conv3d(x, weight, **LINE).feats.sum()

    for gradient in jax.grad(loss), jax.jit(jax.grad(loss)):
        assert flat(gradient(on_jax.taps([1, 2, 3]))) == [1, 11, 10]


def test_a_relation_follows_device_put(on_jax):
    x, weight = on_jax.line([0, 1], [1, 10]), on_jax.taps([1, 2, 3])
    arguments = ops.submanifold_kernel_relation(x, **LINE), x.feats, weight
    for device in jax.devices()[0], jax.devices("cpu")[0]:
        arguments = jax.device_put(arguments, device)
        assert flat(jax.jit(ops.convolve)(*arguments)) == [32, 21]


def test_one_compilation_serves_scans_of_any_size_within_the_capacity(on_jax):
    rng, traces = np.random.default_rng(0), []
    weight = np.float32(rng.normal(size=(27, 2, 3)))

    def loss(weight, coords, feats, active_rows=None):
        x = vl.SparseTensor(coords, feats, active_rows=active_rows)
        return (ops.conv3d(x, weight, stride=2).feats ** 2).sum()

    @jax.jit
    def step(*arguments):
        traces.append(None)
        return jax.value_and_grad(loss)(*arguments)

    for rows in 100, 0, 37:
        scan = random_cells(rng, rows), np.float32(rng.normal(size=(rows, 2)))
        padded, count = vj.pad(scan, 100)
        assert_allclose(step(weight, *padded, count)[0], loss(weight, *scan), rtol=1e-5)
    assert len(traces) == 1
    with pytest.raises(ValueError, match="101 rows, but capacity is 100"):
        vj.pad(random_cells(rng, 101), 100)


def coarser(x, capacity):
    return ops.sum_pool3d(x, capacity=capacity)


def voxels(x, capacity):
    return ops.voxelize(x.coords[:, 1:] / 2, x.feats, capacity=capacity)


def grown(x, capacity):
    return ops.pool_transpose3d(coarser(x, None), kernel_size=1, capacity=capacity)


@pytest.mark.parametrize("build", [coarser, voxels, grown])
def test_overflow_is_a_flag_an_error_and_nan(on_jax, build):
    def later(feats, x, check=False):
        y = ops.max_pool3d(build(x.replace(feats), 2))
        if check:
            y.check()
        return y.feats.sum(), y

    step = jax.jit(jax.value_and_grad(later, has_aux=True), static_argnums=2)
    fitting, beyond = on_jax.line([0, 1, 2]), on_jax.line([0, 2, 4])
    (total, y), grad = step(fitting.feats, fitting)
    assert not vj.has_fault(y) and np.isfinite([total, *flat(grad)]).all()
    (total, y), grad = step(beyond.feats, beyond)
    assert vj.has_fault(y) and np.isnan(total) and np.isnan(grad).any()

    message = "overflow: the result has 3 rows, but capacity is 2"
    for read in y.check, lambda: y.count, lambda: ops.sum_pool3d(y):
        with pytest.raises(ValueError, match=message):
            read()
    jax.block_until_ready(step(fitting.feats, fitting, True))
    with pytest.raises(AT_RUN_TIME, match=message):
        jax.block_until_ready(step(beyond.feats, beyond, True))


def test_too_many_edges_are_reported(on_jax):
    relation = jax.jit(lambda x: ops.knn_relation(x, k=2, capacity=5))(on_jax.line([0, 1, 2]))
    assert vj.has_fault(relation)
    assert np.isnan(ops.gather_neighbor_features(jnp.ones((3, 1)), relation)).all()
    with pytest.raises(
        ValueError, match=r"\[knn_relation\] overflow: .* 6 edges, but capacity is 5"
    ):
        relation.check()


def test_bad_rows_get_the_eager_messages(on_jax):
    make = jax.jit(
        lambda coords, count: vl.SparseTensor(coords, jnp.ones((2, 1)), active_rows=count)
    )
    for rows, count in ([[0, 5, 6, 7]] * 2, 2), ([[0] * 4, [-1] * 4], 2), ([[0] * 4, [1] * 4], 3):
        arguments = on_jax.ints(rows), on_jax.ints([count])
        with pytest.raises(ValueError) as eager:
            make.__wrapped__(*arguments)
        with pytest.raises(ValueError, match=re.escape(str(eager.value))):
            make(*arguments).check()


@pytest.mark.parametrize(
    ("error", "message", "program"),
    [
        (
            ValueError,
            "8 taps, but the relation has 27",
            lambda x: ops.conv3d(x, jnp.ones((8, 1, 1))),
        ),
        (TypeError, "weight is float16", lambda x: ops.conv3d(x, jnp.ones((27, 1, 1), "float16"))),
        (TypeError, r"\[weight\] needs an array", lambda x: ops.conv3d(x, [[[1.0]]])),
        (ValueError, "must have 2 rows", lambda x: x.replace(jnp.ones((3, 1)))),
        (TypeError, "must hold integers", lambda x: vl.SparseTensor(x.coords / 2, x.feats)),
        (ValueError, "must be odd", lambda x: ops.submanifold_kernel_relation(x, kernel_size=2)),
        (ValueError, r"\[mode\] must be one of", lambda x: ops.pool3d(x, mode="max 1 @")),
        (ValueError, "capacity must not be negative", lambda x: ops.pool3d(x, capacity=-1)),
        (TypeError, r"\[capacity\] needs an integer", lambda x: ops.pool3d(x, capacity=2.5)),
        (ValueError, "one stride", lambda x: x + ops.pool3d(x)),
        (TypeError, "use active_rows", lambda x: ops.pool3d(x).count),
        (TypeError, r"\[batch_size\] is not known", ops.global_pool),
        (TypeError, "a shape and a batch_size", lambda x: x.dense()),
        (TypeError, "max_neighbors or a capacity", lambda x: ops.radius_relation(x, radius=1)),
        (TypeError, "outside jit", lambda x: ops.kernel_relation(x).edges),
        (TypeError, r"\[topk_rows\] .* outside jit", lambda x: ops.topk_rows(x, [1])),
    ],
)
def test_bad_arguments_are_refused_while_tracing(error, message, program):
    x = vl.SparseTensor(np.int32([[0, 0, 0, 0], [0, 1, 0, 0]]), np.ones((2, 1), np.float32))
    with pytest.raises(error, match=message):
        jax.eval_shape(program, x)


def test_what_has_no_derivative_or_transpose_says_so(on_jax):
    x = on_jax.line([0, 1])
    at_points = jax.jit(lambda points: ops.devoxelize(points, x).sum())
    with pytest.raises(RuntimeError, match="no gradient for the points"):
        jax.grad(at_points)(on_jax.points([0.5]))
    with pytest.raises(ValueError, match=r"\[pool\] is not linear in feats"):
        jax.linear_transpose(lambda f: ops.max_pool3d(x.replace(f)).feats, x.feats)(x.feats[:1])


def test_voxels_are_exact_under_grad_alone(on_jax):
    def loss(points):
        voxels = ops.voxelize(points, points)
        assert voxels.feats.shape == (2, 3)
        return voxels.feats[:, 0].sum()

    assert flat(jax.grad(loss)(on_jax.points([0.2, 0.4, 3]))[:, 0]) == [0.5, 0.5, 1]


def test_concrete_items_collate_with_traced_features(on_jax):
    items = [on_jax.ints([[1, 2], [3, 4]]), on_jax.ints([[1, 2]])]

    def last_item(feats):
        return ops.global_pool(ops.sparse_collate(items, [feats[:2], feats[2:]]))[1, 0]

    assert flat(jax.jit(jax.grad(last_item))(on_jax.column([1, 2, 3]))) == [0, 0, 1]


def test_edges_are_built_once_for_all_layers_and_both_passes(on_jax):
    def loss(weights, x):
        for weight in weights:
            x = ops.subm_conv3d(x, weight, **LINE)
        return (x.feats**2).sum()

    calls = calls_in(jax.grad(loss), on_jax.array(np.ones((3, 3, 1, 1))), on_jax.line([0, 1]))
    parts = 2 if vl.cuda_is_available() else 1  # Tiles are empty where there is no GPU.
    assert Counter(calls) == {"convolve": 5, "convolve_weight_grad": 3, "edge_part": parts}


def test_a_loop_over_layers_builds_its_relation_outside(on_jax):
    def network(x, weights):
        def layer(feats, weight):
            return ops.subm_conv3d(x.replace(feats), weight, **LINE).feats, None

        feats = jax.lax.scan(jax.checkpoint(layer), x.feats, weights)[0]
        return jax.lax.cond(True, layer, layer, feats, weights[0])[0]

    x, weights = on_jax.line([0, 1], [1, 10]), jnp.stack([on_jax.taps([1, 2, 3])] * 2)
    steps = jax.make_jaxpr(network)(x, weights).eqns
    assert str(steps).count("edge_part") == [step.primitive.name for step in steps].count(
        "ffi_call"
    )
    assert flat(jax.jit(network)(x, weights)) == [476, 275]


def test_a_tensor_can_be_a_loops_state(on_jax):
    def drop_the_least(x, _):
        values = jnp.where(x.coords[:, 0] >= 0, x.feats[:, 0], jnp.inf)
        return ops.prune(x, values > values.min()), x.active_rows

    x = on_jax.line([0, 1, 2], [5, 7, 6], active_rows=on_jax.ints([3]))
    last, counts = jax.lax.scan(drop_the_least, x, length=2)
    assert (last.count, flat(last.feats), flat(counts)) == (1, [7, 0, 0], [3, 2])


def test_each_shard_has_its_own_scan(on_jax):
    mesh = jax.sharding.Mesh(jax.devices(on_jax.device)[:1], "scans")
    split, whole = jax.P("scans"), jax.P()

    @jax.shard_map(mesh=mesh, in_specs=(whole, split, split), out_specs=whole)
    def loss(weight, coords, feats):
        y = ops.subm_conv3d(vl.SparseTensor(coords, feats), weight, **LINE)
        return jax.lax.psum(ops.max_pool3d(y).feats.sum(), "scans")

    arguments = on_jax.taps([1, 2, 3]), on_jax.coords([0, 1]), on_jax.column([1, 10])
    assert flat(jax.jit(jax.grad(loss))(*arguments)) == [0, 1, 10]


def survey(offset):
    return np.random.default_rng(0).uniform(0, 50, (500, 3)) + offset


MAP = (500_000, 4_000_000, 0)


def test_pad_refuses_what_narrowing_would_ruin(on_jax):
    with pytest.raises(ValueError, match=r"pad.*merges.*origin"):
        vj.pad(survey(MAP), 600)
    with pytest.raises(ValueError, match=r"pad.*4294967296.*int32"):
        vj.pad(np.array([[0, 2**32, 0]]), 2)
    for harmless in survey(100), np.full((3, 2), 0.1), survey(MAP).astype(np.float32):
        vj.pad(harmless, 600)
    with jax.enable_x64():
        vj.pad(survey(MAP), 600)


def test_points_too_far_for_float32_are_a_fault(on_jax):
    def voxelize(points):
        return ops.voxelize(points, jnp.ones((len(points), 1)), 0.2)

    compiled = jax.jit(voxelize)
    far = compiled(survey(MAP))
    assert np.isnan(far.feats).all()
    for read in far.check, lambda: voxelize(jnp.asarray(survey(MAP))):
        with pytest.raises(ValueError, match=r"voxelize.*float32.*origin"):
            read()
    with_a_stray = survey(0)
    with_a_stray[0] = MAP
    compiled(with_a_stray).check()
    with jax.enable_x64():
        assert compiled(survey(MAP)).count == len(np.unique(survey(MAP) // 0.2, axis=0))


def test_traced_points_read_their_coarse_cells(on_jax):
    @jax.jit
    def read(points, count):
        pooled = ops.sum_pool3d(ops.voxelize(points, jnp.ones((3, 1), points.dtype)))
        return ops.devoxelize(points, pooled, stride=1, point_active_rows=count)

    points = on_jax.points([0, 1, 4], "bfloat16")
    assert flat(read(points, on_jax.ints([3]))) == [2, 1, 1]
    assert np.isnan(flat(read(points, on_jax.ints([4])))).all()
