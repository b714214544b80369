"""Every entry of the table of primitives, under each of JAX's transformations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from primitive_cases import CASES, INDEX_CASES, Call
from targets import Target

jax = pytest.importorskip("jax")
from jax import numpy as jnp  # noqa: E402
from jax.test_util import check_grads  # noqa: E402


@pytest.fixture(params=CASES, ids=lambda case: case[0])
def calls(request, on_jax):
    """The same call in JAX and in NumPy."""
    with jax.enable_x64():
        yield Call(on_jax, *request.param), Call(Target("numpy"), *request.param)


def test_jit_vmap_and_scan_agree_with_numpy(calls):
    call, on_host = calls
    rng = np.random.default_rng(0)
    stacks = [x * rng.uniform(0.5, 2, (3, *x.shape)) for x in on_host.inputs]
    everything = tuple(range(len(stacks)))
    choices = list({everything, *((i,) for i in everything)})

    def inputs(chosen, item):
        return [x[item if i in chosen else 0] for i, x in enumerate(stacks)]

    @jax.jit
    def transformed():
        scanned = jax.lax.scan(lambda _, items: (None, call(*items)), None, stacks)[1]
        axes = [tuple(0 if i in chosen else None for i in everything) for chosen in choices]
        return scanned, [
            jax.vmap(call, axis)(*map(jnp.asarray, inputs(chosen, slice(None))))
            for chosen, axis in zip(choices, axes, strict=True)
        ]

    scanned, mapped = transformed()
    assert_allclose(call(*call.inputs), on_host(*on_host.inputs), atol=1e-12)
    for chosen, got in [(everything, scanned), *zip(choices, mapped, strict=True)]:
        assert_allclose(got, [on_host(*inputs(chosen, item)) for item in range(3)], atol=1e-12)


def test_derivatives_agree_with_finite_differences_to_second_order(calls):
    call, _ = calls
    check_grads(jax.jit(call), call.inputs, order=2, modes=["fwd", "rev"], eps=1e-6)


def test_linear_transpose_is_the_transpose_of_the_matrix(calls):
    call, on_host = calls
    rng = np.random.default_rng(0)
    for i, (place, x) in enumerate(zip(call.places, on_host.inputs, strict=True)):

        def along(each, x, i=i):
            return each(*each.inputs[:i], x, *each.inputs[i + 1 :])

        offset = along(on_host, 0 * x)
        is_linear = np.allclose(along(on_host, -x) + along(on_host, x), 2 * offset)
        if call.primitive.operands[place] not in call.primitive.linear or not is_linear:
            continue
        if "first" in call.options:  # A selection, which is differentiated but not transposed.
            continue
        y = rng.normal(size=offset.shape)
        units = np.eye(x.size).reshape(-1, *x.shape)
        expected = [np.sum((along(on_host, unit) - offset) * y) for unit in units]
        (got,) = jax.jit(jax.linear_transpose(lambda x, along=along: along(call, x), x))(y)
        assert_allclose(got.ravel(), expected, atol=1e-12)


@pytest.mark.parametrize("case", INDEX_CASES, ids=lambda case: case[0])
def test_primitives_on_indices_agree_with_numpy(on_jax, case):
    call, on_host = Call(on_jax, *case), Call(Target("numpy"), *case)
    got = jax.jit(lambda operands: call.primitive(None, *operands, *call.options))(call.operands)
    expected = on_host.primitive(*on_host.arguments())
    jax.tree.map(np.testing.assert_array_equal, got, expected)


def test_tracing_refuses_the_shapes_and_types_that_numpy_does(calls):
    call, on_host = calls
    for i, x in enumerate(on_host.inputs):
        longer = [np.concatenate([x, x], axis) for axis in range(x.ndim)]
        for wrong in [*longer, x[..., None], x.astype(np.float16), x.astype(np.int32)]:
            inputs = [*on_host.inputs[:i], wrong, *on_host.inputs[i + 1 :]]
            try:
                on_host(*inputs)
            except (TypeError, ValueError) as error:
                with pytest.raises(type(error)):
                    jax.eval_shape(call, *inputs)
