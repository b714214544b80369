"""Matrices and tridiagonal solves whose indices and values JAX traces."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from targets import flat

from voxlace import linear, ops, sparse
from voxlace.sparse import COO, CSR

jax = pytest.importorskip("jax")
vj = pytest.importorskip("voxlace.jax")
jnp = jax.numpy
theirs = pytest.importorskip("jax.experimental.sparse")
check_grads = pytest.importorskip("jax.test_util").check_grads


def matrices(*batch, shared=False):
    """(..., 5, 7), a third full."""
    rng = np.random.default_rng(0)
    mask = rng.random((5, 7) if shared else (*batch, 5, 7)) < 0.3
    return np.float32(rng.normal(size=(*batch, 5, 7)) * mask)


def test_f33_each_duplicate_has_its_own_gradient(on_jax):
    def total(values, v, rows, cols):
        return (COO(rows, cols, values, (2, 3)) @ v).sum()

    arguments = on_jax.array([2, 2, 3, 4]), on_jax.array([1, 10, 100])
    pattern = on_jax.ints([1, 0, 0, 1]), on_jax.ints([0, 2, 0, 0])
    for gradient in jax.grad(total, (0, 1)), jax.jit(jax.grad(total, (0, 1))):
        assert list(map(flat, gradient(*arguments, *pattern))) == [[1, 100, 1, 1], [9, 0, 2]]


def test_f36_the_solves_gradient_is_the_transposed_solve(on_jax):
    def first_unknown(b, *diagonals):
        return sparse.tridiagonal_solve(*diagonals, b)[0]

    arguments = [on_jax.array(x) for x in ([3, 1], [0, 0], [2, 1], [1, 0])]
    for gradient in jax.grad(first_unknown), jax.jit(jax.grad(first_unknown)):
        assert flat(gradient(*arguments)) == [0.5, -0.5]


def test_a_linear_map_of_operators_transposes_under_jit(on_jax):
    dense = matrices()

    @jax.jit
    def both_ways(A, d, x):
        chain = linear.tridiagonal_inverse(0 * d, d, 0 * d) @ linear.as_map(A)
        return chain.T(chain(x))

    got = both_ways(CSR.fromdense(on_jax.array(dense)), jnp.full(5, 2.0, "float32"), jnp.ones(7))
    assert_allclose(got, dense.T @ dense.sum(1) / 4, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("kind", [CSR, COO])
def test_every_operation_works_on_a_traced_pattern(on_jax, kind):
    dense, x = matrices(), np.float32(np.arange(14).reshape(7, 2))

    @jax.jit
    def products(dense, given):
        made = kind.fromdense(dense, nnz=20)
        alike = [given, made, made.tocoo(), made.tocsr(), made.sum_duplicates(), made.pad_nnz(8)]
        return made, [A @ x for A in alike] + [sparse.matmul(made.T, x, transpose=True)]

    made, results = products(dense, kind.fromdense(on_jax.array(dense)))
    assert_allclose(np.stack(results), [dense @ x] * 7, rtol=1e-5, atol=1e-5)
    assert_array_equal(made.todense(), dense)


def test_a_traced_fault_is_a_flag_until_it_is_checked(on_jax):
    cut = jax.jit(lambda dense: CSR.fromdense(dense, nnz=3))(matrices())
    assert vj.has_fault(cut)
    with pytest.raises(ValueError, match="nnz"):
        cut.check()
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="nnz"):
        jax.block_until_ready(jax.jit(lambda A: (A.check(), A.values))(cut))


@pytest.mark.parametrize(
    "make",
    [
        lambda values, at: CSR.fromdense(jnp.diag(values), nnz=2),
        lambda values, at: COO.frommask(jnp.diag(values), nnz=2),
        lambda values, at: CSR(jnp.arange(5), at, values, (4, 4)),
        lambda values, at: COO(at, at, values, (4, 4)),
    ],
)
def test_a_traced_fault_makes_every_result_and_gradient_nan(on_jax, make):
    @jax.jit
    def results(values, at, x):
        A = make(values, at)
        matrices = sparse.softmax(A), sparse.sddmm(A, x, x), A.sum_duplicates(), A.tocsr().T
        gradients = jax.grad(lambda v, x: (A.with_values(v) @ x)[0, 0], (0, 1))(A.values, x)
        return A, [A @ x, x.T @ A, A.todense(), *(B.values for B in matrices), *gradients]

    x = on_jax.array(np.ones((4, 2)))
    A, found = results(on_jax.array([1, 2, 3, 4]), on_jax.ints([0, 1, 2, 4]), x)
    assert all(np.isnan(result).all() for result in [*found, A @ x, jax.jit(sparse.matmul)(A, x)])
    for wait in A.sum_duplicates, lambda: linear.cg(A, x):
        with pytest.raises(ValueError, match=r"nnz is 2|is 4, but"):
            wait()


def test_a_traced_search_that_overflows_gives_nan(on_jax):
    @jax.jit
    def search(points):
        relation = ops.build_knn_relation(points, k=2, capacity=5)
        return relation.distances, ops.gather_neighbor_features(points, relation)

    assert all(np.isnan(result).all() for result in search(on_jax.points([0, 1, 5])))


def test_distances_have_the_points_gradient(on_jax):
    def build(points):
        return ops.build_knn_relation(points, k=2)

    def total(points, build=build):
        return build(points).distances.sum()

    points = on_jax.points([0, 1, 5])
    through_jit = jax.grad(total)(points, jax.jit(build))
    for gradient in jax.grad(total)(points), jax.jit(jax.grad(total))(points), through_jit:
        assert flat(gradient[:, 0]) == [-4, -4, 8]


def test_a_matrix_outlives_the_donation_of_what_it_came_from_or_went_to(on_jax):
    dense = matrices()
    given = theirs.BCSR.fromdense(on_jax.array(dense))
    A = vj.from_bcsr(given)
    for array in jax.tree.leaves([given, vj.to_bcsr(A), vj.to_bcoo(A)]):
        array.delete()
    assert_array_equal(A.todense(), dense)


def test_a_rule_may_return_the_number_zero(on_jax):
    first = vj.custom_transpose(lambda _, pair: 2 * pair[0])
    first.def_transpose(lambda _, t: (2 * t, 0.0))
    for x in on_jax.array(1), on_jax.array([1, 1]):
        gradient = jax.jit(jax.grad(lambda pair: first(pair[0], None, pair).sum()))((x, x))
        assert list(map(flat, gradient)) == [[2] * x.size, [0] * x.size]


def test_a_batch_of_patterns_is_a_vmap(on_jax):
    dense, x = matrices(3), np.float32(np.arange(42).reshape(3, 7, 2))

    def product(dense, x):
        return COO.fromdense(dense, nnz=20) @ x

    for each in product, jax.vmap(product):
        assert_allclose(jax.jit(each)(dense, x), dense @ x, rtol=1e-5, atol=1e-5)


def test_attention_has_derivatives_to_second_order(on_jax):
    with jax.enable_x64():
        rng = np.random.default_rng(0)

        @jax.jit
        def attend(masks, q, k):
            return sparse.softmax(sparse.sddmm(masks, q, k)) @ k

        masks = COO.fromdense(on_jax.array(matrices(2), "float64"))
        inputs = rng.normal(size=(2, 5, 3)), rng.normal(size=(7, 3))
        check_grads(lambda *x: attend(masks, *x), inputs, order=2, eps=1e-6)


def test_complex_products_have_jaxs_gradients(on_jax):
    dense, x = matrices() * (1 + 2j), np.complex64(np.arange(7) - 3j)
    A = CSR.fromdense(on_jax.array(dense, "complex64"))

    def ours(dense, x):
        return abs(CSR.fromdense(dense, nnz=A.nnz) @ x).sum()

    got = jax.jit(jax.grad(ours, (0, 1)))(A.todense(), x)
    with jax.default_matmul_precision("highest"):
        expected = jax.grad(lambda M, x: abs(M @ x).sum(), (0, 1))(A.todense(), x)
    assert_allclose(got[0], expected[0] * (dense != 0), rtol=1e-4, atol=1e-5)
    assert_allclose(got[1], expected[1], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("batch", [(), (3,)])
def test_bcoo_converts_both_ways(on_jax, batch):
    dense = matrices(*batch)
    padded = theirs.BCOO.fromdense(dense, nse=20, n_batch=len(batch))
    padding_first = theirs.BCOO(
        (padded.data[..., ::-1], padded.indices[..., ::-1, :]), shape=dense.shape
    )
    for convert in vj.from_bcoo, jax.jit(vj.from_bcoo):
        ours = convert(padding_first)
        assert_array_equal(ours.todense(), dense)
        assert_array_equal(vj.to_bcoo(ours).todense(), dense)


@pytest.mark.parametrize("batch", [(), (3,)])
def test_one_pattern_converts_to_bcsr_and_bcoo_and_back(on_jax, batch):
    dense = matrices(*batch, shared=True)
    ours = CSR.fromdense(on_jax.array(dense), nnz=20)
    for there, back in (vj.to_bcsr, vj.from_bcsr), (vj.to_bcoo, vj.from_bcoo):
        assert_array_equal(there(ours).todense(), dense)
        assert_array_equal(back(there(ours)).todense(), dense)


def test_other_layouts_are_refused():
    with pytest.raises(ValueError, match="n_dense=1"):
        vj.from_bcoo(theirs.empty((5, 7), sparse_format="bcoo", n_dense=1))
    with pytest.raises(ValueError, match="each item of this batch has its own"):
        vj.from_bcsr(theirs.BCSR((np.ones((2, 1)), [[0], [1]], [[0, 1]] * 2), shape=(2, 1, 2)))
    with pytest.raises(TypeError, match="needs a BCSR"):
        vj.from_bcsr(matrices())
