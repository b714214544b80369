"""The seven rules, through a bound map's `T` and through PyTorch's backward pass."""

from collections import namedtuple

import numpy as np
import pytest
import torch
from targets import flat
from torch import func
from torch.autograd import forward_ad, gradcheck, gradgradcheck

import voxlace as vl
import voxlace.torch as vt
from voxlace.linear import Spec

PAIR = Spec((2,), "float32")


def defined(decorator, function, rule):
    function = decorator(function)
    function.def_transpose(rule)
    return function


class Bound:
    """Transposes with `T`."""

    decorator = vl.linear.custom_transpose

    def __init__(self, on):
        self.array = on.array

    def transpose(self, function, out_types, res, lin, cotangent):
        return function.bind(out_types, res, lin).T(cotangent)


class Backward(Bound):
    """Transposes with autograd. A cotangent of None is an output that is not used."""

    decorator = vt.custom_transpose

    def transpose(self, function, out_types, res, lin, cotangent):
        leaves, structure = torch.utils._pytree.tree_flatten(lin)
        leaves = [leaf.detach().requires_grad_() for leaf in leaves]
        out = function(out_types, res, structure.unflatten(leaves))
        pairs = zip(out, cotangent, strict=True) if isinstance(out, tuple) else [(out, cotangent)]
        loss = sum((y * t).sum() for y, t in pairs if t is not None)
        return structure.unflatten(torch.autograd.grad(loss, leaves))


@pytest.fixture(params=[Bound, Backward])
def way(request, on):
    if request.param is Backward and on.name == "numpy":
        pytest.skip("NumPy has no backward pass")
    return request.param(on)


def never(res, lin):
    raise AssertionError("this must not run")


def test_rule_1_a_call_runs_the_function_and_checks_its_result(way):
    divide = defined(way.decorator, lambda r, x: x / r, never)
    assert flat(divide(PAIR, 4, way.array([1, 2]))) == [0.25, 0.5]
    for wrong in [Spec((3,), "float32"), Spec((2,), "float64"), (PAIR,), {"x": PAIR}, None]:
        with pytest.raises(TypeError, match=r"returned float32\(2,\), but must match out_types"):
            divide(wrong, 4, way.array([1, 2]))
    with pytest.raises(TypeError, match="returned None"):
        way.decorator(lambda r, x: None)(PAIR, None, way.array([1, 2]))


def test_rule_2_transposing_runs_the_rule_even_if_it_is_wrong(way):
    divide = defined(way.decorator, lambda r, x: x / r, lambda r, t: 2 * t / r)
    ones = way.array([1, 1])
    assert flat(way.transpose(divide, PAIR, way.array(4), ones, ones)) == [0.5, 0.5]


def test_rule_2_holds_for_plain_numbers():
    divide = defined(vl.linear.custom_transpose, never, lambda r, t: 2 * t / r)
    assert divide.bind(1.0, 4.0, 1.0).T(1.0) == 0.5


def test_rule_3_res_gets_no_cotangent(way):
    scale = defined(way.decorator, lambda r, x: r["a"] * x, lambda r, t: r["a"] * t)
    res, ones = {"a": way.array([2, 3]), "label": "text", "none": None}, way.array([1, 1])
    assert flat(way.transpose(scale, PAIR, res, ones, ones)) == [2, 3]
    scale.def_transpose(lambda r, t: (r["a"], t))
    with pytest.raises(TypeError, match="must match lin's structure"):
        way.transpose(scale, PAIR, res, ones, ones)


def test_rule_4_an_unused_output_arrives_as_zeros(way):
    ones, seen = way.array([1, 1]), []

    def rule(_, t):
        seen.append(t[1])
        return t[0] + 2 * t[1]

    both = defined(way.decorator, lambda _, x: (x, 2 * x), rule)
    assert flat(way.transpose(both, (PAIR, PAIR), None, ones, (ones, None))) == [1, 1]
    assert (type(seen[0]), seen[0].dtype, flat(seen[0])) == (type(ones), ones.dtype, [0, 0])


@pytest.mark.parametrize("zero", [None, 0.0, 0])
def test_rule_5_a_prefix_stands_for_subtrees_and_none_for_zeros(way, zero):
    t = way.array([1, 2])
    lin = {"sum": [t, (t, t)], "ignored": (t, way.array([0, 0, 0]))}

    def add(_, x):
        return x["sum"][0] + sum(x["sum"][1])

    total = defined(way.decorator, add, lambda _, t: {"ignored": zero, "sum": t})
    result = way.transpose(total, PAIR, None, lin, t)
    assert [flat(x) for x in (result["sum"][0], *result["sum"][1])] == [[1, 2]] * 3
    assert [flat(x) for x in result["ignored"]] == [[0, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    "wrong", [lambda t: (t,), lambda t: [t, t], lambda t: (t, (t, t)), lambda t: t[:1], str]
)
def test_rule_5_anything_else_names_the_rule_and_shows_both_structures(way, wrong):
    def faulty_rule(_, t):
        return wrong(t)

    t = way.array([1, 2])
    add = defined(way.decorator, lambda _, x: x[0] + x[1], faulty_rule)
    shown = r"\[faulty_rule\] returned .*(float32|str).*: \(float32\(2,\), float32\(2,\)\)"
    with pytest.raises(TypeError, match=shown):
        way.transpose(add, PAIR, None, (t, t), t)


def test_rule_6_no_rule_names_the_function(way):
    @way.decorator
    def lonely(_, x):
        return 2 * x

    ones = way.array([1, 1])
    with pytest.raises(ValueError, match=r"\[lonely\] has no rule"):
        way.transpose(lonely, PAIR, None, ones, ones)


def test_rule_7_twice_gives_the_function_back(way):
    t = way.array([1, 2])
    divide = defined(way.decorator, lambda r, x: x / r, lambda r, t: way.array(flat(t)) * 7)
    bound = divide.bind(PAIR, 4, PAIR)
    assert [flat(each(t)) for each in (bound.T, bound.T.T, bound.T.T.T)] == [
        [7, 14],
        [0.25, 0.5],
        [7, 14],
    ]


def test_rule_7_a_rule_may_call_its_own_function_or_another(way):
    t = way.array([1, 2])
    symmetric = defined(way.decorator, lambda r, x: x / r, lambda r, t: symmetric(PAIR, r, t))
    other = defined(way.decorator, lambda r, x: x, lambda r, t: 3 * symmetric(PAIR, r, t))
    assert flat(way.transpose(symmetric, PAIR, 4, t, t)) == [0.25, 0.5]
    assert flat(way.transpose(other, PAIR, 4, t, t)) == [0.75, 1.5]
    other.def_transpose(symmetric)
    assert flat(way.transpose(other, PAIR, 4, t, t)) == [0.25, 0.5]


def test_named_tuples_and_the_order_of_keys_are_kept():
    Point = namedtuple("Point", "x y")
    swap = vl.linear.custom_transpose(lambda _, p: {"a": Point(p.y, p.x), "b": None})
    out = swap({"b": None, "a": Point(1.0, 1.0)}, None, Point(1.0, 2.0))
    assert (list(out), out["a"].x) == (["b", "a"], 2.0)


# PyTorch's transformations.


def opaque(matrix, x):
    """A product that autograd cannot see into."""
    return torch.from_numpy(np.array(matrix.tolist()) @ np.array(x.tolist())).to(x)


def test_double_backward_runs_the_function_again(device):
    divide = defined(vt.custom_transpose, lambda r, x: x / r, lambda r, t: 2 * t.detach() / r)
    x, t = torch.ones(2, 2, device=device, requires_grad=True)
    (grad,) = torch.autograd.grad(divide(x, 4, x), x, t, create_graph=True)
    assert (flat(grad), flat(torch.autograd.grad(grad.sum(), t)[0])) == ([0.5] * 2, [0.25] * 2)


def test_a_derivative_in_res_goes_through_the_body(device):
    divide = defined(vt.custom_transpose, lambda r, x: x / r, never)
    r, x = torch.tensor(4.0, device=device, requires_grad=True), torch.ones(2, device=device)
    divide(x, r, x).sum().backward()
    assert flat(r.grad) == [-0.125]


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_every_derivative_is_right_with_a_true_rule(device, dtype):
    solve = defined(
        vt.custom_transpose,
        lambda res, x: torch.linalg.solve(res["a"], x[0] + 2 * x[1]),
        lambda res, t: [factor * torch.linalg.solve(res["a"].T, t) for factor in (1, 2)],
    )

    def function(a, x):
        return solve(x, {"a": a}, [x, a[0] * x])

    torch.manual_seed(0)
    inputs = [torch.randn(s, dtype=dtype, device=device, requires_grad=True) for s in [(3, 3), 3]]
    assert gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
@pytest.mark.parametrize("inner", [func.jacfwd, func.jacrev])
def test_second_derivatives_under_torch_func(outer, inner):
    scale = defined(
        vt.custom_transpose,
        lambda r, x: x.cumsum(0) / r,
        lambda r, t: (t / r).flip(0).cumsum(0).flip(0),
    )
    x = torch.tensor([1.0, 2.0])
    found = outer(inner(lambda x: scale(x, x.exp(), x.sin())))(x)
    torch.testing.assert_close(found, outer(inner(lambda x: x.sin().cumsum(0) / x.exp()))(x))


def test_an_opaque_function_works_under_torch_func(device):
    product = defined(vt.custom_transpose, opaque, lambda a, t: opaque(a.T, t))
    a, x = torch.arange(6.0, device=device).reshape(2, 3), torch.ones(3, device=device)
    for jacobian in (func.jacfwd, func.jacrev):
        torch.testing.assert_close(jacobian(lambda x: product(PAIR, a, x))(x), a)
    mapped = func.vmap(lambda a: product(PAIR, a, x))
    torch.testing.assert_close(mapped(torch.stack([a, -a])), torch.stack([a @ x, -a @ x]))
    assert mapped(a.new_ones(0, 2, 3)).shape == (0, 2)


@pytest.mark.parametrize("c", [3, torch.tensor(3.0)])
def test_f37_mapped_and_compiled_with_a_closed_over_constant(c):
    f = defined(
        vt.custom_transpose,
        lambda _, u: c * torch.stack([u[0] + 2 * u[1], u[1]]),
        lambda _, t: c * torch.stack([t[0], 2 * t[0] + t[1]]),
    )

    def transposed(t):
        return func.vjp(lambda u: f(PAIR, None, u), torch.zeros(2))[1](t)[0]

    torch.compiler.reset()
    assert torch.compile(func.vmap(transposed), backend="aot_eager")(torch.eye(2)).tolist() == [
        [3, 6],
        [0, 3],
    ]


def test_a_compiled_backward_pass_runs_the_rule():
    divide = defined(vt.custom_transpose, lambda r, x: x / r, lambda r, t: 2 * t / r)
    x = torch.ones(2, requires_grad=True)
    torch.compiler.reset()
    torch.compile(lambda x: divide(PAIR, 4, 3 * x).sum(), backend="aot_eager")(x).backward()
    assert flat(x.grad) == [1.5, 1.5]
    cause = "runs outside the compiled graph" if torch.__version__ >= "2.11" else "from user code"
    with pytest.raises(RuntimeError, match=cause):
        torch.compile(lambda x: divide(PAIR, 4, x), backend="eager", fullgraph=True)(x)


def test_lin_is_not_kept_for_its_own_gradient():
    double = defined(vt.custom_transpose, lambda _, x: 2 * x, lambda _, t: 2 * t)
    x = torch.ones(2, requires_grad=True)
    hidden = x + 1
    y = double(PAIR, None, hidden)
    hidden.zero_()
    assert flat(torch.autograd.grad(y.sum(), x)[0]) == [2, 2]


def test_a_closed_over_parameter_gets_its_gradient_or_a_clear_error():
    c, x = torch.tensor(3.0, requires_grad=True), torch.tensor([1.0, 2.0], requires_grad=True)

    def loss(c, x):
        return defined(vt.custom_transpose, lambda _, u: c * u, lambda _, t: 2 * c * t)(
            PAIR, None, x
        ).sum()

    assert [flat(grad) for grad in torch.autograd.grad(loss(c, x), (c, x))] == [[3], [6, 6]]
    with pytest.raises(RuntimeError, match="closes over a tensor"):
        torch.autograd.grad(loss(c, x), x, create_graph=True)
    with pytest.raises(RuntimeError, match="closes over a tensor"):
        func.grad(loss, argnums=(0, 1))(c.detach(), x.detach())
    with pytest.raises(RuntimeError, match="closes over a tensor"), forward_ad.dual_level():
        loss(*(forward_ad.make_dual(each.detach(), each.detach()) for each in (c, x)))


def test_a_sparse_matrix_in_res_and_a_solver_in_the_body(device):
    dense = torch.tensor([[4.0, 1], [1, 3]], device=device, dtype=torch.float64)
    matrix, b = vl.sparse.CSR.fromdense(dense), dense[0].clone().requires_grad_()
    solve = defined(
        vt.custom_transpose,
        lambda a, b: vl.linear.cg(a, b, rtol=1e-12).x,
        lambda a, t: solve(t, a, t),
    )
    torch.testing.assert_close(func.jacrev(lambda b: solve(b, matrix, b))(b), dense.inverse())
    learned = matrix.with_values(matrix.values.clone().requires_grad_())
    with pytest.raises(RuntimeError, match=r"\[cg\] has no derivative"):
        solve(b, learned, b).sum().backward()
    vt.custom_transpose(lambda a, x: a @ x)(b, learned, b.detach()).sum().backward()
    assert flat(learned.values.grad) == [4, 1, 4, 1]
