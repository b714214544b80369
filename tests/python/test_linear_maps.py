"""Linear maps, against the dense matrices that they stand for."""

import numpy as np
import pytest
import scipy.sparse.linalg
import torch
from targets import flat, host, random_cells

import voxlace as vl
from voxlace import linear, ops
from voxlace.linear import Spec


def dense(map):
    return map.to_scipy() @ np.eye(map.to_scipy().shape[1])


def assert_is(map, matrix):
    np.testing.assert_allclose(dense(map), matrix, atol=1e-5)
    np.testing.assert_allclose(dense(map.T), matrix.T, atol=1e-5)
    assert linear.check_transpose(map) < 1e-5


def matrices(on, dtype, *shapes):
    """Random matrices and their maps: CSR, COO and dense in turn."""
    rng = np.random.default_rng(0)
    kinds = [vl.sparse.CSR.fromdense, vl.sparse.COO.fromdense, lambda array: array]
    for i, shape in enumerate(shapes):
        real, imaginary = rng.normal(size=(2, *shape)) * (rng.random(shape) < 0.7)
        matrix = real + 1j * imaginary if "complex" in dtype else real
        yield matrix, linear.as_map(kinds[i % 3](on.array(matrix, dtype)))


@pytest.fixture
def x(on):
    coords = on.ints(random_cells(np.random.default_rng(0), 12, extent=3, batches=1))
    return vl.SparseTensor(coords, on.column(np.arange(12)))


def incidence(rows, cols, shape):
    matrix = np.zeros(shape)
    np.add.at(matrix, (host(rows), host(cols)), 1)
    return matrix


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_compositions_and_their_transposes(on, dtype):
    (a, A), (b, B), (c, C), (d, D) = matrices(on, dtype, (3, 4), (4, 2), (3, 2), (5, 4))
    factor = 2 - 1j if "complex" in dtype else np.float64(2.5)
    assert_is(A @ B - factor * C, a @ b - factor * c)
    assert_is(-(A.T @ A) * 2 + linear.identity(A.in_types), np.eye(4) - 2 * a.T @ a)
    assert_is(linear.stack([A, D]) @ B, np.vstack([a, d]) @ b)
    blocks = linear.block_diagonal({"first": A, "second": (B, C.T)})
    assert_is(blocks, scipy.linalg.block_diag(a, b, c.T))
    np.testing.assert_allclose(A.to_scipy().H @ np.eye(3), a.conj().T, atol=1e-5)


def test_maps_take_and_give_trees(on):
    (a, A), (b, B) = matrices(on, "float32", (3, 2), (1, 2))
    both = linear.stack({"a": A, "b": [B]})
    assert both.in_types == Spec((2,), "float32")
    assert both.out_types == {"a": Spec((3,), "float32"), "b": [Spec((1,), "float32")]}
    y = both @ on.array([1, 0])
    assert isinstance(y["a"], on.kind)
    assert flat(y["b"][0]) == pytest.approx(b[:, 0])
    assert flat(both.T({"a": None, "b": [on.array([1])]})) == pytest.approx(b[0])
    columns = host((both.T @ both + 2 * linear.identity(A.in_types))(on.array(np.eye(2))))
    np.testing.assert_allclose(columns, a.T @ a + b.T @ b + 2 * np.eye(2), atol=1e-5)


def test_a_batch_of_matrices(on):
    blocks = np.random.default_rng(0).normal(size=(2, 3, 4))
    for batch in (on.array(blocks), vl.sparse.CSR.fromdense(on.array(blocks))):
        assert_is(linear.as_map(batch), scipy.linalg.block_diag(*blocks))


def test_tridiagonal_inverse(on):
    dl, d, du = np.random.default_rng(0).uniform(1, 2, (3, 5))
    inverse = linear.tridiagonal_inverse(*(on.array(x, "float64") for x in (dl, d, du)))
    expected = np.linalg.inv(np.diag(dl[1:], -1) + np.diag(d) + np.diag(du[:-1], 1))
    assert_is(inverse, expected)
    np.testing.assert_allclose(host(inverse.T(on.array(np.eye(5), "float64"))), expected.T)


@pytest.mark.parametrize("groups", [1, 2])
def test_convolution(on, x, groups):
    relation = ops.kernel_relation(x, stride=2)
    weight = np.random.default_rng(1).normal(size=(27, 2, 4))
    expected = np.zeros((relation.n_out, 4, 12, 2 * groups))
    for i, o, tap in zip(*map(flat, relation.edges), strict=True):
        expected[o, :, i] += scipy.linalg.block_diag(*np.split(weight[tap].T, groups))
    for layout in (weight, weight.transpose(2, 0, 1).reshape(4, 3, 3, 3, 2)):
        layer = linear.convolution(relation, on.array(layout), groups=groups)
        assert_is(layer, expected.reshape(relation.n_out * 4, -1))


def test_pooling_and_gathers(on, x):
    relation = ops.kernel_relation(x, stride=2)
    inputs, outputs, _ = relation.edges
    sums = incidence(outputs, inputs, (relation.n_out, 12))
    assert_is(linear.pooling(relation, "sum"), sums)
    averages = np.kron(sums / sums.sum(1, keepdims=True), np.eye(2))
    assert_is(linear.pooling(relation, "avg", channels=2, dtype="float64"), averages)
    assert_is(linear.gather(relation), np.eye(12)[host(inputs)])
    neighbors = ops.knn_relation(x, k=3)
    assert_is(linear.gather(neighbors), np.eye(12)[host(neighbors.edges.source_rows)])


def test_channelwise_maps_fit_what_they_meet(on, x):
    down, same = ops.kernel_relation(x, stride=2), ops.kernel_relation(x)
    pooling = linear.pooling(down, "avg")
    layer = linear.convolution(same, on.array(np.ones((27, 2, 3)), "float64"))
    assert (pooling @ layer).out_types == Spec((down.n_out, 3), "float64")
    assert (layer @ pooling.T).in_types == Spec((down.n_out, 2), "float64")
    assert linear.check_transpose(pooling @ layer @ pooling.T) < 1e-12
    assert flat(pooling(on.array(np.ones((12, 5))))) == pytest.approx([1] * down.n_out * 5)


def test_gradients_pass_through_a_composition(on_torch):
    def function(a, d, x):
        matrix = linear.as_map(vl.sparse.CSR.fromdense(a))
        return (linear.tridiagonal_inverse(d, d + 5, d) @ matrix + 2 * linear.as_map(a)).T(x)

    inputs = [
        torch.rand(shape, dtype=torch.float64, device=on_torch.device) + 1
        for shape in [(3, 2), 3, 3]
    ]
    assert torch.autograd.gradcheck(function, [x.requires_grad_() for x in inputs])


def test_scipy_solves_with_a_map(on):
    ((a, A),) = matrices(on, "float64", (6, 4))
    found = scipy.sparse.linalg.lsmr(A.to_scipy(), np.ones(6), atol=1e-12)[0]
    np.testing.assert_allclose(found, np.linalg.lstsq(a, np.ones(6), rcond=None)[0])
    np.testing.assert_allclose(A.to_scipy() @ np.full(4, 1j), 1j * a.sum(1))


@pytest.mark.parametrize("size", [1, 100_000])
def test_check_transpose_finds_a_wrong_rule(on, size):
    scale = linear.custom_transpose(lambda r, x: r * x)
    scale.def_transpose(lambda r, t: 1.01 * r * t)
    ones = on.array(np.ones(size))
    with pytest.raises(ValueError, match=r"relative error of 0\.0\d+, above 0\.00034"):
        linear.check_transpose(scale.bind(ones, ones, ones))
    errors = [
        linear.check_transpose(scale.bind(ones, 2, ones), seed=s, tolerance=1) for s in (1, 1)
    ]
    assert errors[0] == errors[1] > 0
    scale.def_transpose(lambda r, t: r.conj() * t)
    twist = on.array(np.full(size, 1j), "complex64")
    with pytest.raises(ValueError, match="relative error"):
        linear.check_transpose(scale.bind(twist, twist, twist))


def test_mismatches_are_named(on, x):
    (_, A), (_, B) = matrices(on, "float32", (3, 4), (5, 2))
    for mistake, message in [
        (lambda: A(on.array([1, 2])), r"takes float32\(4,\), but got float32\(2,\)"),
        (lambda: A([on.array([1] * 4)]), r"but got \[float32\(4,\)\]"),
        (lambda: A @ B, r"takes float32\(4,\), but matrix gives float32\(5,\)"),
        (lambda: A + B, "needs maps of the same types"),
        (lambda: 1j * A, "a complex factor needs complex outputs"),
        (lambda: A * A, "unsupported operand"),
        (lambda: linear.stack([A, B]), "needs maps with the same inputs"),
        (lambda: linear.block_diagonal([A, 3]), "needs LinearMaps, but got a int"),
        (lambda: linear.as_map("text"), "needs an array"),
        (lambda: linear.gather(x), "needs a relation"),
    ]:
        with pytest.raises(TypeError, match=message):
            mistake()
    with pytest.raises(ValueError, match="mode must be 'sum' or 'avg'"):
        linear.pooling(ops.kernel_relation(x), "max")
    with pytest.raises(ValueError, match="at least one map"):
        linear.stack([])
