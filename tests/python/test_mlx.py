"""MLX arrays: the same results as NumPy's, and derivatives against finite differences."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose
from operator_programs import PROGRAMS, assert_alike, scene, with_tensors
from primitive_cases import CASES, Call
from targets import MlxTarget, along_x

import voxlace as vl
from voxlace import linear, ops

mx = pytest.importorskip("mlx.core")


@pytest.fixture
def on():
    with mx.stream(mx.cpu):  # A GPU has no float64.
        yield MlxTarget()


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_agrees_with_numpy(on, name):
    arrays = {key: mx.array(array) for key, array in scene().items()}
    assert_alike(PROGRAMS[name](with_tensors(arrays)), PROGRAMS[name](with_tensors(scene())))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_derivatives_agree_with_finite_differences_to_second_order(on, case):
    call, rng = Call(on, *case), np.random.default_rng(1)

    def like(array):
        return on.array(rng.normal(size=array.shape), "float64")

    steps, factors = list(map(like, call.inputs)), like(call(*call.inputs))

    def loss(*inputs):
        out = call(*inputs)
        return (out * out * factors).sum()

    def reverse(function):
        def slope(*inputs):
            grads = mx.vjp(function, inputs, [mx.array(1, mx.float64)])[1]
            return sum((grad * step).sum() for grad, step in zip(grads, steps, strict=True))

        return slope

    def forward(function):
        return lambda *inputs: mx.jvp(function, inputs, steps)[1][0]

    def differences(function, size=1e-6):
        def at(distance):
            return function(*(x + distance * s for x, s in zip(call.inputs, steps, strict=True)))

        return (at(size).item() - at(-size).item()) / (2 * size)

    for function in loss, reverse(loss):
        assert_allclose(reverse(function)(*call.inputs).item(), differences(function), rtol=1e-5)
    assert_allclose(forward(loss)(*call.inputs).item(), differences(loss), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_results_and_gradients_keep_their_type(on, dtype):
    x = on.line([0, 1], [1, 10], dtype)

    def loss(weight):
        out = ops.subm_conv3d(x, weight, kernel_size=along_x(3)).feats
        assert out.dtype == x.feats.dtype
        return out.sum()

    value, grad = mx.value_and_grad(loss)(on.taps([1, 2, 3], dtype))
    assert (value.item(), grad.flatten().tolist(), grad.dtype) == (53, [1, 11, 10], x.feats.dtype)


def convolved(on, weight, feats=None):
    x = on.line([0, 1, 2])
    return ops.subm_conv3d(x if feats is None else x.replace(feats), weight, kernel_size=1).feats


def rescaled(weight, factor):
    return dataclasses.replace(weight, scales=weight.scales * factor)


WITHOUT_GRADIENT = {
    "packed feats": lambda on, s: convolved(on, ops.pack_weight(on.taps([2])), s * mx.ones((3, 1))),
    "packed weight": lambda on, s: convolved(on, ops.pack_weight(s * on.taps([2]))),
    "packed bias": lambda on, s: convolved(on, ops.pack_weight(on.taps([2]), s[None])),
    "quantised weight": lambda on, s: convolved(on, vl.quantize_weight(s * on.taps([2]))),
    "scales": lambda on, s: vl.dequantize_weight(rescaled(vl.quantize_weight(on.taps([2])), s)),
    "cg b": lambda on, s: linear.cg(mx.eye(2), s * mx.ones(2)).x,
    "cg matrix": lambda on, s: linear.cg(s * mx.eye(2), mx.ones((2, 2))).x,
    "lsqr": lambda on, s: linear.lsqr(vl.sparse.CSR.fromdense(mx.eye(2)) * s, mx.ones(2)).x,
    "devoxelize": lambda on, s: ops.devoxelize(s * on.points([0.5]), on.line([0, 1], [1, 3])),
    "fractions": lambda on, s: ops.voxel_fractions(s * on.points([0.5])),
    "features": lambda on, s: ops.voxel_features(s * on.points([0.5]), 1, ["offset"])[0].feats,
}


@pytest.mark.parametrize("name", WITHOUT_GRADIENT)
def test_a_gradient_that_does_not_exist_is_refused(on, name):
    def total(scale):
        return WITHOUT_GRADIENT[name](on, scale).sum()

    one = mx.array(1.0)
    for derivative in lambda: mx.grad(total)(one), lambda: mx.jvp(total, [one], [one]):
        with pytest.raises(RuntimeError, match="stop_gradient"):
            derivative()
    assert mx.grad(lambda s: s * total(mx.stop_gradient(s)))(one).item() == total(one).item()


def test_distances_have_the_points_gradient(on):
    gradient = mx.grad(lambda points: ops.build_knn_relation(points, k=2).distances.sum())
    assert gradient(on.points([0, 1, 5]))[:, 0].tolist() == [-4, -4, 8]


def test_a_matrix_keeps_its_own_indices(on):
    indices = on.ints([1, 0])
    A = vl.sparse.CSR(on.ints([0, 2]), indices, on.array([1, 2]), (1, 2))
    indices[0] = A.indices[1] = 10**9
    assert A.indices.tolist() == [1, 0] and (A @ on.array([1, 10])).tolist() == [12]


@pytest.mark.parametrize("transformation", ["compile", "vmap"])
def test_compile_and_vmap_say_why_they_cannot_work(on, transformation):
    x = on.line([0, 1])
    pooled = getattr(mx, transformation)(lambda feats: ops.sum_pool3d(x.replace(feats)).feats)
    with pytest.raises(TypeError, match=r"mx\.compile and mx\.vmap"):
        pooled(mx.ones((3, 2, 1) if transformation == "vmap" else (2, 1)))
