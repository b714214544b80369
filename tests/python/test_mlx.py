"""MLX arrays: the same results as NumPy's, and derivatives against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from operator_programs import PROGRAMS, assert_alike, scene, with_tensors
from primitive_cases import CASES, Call
from targets import MlxTarget, along_x

from voxlace import ops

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


@pytest.mark.parametrize("transformation", ["compile", "vmap"])
def test_compile_and_vmap_say_why_they_cannot_work(on, transformation):
    x = on.line([0, 1])
    pooled = getattr(mx, transformation)(lambda feats: ops.sum_pool3d(x.replace(feats)).feats)
    with pytest.raises(TypeError, match=r"mx\.compile and mx\.vmap"):
        pooled(mx.ones((3, 2, 1) if transformation == "vmap" else (2, 1)))
