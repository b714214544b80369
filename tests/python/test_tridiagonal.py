"""Tridiagonal solves, judged by their backward error beside LAPACK's."""

import numpy as np
import pytest
from scipy.linalg import get_lapack_funcs
from targets import flat, host

import voxlace as vl
from voxlace.sparse import tridiagonal_solve

TYPES = ["float32", "float64"]
KINDS = ["dominant", "poisson", "random", "zero diagonal", "small diagonal", "scaled rows"]
AROUND_POWERS_OF_TWO = [2**power + step for power in range(7, 15) for step in (-1, 0, 1)]


def diagonals(rng, kind, m):
    """(3, m), of a matrix that is not singular."""
    bands = rng.uniform(0.5, 1, (3, m)) * rng.choice([-1, 1], (3, m))
    if kind in ("dominant", "scaled rows"):
        bands[1] *= 4.5
    if kind == "scaled rows":
        bands *= 10 ** rng.uniform(-2, 2, m)
    if kind == "poisson":
        bands[:] = [[-1], [2], [-1]]
    if kind == "random":
        bands = rng.standard_normal((3, m))
    if kind in ("zero diagonal", "small diagonal"):
        # Blocks [[0, a], [b, 0]], coupled too weakly for the solution to grow along the system.
        bands[1] *= 0 if kind == "zero diagonal" else 1e-6
        bands[0, 0::2] *= 0.3
        bands[2, 1::2] *= 0.3
        bands[1, -1] += 2 * (m % 2)
    return bands


def systems(rng, count, m, k, dtype, kinds=KINDS):
    """dl, d, du and b, with the kinds in turn and NaN in the ignored corners."""
    bands = np.stack([diagonals(rng, kinds[i % len(kinds)], m) for i in range(count)], axis=1)
    bands[0, :, 0] = bands[2, :, -1] = np.nan
    return *bands.astype(dtype), rng.standard_normal((count, m, k)).astype(dtype)


def lapack(dl, d, du, b):
    if d.shape[1] == 1:
        return b / d[..., None]
    gtsv = get_lapack_funcs("gtsv", (d,))
    solved = [gtsv(dl[i, 1:], d[i], du[i, :-1], b[i]) for i in range(len(b))]
    assert not any(info for *_, info in solved)
    return np.stack([x for *_, x, _ in solved])


def backward_error(dl, d, du, b, x):
    """|b - A x| / (|A| |x| + |b|) in the maximum norm, for each system and column."""
    dl, d, du = (band.astype(np.longdouble)[..., None] for band in (dl, d, du))
    dl[:, 0] = du[:, -1] = 0
    residual = b - dl * np.roll(x, 1, axis=1) - d * x - du * np.roll(x, -1, axis=1)
    size = (abs(dl) + abs(d) + abs(du)).max(1) * abs(x).max(1) + abs(b).max(1)
    return abs(residual).max(1) / size


def solve(on, *arrays, dtype=None, **options):
    dtype = dtype or getattr(arrays[-1], "dtype", np.dtype("float32")).name
    return host(tridiagonal_solve(*(on.array(array, dtype) for array in arrays), **options))


def assert_as_accurate_as_lapack(on, dl, d, du, b, transpose=False):
    x = solve(on, dl, d, du, b, transpose=transpose)
    assert (x.shape, x.dtype) == (b.shape, b.dtype)
    if transpose:
        dl, du = np.roll(du, 1, axis=1), np.roll(dl, -1, axis=1)
    bound = 4 * backward_error(dl, d, du, b, lapack(dl, d, du, b)) + 4 * np.finfo(b.dtype).eps
    error = backward_error(dl, d, du, b, x)
    assert (error <= bound).all(), (
        f"{b.shape}: systems {np.unique(np.nonzero(~(error <= bound))[0])}"
    )


@pytest.mark.parametrize("dtype", TYPES)
def test_every_small_size(on, dtype):
    rng = np.random.default_rng(0)
    for m in range(1, 71):
        assert_as_accurate_as_lapack(on, *systems(rng, 19, m, 1 + m % 3, dtype), m % 4 > 1)


@pytest.mark.parametrize("dtype", TYPES)
def test_sizes_around_powers_of_two(on, dtype):
    rng = np.random.default_rng(1)
    for m in [*AROUND_POWERS_OF_TWO, 1000, 20_000]:
        assert_as_accurate_as_lapack(on, *systems(rng, 6, m, 1, dtype), m % 4 == 1)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("dominant", "float32"), ("random", "float64"), ("zero diagonal", "float32")],
)
def test_one_long_system(on, kind, dtype):
    rng = np.random.default_rng(2)
    assert_as_accurate_as_lapack(on, *systems(rng, 1, 300_000, 1, dtype, [kind]))


@pytest.mark.parametrize("dtype", TYPES)
def test_batch_sizes_and_right_hand_sides(on, dtype):
    rng = np.random.default_rng(3)
    shapes = [(1, 1, 40), (1, 2, 17), (3, 33, 2), (6, 40, 300), (17, 9, 15), (300, 64, 1)]
    for shape in [*shapes, (33, 512, 1), (6, 5000, 3)]:
        for transpose in (False, True):
            assert_as_accurate_as_lapack(on, *systems(rng, *shape, dtype), transpose)


def test_f34_tiny_sizes_and_an_empty_batch(on):
    assert flat(solve(on, [9], [4], [9], [2])) == [0.5]
    assert flat(solve(on, [0, 1], [2, 3], [1, 0], [4, 7])) == pytest.approx([1, 2])
    x = solve(on, [-1] * 5, [2] * 5, [-1] * 5, [0, 0, 0, 0, 6])
    assert flat(x) == pytest.approx([1, 2, 3, 4, 5])
    for diagonal, b in [((0, 5), (0, 5)), ((0, 5), (0, 5, 2)), ((3, 5), (3, 5, 0))]:
        assert solve(on, *[np.ones(diagonal)] * 3, np.ones(b), check=True).shape == b


def test_f35_a_zero_pivot_is_passed_and_a_singular_system_is_alone(on):
    arrays = [[0, 1]] * 2, [[0, 0], [1, 1]], [[1, 0]] * 2, [[2, 3]] * 2
    np.testing.assert_array_equal(solve(on, *arrays), [[3, 2], [np.nan, np.nan]])
    with pytest.raises(ValueError, match="index 1 is singular"):
        solve(on, *arrays, check=True)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("m", "k"), [(1, 1), (2, 20), (7, 2), (64, 1), (513, 1), (9001, 2)])
def test_singular_systems_give_nan_and_spoil_no_other(on, dtype, m, k):
    dl, d, du, b = systems(np.random.default_rng(4), 20, m, k, dtype)
    expected = solve(on, dl, d, du, b, check=True)
    for system, row in [(2, 0), (6, m // 2), (19, m - 1)]:
        dl[system, row] = d[system, row] = du[system, row] = 0
    # Diffusion with closed ends: weakly dominant, and singular only in the last pivot.
    dl[8], d[8], du[8] = -49, 98, -49
    d[8, 0] -= 49
    d[8, -1] -= 49
    expected[[2, 6, 8, 19]] = np.nan
    np.testing.assert_array_equal(solve(on, dl, d, du, b), expected)
    with pytest.raises(ValueError, match=r"index \(0, 2\) is singular \(4 of 20"):
        solve(on, *(a.reshape(4, 5, *a.shape[1:]) for a in (dl, d, du, b)), check=True)


def test_nan_stays_in_its_system_and_column(on):
    dl, d, du, b = systems(np.random.default_rng(5), 20, 100, 2, "float32")
    expected = solve(on, dl, d, du, b)
    d[3, 50] = dl[4, 99] = b[6, 10, 1] = expected[3:5] = expected[6, :, 1] = np.nan
    np.testing.assert_array_equal(solve(on, dl, d, du, b), expected)


@pytest.mark.parametrize("dtype", TYPES)
def test_cpu_bits_depend_on_neither_neighbours_nor_threads(dtype):
    dl, d, du, b = systems(np.random.default_rng(6), 70, 600, 18, dtype)
    expected = tridiagonal_solve(dl, d, du, b)
    threads = vl.get_num_threads()
    try:
        for count, chosen in enumerate([np.s_[:], np.s_[3:8], np.s_[69:], np.s_[::-1]], start=1):
            vl.set_num_threads(count)
            for k in (1, 3):
                x = tridiagonal_solve(dl[chosen], d[chosen], du[chosen], b[chosen, :, :k])
                np.testing.assert_array_equal(x, expected[chosen, :, :k])
    finally:
        vl.set_num_threads(threads)


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([(7,), (7,), (7,), (20, 7, 2)], (20, 7, 2)),
        ([(1, 7), (1, 7), (1, 7), (20, 7)], (20, 7)),
        ([(7,), (20, 7), (20, 7), (7,)], (20, 7)),
        ([(3, 1, 7), (4, 7), (7,), (1, 4, 7, 2)], (3, 4, 7, 2)),
        ([(7,), (7,), (7,), (7, 7)], (7, 7)),
    ],
)
def test_batches_broadcast(on, shapes, expected, transpose):
    rng = np.random.default_rng(7)
    dl, d, du, b = (rng.uniform(-1, 1, shape) for shape in shapes)
    dense = sum(band[..., None] * np.eye(7, k=k) for k, band in [(-1, dl), (0, d + 3), (1, du)])
    inverse = np.linalg.inv(dense.swapaxes(-1, -2) if transpose else dense)
    answer = inverse @ b if b.ndim >= dense.ndim else (inverse @ b[..., None])[..., 0]
    x = solve(on, dl, d + 3, du, b, transpose=transpose)
    assert x.shape == expected
    np.testing.assert_allclose(x, answer, atol=1e-13)


def test_strided_inputs_are_read_and_left_as_they_were(on):
    arrays = systems(np.random.default_rng(8), 18, 21, 2, "float64")
    views = [on.array(a.swapaxes(0, 1).repeat(2, 0), "float64")[::2].swapaxes(0, 1) for a in arrays]
    x = tridiagonal_solve(*views, overwrite_b=False)
    np.testing.assert_array_equal(host(x), solve(on, *arrays))
    for view, array in zip(views, arrays, strict=True):
        np.testing.assert_array_equal(host(view), array)


@pytest.mark.parametrize("shape", [(1, 50, 1), (20, 50, 2), (2, 50, 40), (6, 9001, 1)])
def test_overwrite_b_solves_in_place(on, shape):
    arrays = systems(np.random.default_rng(9), *shape, "float32")
    *bands, b = map(on.array, arrays)
    x = tridiagonal_solve(*bands, b, overwrite_b=True)
    np.testing.assert_array_equal(host(x), solve(on, *arrays))
    np.testing.assert_array_equal(host(b), host(x))


def test_overwrite_b_spares_what_must_not_be_written():
    off, d, b = np.ones(3), np.full(3, 4.0), np.array([5.0, 6, 5])
    b.flags.writeable = False
    assert tridiagonal_solve(off, d, off, b, overwrite_b=True) == pytest.approx([1, 1, 1])
    assert tridiagonal_solve(off, d, off, d, overwrite_b=True) == pytest.approx(
        [6 / 7, 4 / 7, 6 / 7]
    )
    assert (flat(b), flat(d)) == ([5, 6, 5], [4, 4, 4])


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(4,), (5,), (4,), (5,)], r"one length .* shapes \(4,\), \(5,\), \(4,\) and \(5,\)"),
        ([(5,), (5,), (5,), (4,)], r"b must be \(..., 5\)"),
        ([(5,), (5,), (5,), (3, 5)], r"b must be \(..., 5, k\), as it has more axes"),
        ([(2, 5), (2, 5), (2, 5), (3, 5)], "must broadcast"),
        ([(), (), (), ()], "needs an axis"),
    ],
)
def test_bad_shapes_are_named(on, shapes, message):
    with pytest.raises(ValueError, match=message):
        solve(on, *map(np.ones, shapes))


def test_bad_types_are_named(on):
    ones = on.array([1, 1])
    with pytest.raises(TypeError, match="d must be float32 or float64, not int32"):
        tridiagonal_solve(*[on.ints([1, 1])] * 4)
    with pytest.raises(TypeError, match="b, like d, must be float32, not float64"):
        tridiagonal_solve(ones, ones, ones, on.array([1, 1], "float64"))
    with pytest.raises(TypeError, match=r"\[du\] needs an array"):
        tridiagonal_solve(ones, ones, "1, 1", ones)


def test_all_four_arguments_may_be_lists():
    # [[2, 1], [1, 2]] times (1, 2).
    assert flat(tridiagonal_solve([0.0, 1], [2.0, 2], [1.0, 0], [4.0, 5])) == [1, 2]
