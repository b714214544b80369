"""cg and lsqr, against dense solves."""

import warnings

import numpy as np
import pytest
import scipy.io
import scipy.sparse.linalg
import torch
from targets import flat, host

import voxlace as vl
from voxlace import linear
from voxlace.linear import ConvergenceWarning, cg, lsqr

pytestmark = pytest.mark.filterwarnings("error::voxlace.linear.ConvergenceWarning")

TOLERANCES = {"float32": 1e-5, "float64": 1e-12, "complex64": 1e-5, "complex128": 1e-12}


def random(dtype, *shape):
    real, imaginary = np.random.default_rng(len(shape)).normal(size=(2, *shape))
    return real + 1j * imaginary if "complex" in dtype else real


def definite(dtype, n):
    factor = random(dtype, 2 * n, n)
    return factor.conj().T @ factor


def sparse(on, matrix, dtype="float64"):
    return vl.sparse.CSR.fromdense(on.array(matrix, dtype))


@pytest.mark.parametrize(("dtype", "rtol"), TOLERANCES.items())
def test_cg_solves_and_reports_the_true_residual(on, dtype, rtol):
    a, b = definite(dtype, 30), random(dtype, 30)
    x, iterations, residual, converged = cg(sparse(on, a, dtype), on.array(b, dtype), rtol=rtol)
    assert converged and 10 < iterations < 60 and isinstance(x, on.kind)
    np.testing.assert_allclose(host(x), np.linalg.solve(a, b), atol=10 * rtol)
    assert residual == pytest.approx(np.linalg.norm(b - a @ host(x)), rel=0.3)
    assert residual <= rtol * np.linalg.norm(b)


@pytest.mark.parametrize(("dtype", "rtol"), TOLERANCES.items())
@pytest.mark.parametrize(("shape", "damp"), [((40, 15), 0), ((15, 40), 0), ((20, 20), 2)])
def test_lsqr_finds_the_least_squares_solution_of_least_norm(on, dtype, rtol, shape, damp):
    a, b, x0 = random(dtype, *shape), random(dtype, shape[0]), np.ones(shape[1])
    found = lsqr(
        sparse(on, a, dtype), on.array(b, dtype), x0=on.array(x0, dtype), damp=damp, rtol=rtol
    )
    damped = np.vstack([a, damp * np.eye(shape[1])])
    expected = x0 + np.linalg.pinv(damped)[:, : shape[0]] @ (b - a @ x0)
    np.testing.assert_allclose(host(found.x), expected, atol=100 * rtol)
    assert found.residual == pytest.approx(np.linalg.norm(b - a @ expected), abs=100 * rtol)
    assert found.converged


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("solve", "name"), [(cg, "1138_bus"), (lsqr, "ani1_nonsymm")])
def test_real_matrices_take_as_many_iterations_as_with_scipy(on, shared_data, solve, name):
    matrix = scipy.io.mmread(shared_data / f"files/matrices/ginkgo-{name}.mtx").tocsr()
    b, steps = matrix @ np.ones(matrix.shape[1]), []
    if solve is cg:
        scipy.sparse.linalg.cg(matrix, b, rtol=1e-8, callback=steps.append)
    expected = len(steps) or scipy.sparse.linalg.lsqr(matrix, b, atol=0, btol=1e-8)[2]
    found = solve(sparse(on, matrix.toarray()), on.array(b, "float64"), rtol=1e-8)
    assert np.linalg.norm(b - matrix @ host(found.x)) <= 1e-8 * np.linalg.norm(b)
    assert found.iterations == pytest.approx(expected, rel=0.1)


def test_an_exact_preconditioner_or_start_saves_the_iterations(on):
    off, main = on.array(-np.ones(50), "float64"), on.array(np.full(50, 2), "float64")
    matrix, b = sparse(on, 2 * np.eye(50) - np.eye(50, k=1) - np.eye(50, k=-1)), main * 1
    plain = cg(matrix, b)
    assert plain.iterations == 25
    assert cg(matrix, b, preconditioner=linear.tridiagonal_inverse(off, main, off)).iterations == 1
    assert cg(matrix, b, x0=plain.x).iterations == lsqr(matrix, b, x0=plain.x).iterations == 0
    start = b * 1
    cg(matrix, b, x0=start)
    assert flat(start) == flat(b) == [2] * 50


def test_trees_columns_and_mixed_types(on):
    a, b = definite("float64", 6), random("float64", 6, 3)
    scale = linear.custom_transpose(lambda r, x: r * x)
    scale.def_transpose(scale)
    number = on.array(3j, "complex128")
    map = linear.block_diagonal(
        {"a": linear.as_map(sparse(on, a)), "b": scale.bind(number, 2, number)}
    )
    for solve in (cg, lsqr):
        x = solve(map, {"b": number, "a": on.array(b.T, "float64").T}, rtol=1e-12).x
        np.testing.assert_allclose(host(x["a"]), np.linalg.solve(a, b), atol=1e-9)
        assert flat(x["b"]) == pytest.approx([1.5j])


def test_nothing_to_solve(on):
    for solve in (cg, lsqr):
        found = solve(on.array(np.eye(3)), on.array([0, 0, 0]))
        assert (flat(found.x), *found[1:]) == ([0, 0, 0], 0, 0, True)
        assert solve(on.array(np.eye(0)), on.array([])).x.shape == (0,)
    assert flat(cg(on.array(np.eye(2)), on.array([0, 0]), x0=on.array([1, 2])).x) == [0, 0]
    assert flat(lsqr(on.array(np.zeros((2, 3))), on.array([1, 1])).x) == [0, 0, 0]


@pytest.mark.parametrize("solve", [cg, lsqr])
def test_solvers_say_why_they_did_not_converge(on, solve):
    a, b = on.array(definite("float32", 20)), on.array(random("float32", 20))
    for arguments, options, reason in [
        ((a, b), {"max_iterations": 3}, "reached max_iterations.* after 3 iterations"),
        ((a, b), {"rtol": 1e-12, "max_iterations": 5000}, "below the rounding error"),
        ((a, b * np.nan), {}, "NaN"),
        ((a * np.nan, b), {}, "NaN"),
    ]:
        with pytest.warns(ConvergenceWarning, match=reason):
            assert not solve(*arguments, **options).converged


def test_a_map_that_does_not_suit_is_not_called_converged(on):
    with pytest.warns(ConvergenceWarning, match="not definite"):
        cg(on.array([[0, 1], [1, 0]]), on.array([1, 0]))
    with pytest.warns(ConvergenceWarning):
        cg(on.array([[1, 0], [0, 0]]), on.array([1, 1]))


def outcome(solve, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return solve(*arguments, **options)


YEARS = np.arange(2000.0, 2025)
CHAIN = 2.001 * np.eye(300) - np.eye(300, k=1) - 1.001 * np.eye(300, k=-1)
ILL_CONDITIONED = {
    "years": (np.vander(YEARS, 2), 5 + (YEARS - 2000) / 8),
    "noisy years": (np.vander(YEARS, 2), YEARS / 8 - 245 + np.cos(YEARS)),
    "days": (np.vander(YEARS + 7e5, 2), 5 + (YEARS - 2000) / 8),
    "noisy days": (np.vander(YEARS + 6e4, 2), YEARS / 8 - 245 + np.cos(YEARS)),
    "few years": (np.vander(YEARS[:4], 2), YEARS[:4] - 2000),
    "parabola": (np.vander(YEARS, 3), (YEARS - 2010) ** 2),
    "units": (np.array([[1, 0], [0, 1e-20], [0, 0]]), np.ones(3)),
    "chain": (CHAIN, np.ones(300)),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ILL_CONDITIONED)
def test_lsqr_converges_only_at_the_solution(on, name, dtype):
    a, b = ILL_CONDITIONED[name]
    found = outcome(lsqr, on.array(a, dtype), on.array(b, dtype))
    basis = np.linalg.qr(a)[0]
    left = np.linalg.norm(basis.T @ (b - a @ host(found.x)))
    assert not found.converged or left <= 2e-5 * np.linalg.norm(b)
    assert found.converged or dtype == "float32" or name in ("units", "parabola")


@pytest.mark.parametrize("damp", [0, 1e-12])
@pytest.mark.parametrize("start", [1.7e9, 1.7e12])
def test_lsqr_takes_no_flat_line_for_a_trend_in_timestamps(on, start, damp):
    seconds = np.arange(25.0)
    a, b = np.vander(start + seconds, 2), 5 + seconds / 8
    found = outcome(lsqr, on.array(a, "float64"), on.array(b, "float64"), damp=damp)
    assert not found.converged or host(found.x)[0] == pytest.approx(1 / 8, rel=0.02)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_lsqr_leaves_the_null_space_alone(on, dtype):
    rng = np.random.default_rng(0)
    for rank in 1, 3, 10, 30:
        a, b = rng.normal(size=(80, rank)) @ rng.normal(size=(rank, 50)), rng.normal(size=80)
        found = lsqr(on.array(a, dtype), on.array(b, dtype))
        np.testing.assert_allclose(host(found.x), np.linalg.pinv(a, 1e-10) @ b, atol=1e-5)


@pytest.mark.parametrize("solve", [cg, lsqr])
@pytest.mark.parametrize(("dtype", "far"), [("float32", 1e30), ("complex128", 1e200)])
def test_each_column_item_and_leaf_is_solved_at_its_own_scale(on, solve, dtype, far):
    a, scales = definite(dtype, 12), np.array([1, 1e-6, 0, far, 1 / far])
    unit = random(dtype, 12, 5) * (scales > 0)
    expected, b = np.linalg.solve(a, unit), on.array(unit * scales, dtype)
    matrix = on.array(a, dtype)
    opaque = linear.custom_transpose(lambda matrix, x: matrix @ x)
    opaque.def_transpose(lambda matrix, t: matrix.T @ t)
    batch = on.array(np.stack([a] * 5), dtype)
    leaves = linear.block_diagonal([linear.as_map(matrix)] * 5)
    for x in (
        host(solve(sparse(on, a, dtype), b).x),
        host(solve(opaque.bind(b, matrix, b), b).x),
        host(solve(batch, b.T[..., None]).x)[..., 0].T,
        np.stack([host(leaf) for leaf in solve(leaves, list(b.T)).x], 1),
    ):
        np.testing.assert_allclose(x / np.where(scales, scales, 1), expected, atol=1e-4)


def test_columns_that_a_map_mixes_are_one_system(on):
    """The last column of a plate is joined to the first, and gets next to no heat of its own."""
    across = np.eye(9) * 2
    across[0, 8] = across[8, 0] = -1
    down, b = definite("float64", 4), random("float64", 4, 9) * 10.0 ** -np.arange(0, 90, 10)
    matrices = on.array(down, "float64"), on.array(across, "float64")
    plate = linear.custom_transpose(lambda sides, x: sides[0] @ x @ sides[1])
    plate.def_transpose(plate)
    heat = on.array(b, "float64")
    for solve in cg, lsqr:
        x = solve(plate.bind(heat, matrices, heat), heat, rtol=1e-10).x
        np.testing.assert_allclose(down @ host(x) @ across, b, atol=1e-9)


@pytest.mark.parametrize("solve", [cg, lsqr])
@pytest.mark.parametrize(
    ("own", "given", "promoted"),
    [
        ("float64", "float32", "float64"),
        ("float64", "int32", "float64"),
        ("float64", "complex64", "complex128"),
        ("float32", "float64", "float64"),
        ("complex64", "float64", "complex128"),
    ],
)
def test_types_are_promoted_as_in_a_product(on, solve, own, given, promoted):
    a, b = np.array([[2, -1], [-1, 2]]), np.array([3, 0]) * (1 + 1j if "complex" in given else 1)
    matrix = sparse(on, a, own)
    maps = [
        matrix,
        on.array(a, own),
        linear.as_map(matrix) @ linear.identity(on.array(b.real, own)),
    ]
    options = {"x0": on.array(b, given)}
    if solve is cg:
        off, main = on.array([-1, -1]), on.array([2, 2])
        options["preconditioner"] = linear.tridiagonal_inverse(off, main, off)
    for map in maps:
        x = host(solve(map, on.array(b, given), **options).x)
        assert x.dtype == promoted
        np.testing.assert_allclose(x, np.linalg.solve(a, b), rtol=1e-9)


def test_a_long_solve_repeats_bit_for_bit(on):
    weights = on.array(np.random.default_rng(0).uniform(1, 2, 300_001))
    map = linear.custom_transpose(lambda w, x: w * x).bind(weights, weights, weights)
    threads, found = vl.get_num_threads(), []
    for count in (1, 3, threads):
        vl.set_num_threads(count)
        found.append(cg(map, weights * weights))
    assert len({(host(each.x).tobytes(), each.residual) for each in found}) == 1
    np.testing.assert_allclose(host(found[0].x), host(weights), rtol=1e-4)


def test_a_map_may_return_or_overwrite_its_argument(on):
    b = on.array([2, 4])
    assert (
        flat(cg(linear.identity(b), b).x)
        == flat(lsqr(linear.identity(b), b).x)
        == pytest.approx([2, 4])
    )
    halve = linear.custom_transpose(
        lambda _, x: vl.sparse.tridiagonal_solve(0 * b, 0 * b + 2, 0 * b, x, overwrite_b=True)
    )
    assert flat(cg(halve.bind(b, None, b), b).x) == [4, 8]


def test_a_maps_exception_reaches_the_caller(on):
    b = on.array([1, 2])
    with pytest.raises(KeyError, match="missing"):
        cg(linear.custom_transpose(lambda res, x: res["missing"]).bind(b, {}, b), b)
    with pytest.raises(ValueError, match="has no rule"):
        lsqr(linear.custom_transpose(lambda _, x: x).bind(b, None, b), b)


def test_gradients_are_refused_not_lost(on_torch):
    a, b = on_torch.array(np.eye(2)), on_torch.array([1, 2])
    for arguments in [(a.clone().requires_grad_(), b), (a, b.clone().requires_grad_())]:
        with pytest.raises(RuntimeError, match=r"\[cg\] has no derivative"):
            cg(*arguments)
        with torch.no_grad():
            assert flat(cg(*arguments).x) == [1, 2]


def test_bad_arguments_are_named(on):
    square, wide, b = on.array(np.eye(2)), on.array(np.ones((2, 3))), on.array([1, 2])
    for error, mistake, message in [
        (TypeError, lambda: cg(wide, b), "the map must take and return b's types"),
        (TypeError, lambda: cg(square, b, preconditioner=wide), "the preconditioner must"),
        (TypeError, lambda: lsqr(wide.T, b), r"b must be float32\(3,\), not float32\(2,\)"),
        (TypeError, lambda: lsqr(wide, b, x0=b), r"x0 must be float32\(3,\)"),
        (TypeError, lambda: cg(on.ints(np.eye(2)), on.ints([1, 2])), "needs floats"),
        (ValueError, lambda: cg(square, b, rtol=np.nan), "rtol and atol must be at least 0"),
        (ValueError, lambda: cg(square, b, max_iterations=-1), "max_iterations"),
        (ValueError, lambda: lsqr(square, b, damp=-1), "damp"),
    ]:
        with pytest.raises(error, match=message):
            mistake()
