"""The seven rules of custom transposes, under each of JAX's transformations."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from targets import flat

jax = pytest.importorskip("jax")
custom_transpose = pytest.importorskip("voxlace.jax").custom_transpose
jnp = jax.numpy
check_grads = pytest.importorskip("jax.test_util").check_grads


@pytest.fixture(autouse=True)
def on_the_cpu():
    """No kernel is tested here, and the CPU compiles sooner."""
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def transposed(function, example=1.0):
    return lambda cotangent: jax.linear_transpose(function, example)(cotangent)[0]


def with_rule(function, rule):
    """As a function of `res` and `lin`, whose result is like `lin`."""
    stated = custom_transpose(function)
    stated.def_transpose(rule)
    return lambda res, lin: stated(lin, res, lin)


def in_res(r, x):
    """x / r, with a rule that is wrong by a factor of two."""
    return with_rule(lambda r, x: x / r, lambda r, t: 2 * t / r)(r, x)


def closed_over(r, x):
    return with_rule(lambda _, x: x / r, lambda _, t: 2 * t / r)(None, x)


def calling_itself(r, x):
    divide = with_rule(lambda _, x: x / r, lambda _, t: 2 * divide((), t))
    return divide((), x)


def in_custom_jvp(function):
    outer = jax.custom_jvp(lambda r, x: x / r)
    outer.defjvps(lambda dr, y, r, x: -dr * y / r, lambda dx, y, r, x: function(r, dx))
    return lambda r, x: jax.jvp(functools.partial(outer, r), (1.0,), (x,))[1]


WRAPPERS = {
    "plain": lambda f: f,
    "jit": jax.jit,
    "checkpoint": jax.checkpoint,
    "cond": lambda f: lambda r, x: jax.lax.cond(jnp.asarray(r) > 0, f, lambda r, x: x, r, x),
    "scan": lambda f: (
        lambda r, x: jax.lax.scan(lambda x, r: (f(r, x), None), x, jnp.full(1, r, "float32"))[0]
    ),
    "vmap": lambda f: lambda r, x: jax.vmap(f, (0, None))(jnp.full(2, r, "float32"), x).mean(),
    "custom_jvp": in_custom_jvp,
}


@pytest.mark.parametrize("function", [in_res, closed_over, calling_itself])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_rule_runs_backwards_and_the_function_forwards(wrapper, function):
    f = WRAPPERS[wrapper](function)

    def everything(r):
        linear = functools.partial(f, r)
        return (
            linear(1.0),
            transposed(linear)(1.0),
            transposed(transposed(linear))(1.0),
            jax.grad(f, (0, 1))(r, 1.0),
            jax.jvp(f, (r, 1.0), (8.0, 3.0))[1],
        )

    for run in everything, jax.jit(everything):
        assert run(4.0) == (0.25, 0.5, 0.25, (-0.0625, 0.5), 0.25)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.vmap, jax.jacfwd])
def test_a_plain_call_never_runs_the_rule_and_checks_its_result(wrap):
    runs = []
    double = custom_transpose(lambda _, x: 2 * x)
    double.def_transpose(lambda _, t: runs.append(t))
    assert wrap(lambda x: double(x, None, x))(jnp.ones(1)).item() == 2
    assert not runs
    for wrong in jnp.ones(5), jnp.ones(1, "float16"), (jnp.ones(1),):
        with pytest.raises(TypeError, match="must match out_types"):
            wrap(lambda x, wrong=wrong: double(wrong, None, x))(jnp.ones(1))


def test_res_gets_no_cotangent():
    both = with_rule(lambda r, x: x + r, lambda _, t: 3 * t)
    assert jax.linear_transpose(both, 1.0, 1.0)(1.0) == (0, 3)
    with pytest.raises(ValueError, match="its transpose reads `res`"):
        jax.linear_transpose(in_res, 1.0, 1.0)(1.0)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_unused_outputs_are_zeros_and_the_rule_may_give_a_prefix(wrap):
    @custom_transpose
    def spread(_, lin):
        return {"sum": lin["pair"][0] + lin["pair"][1], "other": [lin["lone"], None]}

    def first(lin):
        return spread({"sum": 1.0, "other": [1.0, None]}, None, lin)["sum"]

    lin = {"pair": (1.0, 2.0), "lone": 3.0}
    spread.def_transpose(lambda _, t: {"pair": t["sum"] + 5 * t["other"][0], "lone": None})
    assert wrap(jax.grad(first))(lin) == {"pair": (1, 1), "lone": 0}

    @spread.def_transpose
    def lopsided(_, t):
        return t["sum"], t["sum"]

    with pytest.raises(TypeError, match=r"lopsided.*\(float32\(\), float32\(\)\).*'pair'"):
        wrap(jax.grad(first))(lin)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.vmap])
def test_no_rule_is_an_error_only_when_it_is_needed(wrap):
    @custom_transpose
    def triple(_, x):
        return 3 * x

    f = wrap(lambda x: triple(x, None, x))
    assert jax.jvp(f, (jnp.ones(1),), (jnp.ones(1),))[1] == 3
    with pytest.raises(ValueError, match=r"\[triple\] has no rule"):
        transposed(f, jnp.ones(1))(jnp.ones(1))


def test_twice_gives_the_function_back_though_the_rule_is_opaque():
    f = functools.partial(with_rule(lambda r, x: r * x, lambda r, t: 7 * np.asarray(t)), 3.0)
    once = transposed(f)
    assert (once(1.0), jax.jit(transposed(once))(1.0), transposed(transposed(once))(1.0)) == (
        7,
        3,
        7,
    )


def test_f37_a_mapped_and_compiled_transpose_with_a_constant():
    def columns(c):
        shear = with_rule(
            lambda _, u: c * jnp.stack([u[0] + 2 * u[1], u[1]]),
            lambda _, t: c * jnp.stack([t[0], 2 * t[0] + t[1]]),
        )
        return jax.vmap(transposed(jax.jit(lambda u: shear(None, u)), jnp.ones(2)))(jnp.eye(2))

    for result in jax.jit(lambda: columns(3.0))(), jax.jit(columns)(3.0), columns(jnp.float32(3)):
        assert flat(result) == [3, 6, 0, 3]


def test_a_true_rule_has_derivatives_of_every_order():
    rng = np.random.default_rng(0)

    @jax.jit
    def f(matrix, scale, b):
        solve = with_rule(
            lambda matrix, b: scale * jnp.linalg.solve(matrix, b),
            lambda matrix, t: solve(matrix.T, t),
        )
        return jax.vmap(solve, (None, 1))(matrix, b)

    with jax.enable_x64():
        inputs = rng.normal(size=(2, 2)) + 3 * np.eye(2), np.float64(1.5), rng.normal(size=(2, 3))
        check_grads(f, inputs, order=2, eps=1e-6)


def test_bind_gives_a_linear_map_that_jax_transposes():
    scale = custom_transpose(lambda r, x: r * x)
    scale.def_transpose(lambda r, t: 2 * r * t)
    linear = scale.bind(jnp.ones(2), jnp.float32(3), jnp.ones(2))
    assert_allclose(jax.jit(linear.T)(jnp.ones(2)), [6, 6])
    assert_allclose(jax.grad(lambda x: linear.T(x).sum())(jnp.ones(2)), [3, 3])
