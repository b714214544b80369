"""Operators whose coordinates JAX traces, against the same program on NumPy arrays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from operator_programs import PROGRAMS, REAL, assert_alike, down_and_up, scene, with_tensors

from voxlace import ops

jax = pytest.importorskip("jax")
pytest.importorskip("voxlace.jax")


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_traced_program_agrees_with_numpy(on_jax, name):
    def program(arrays):
        return PROGRAMS[name](with_tensors(arrays))

    with (
        jax.checking_leaks(),
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
    ):
        assert_alike(jax.jit(program)(scene()), program(scene()))


@pytest.mark.parametrize("name", ["relations", "selections", "neighbours"])
def test_concrete_arrays_give_exact_sizes(on_jax, name):
    got = PROGRAMS[name](with_tensors(jax.device_put(scene())))
    expected = PROGRAMS[name](with_tensors(scene()))
    assert_alike(got, expected)
    for mine, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert mine.shape == theirs.shape


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_features_take_float32_parameters(on_jax, dtype):
    def loss(weight, arrays, dtype):
        a = with_tensors({**arrays, "feats": arrays["feats"].astype(dtype), "w8": weight})
        out = down_and_up(a).feats
        assert out.dtype == dtype
        return (out.astype("float32") ** 2).mean()

    run = jax.jit(jax.value_and_grad(loss), static_argnums=2)
    got, expected = (run(scene()["w8"], scene(), each) for each in (dtype, "float32"))
    assert got[1].dtype == "float32"
    assert_alike(got, expected, 0.03)


def test_gradients_pass_through_traced_topology(on_jax):
    from jax.test_util import check_grads

    with jax.enable_x64():
        arrays = scene(np.float64)

        @jax.jit
        def network(arrays, feats, weight):
            a = with_tensors({**arrays, "feats": feats, "w8": weight})
            coarse = ops.conv3d(ops.batch_norm(a.x + a.y), weight, kernel_size=2, stride=2)
            fine = ops.conv_transpose3d(ops.silu(coarse), weight, coordinates=a.x)
            return ops.devoxelize(a.points, ops.prune(fine, a.coords[:, 1] > -2), stride=2)

        inputs = np.nan_to_num(arrays["feats"]), arrays["w8"]
        check_grads(lambda *x: network(arrays, *x), inputs, order=1, eps=1e-6)


def test_vmap_builds_a_relation_for_each_scan(on_jax):
    scans = [{**scene(), "count": np.array([rows], np.int32)} for rows in (REAL, 0, 11)]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *scans)
    mapped = jax.jit(jax.vmap(lambda arrays: down_and_up(with_tensors(arrays))))(stacked)
    for item, arrays in enumerate(scans):
        got = jax.tree.map(lambda leaf, item=item: leaf[item], mapped)
        assert_allclose(got.feats, down_and_up(with_tensors(arrays)).feats, rtol=1e-4, atol=1e-4)
