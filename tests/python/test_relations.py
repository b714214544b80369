"""Kernel geometry and the five builders, against a search written from their definition."""

import itertools

import numpy as np
import pytest
import torch
from targets import along_x, edges, flat, host, random_cells, xs

import voxlace as vl
from voxlace import ops


def searched_edges(fine, coarse, offsets, stride, padding):
    """(fine row, coarse row, tap) wherever fine = coarse * stride + offset - padding."""
    rows = {tuple(cell): row for row, cell in enumerate(fine.tolist())}
    found = []
    for (row, cell), (tap, offset) in itertools.product(enumerate(coarse), enumerate(offsets)):
        reached = (cell[0], *(cell[1:] * stride + offset - padding))
        if reached in rows:
            found.append((rows[reached], row, tap))
    return found


def reversed_edges(listed):
    return sorted(((o, i, t) for i, o, t in listed), key=lambda edge: edge[1:])


def test_offsets_centre_odd_axes_and_start_even_ones_at_zero():
    assert vl.kernel_offsets((3, 2), dilation=(2, 1)) == tuple(
        itertools.product((-2, 0, 2), (0, 1))
    )
    assert len(vl.kernel_offsets(3)) == 27 and len(vl.kernel_offsets(3, dims=4)) == 81


def test_a_spec_is_spelled_out_frozen_and_hashable():
    spec = vl.KernelSpec(3, stride=2)
    assert {spec, vl.KernelSpec((3, 3, 3), [2, 2, 2], 0, 1)} == {spec}
    assert vl.KernelSpec(3, padding=(0, -1)).size == (3, 3)
    with pytest.raises(AttributeError):
        spec.size = 5


def test_the_worked_example(on):
    relation = ops.build_kernel_relation(
        on.coords([-1, 0, 1, 4]), kernel_size=along_x(3), stride=along_x(2)
    )
    assert xs(relation.out_coords) == [-1, 0, 2]
    assert edges(relation) == [(0, 0, 2), (0, 1, 0), (1, 1, 1), (2, 1, 2), (3, 2, 1)]
    assert (relation.n_in, relation.n_out, relation.n_kernels) == (4, 3, 3)
    assert all(isinstance(array, on.kind) for array in (relation.out_coords, *relation.edges))


def test_a_transpose_is_cached_both_ways(on):
    relation = ops.build_kernel_relation(on.coords([-1, 0, 1, 4]), stride=2)
    transpose, listed = relation.T, edges(relation)
    assert relation.T is transpose and transpose.T is relation
    assert edges(transpose) == reversed_edges(listed)
    del relation
    assert transpose.T.T is transpose and edges(transpose.T) == listed


@pytest.mark.parametrize("dims", [2, 3, 4])
@pytest.mark.parametrize("explicit", [False, True])
def test_each_builder_in_each_form_finds_the_defined_edges(on, dims, explicit):
    rng = np.random.default_rng(dims)
    cells, target = (random_cells(rng, 20, dims, extent=4, lowest=-2) for _ in range(2))
    stride, padding = rng.integers(1, 4, dims), rng.integers(-1, 2, dims)
    taps = {"kernel_size": (3, 1, 3, 1)[:dims]}
    if explicit:
        taps = {"offsets": random_cells(rng, 5, dims, extent=5, batches=1, lowest=-2)[:, 1:]}
    moved = {**taps, "stride": stride, "padding": padding}
    x = vl.SparseTensor(on.ints(cells), on.column([1] * 20), stride=6)
    manager, key, coords, onto = x.coord_manager, x.coord_key, x.coords, on.ints(target)

    def check(relations, step, shift, *, upwards=False):
        for relation in relations:
            out, offsets = host(relation.out_coords), np.array(relation.offsets)
            if upwards:
                expected = reversed_edges(searched_edges(out, cells, offsets, step, shift))
                assert len(expected) == 20 * len(offsets)
                assert {edge[1] for edge in expected} == set(range(len(out)))
            else:
                expected = searched_edges(cells, out, offsets, step, shift)
            assert edges(relation) == expected
        assert relations[1] is relations[2]

    for name, arguments, geometry in [
        ("kernel_relation", moved, (stride, padding)),
        ("kernel_relation", {**moved, "support": "reached"}, (stride, padding)),
        ("submanifold_kernel_relation", taps, (1, 0)),
        ("transposed_kernel_relation", moved, (stride, padding)),
        ("generative_relation", moved, (stride, padding)),
    ]:
        on_tensor = getattr(ops, name.replace("generative", "generative_kernel"))
        forms = [
            getattr(ops, f"build_{name}")(coords, **arguments),
            on_tensor(x, **arguments),
            getattr(manager, name)(key, **arguments),
        ]
        check(forms, *geometry, upwards=name.startswith(("transposed", "generative")))
    target_key = manager.insert_coords(onto, stride=6 * stride)
    forms = [
        ops.build_target_kernel_relation(coords, onto, **moved),
        ops.target_kernel_relation(x, onto, **moved),
        manager.target_kernel_relation(key, target_key, **moved),
    ]
    check(forms, stride, padding)
    assert host(forms[0].out_coords).tolist() == target.tolist()


def test_reached_sites_stay_within_bounds(on):
    options = {"kernel_size": along_x(3), "support": "reached"}
    coords = on.coords([0, 5])
    assert xs(ops.build_kernel_relation(coords, **options).out_coords) == [-1, 0, 1, 4, 5, 6]
    assert xs(ops.build_kernel_relation(coords, bounds=(0, 6), **options).out_coords) == [
        0,
        1,
        4,
        5,
    ]


def test_rows_past_active_rows_affect_nothing(on):
    x = on.line([0, 1, 1, 2], [1, 2, np.nan, np.inf], active_rows=on.ints([2]))
    y = ops.subm_conv3d(x, on.taps([1, 1, 1]), on.array([5]), kernel_size=along_x(3))
    assert (flat(y.feats), flat(y.active_rows), y.count) == ([8, 8, 0, 0], [2], 2)
    assert flat((x + on.line([1, 0], [10, 20])).feats)[:2] == [21, 12]


def test_a_capacity_pads_the_output(on):
    relation = ops.build_kernel_relation(on.coords([5, 0, 4]), kernel_size=2, stride=2, capacity=6)
    assert (relation.n_out, relation.out_count, flat(relation.out_active_rows)) == (6, 2, [2])
    assert xs(relation.out_coords)[:2] == [0, 2]
    out = ops.convolve(relation, on.column([1, 2, 4]), on.taps([1] * 8))
    assert flat(out) == [2, 5, 0, 0, 0, 0]


@pytest.mark.parametrize(("x", "cause"), [([0, 2, 4], "capacity"), ([0, 1, 0], "row 2")])
def test_with_a_capacity_faults_raise_when_read_at_the_latest(on, x, cause):
    for read in "edges", "out_count":
        with pytest.raises(ValueError, match=cause):
            getattr(
                ops.build_kernel_relation(on.coords(x), kernel_size=2, stride=2, capacity=2), read
            )


def test_without_waiting_a_duplicate_is_raised_by_check_at_the_latest(on):
    with pytest.raises(ValueError, match="row 1"):
        ops.build_submanifold_kernel_relation(on.coords([3, 3]), wait=False).check()


@pytest.mark.parametrize("seed", range(12))
def test_bounds_only_clip_the_reached_sites(on, seed):
    """Bounded boxes of taps are searched by runs, and unbounded ones tap by tap."""
    rng = np.random.default_rng(seed)
    dims = rng.integers(2, 5)
    coords = np.unique(rng.integers([0] + [-9] * dims, [2] + [9] * dims, (20, 1 + dims)), axis=0)
    stride = rng.integers(1, 4, dims)
    size = np.maximum(stride + rng.integers(-(seed % 3 == 0), 3, dims), 1)
    offsets = rng.permutation(vl.kernel_offsets(size.tolist()))[seed % 4 == 1 :]
    options = {"stride": stride.tolist(), "padding": rng.integers(-2, 3, dims).tolist()}
    options |= {"offsets": offsets.tolist(), "support": "reached"}
    every = np.array(ops.build_kernel_relation(on.ints(coords), **options).out_coords.tolist())
    for lower, upper in ((-3, 4), (-3, 2**31 - 1)):
        clipped = ops.build_kernel_relation(on.ints(coords), bounds=(lower, upper), **options)
        inside = ((every[:, 1:] >= lower) & (every[:, 1:] < upper)).all(1)
        assert clipped.out_coords.tolist() == every[inside].tolist()


def test_a_tensor_argument_that_was_edited_gives_a_new_relation(on_torch):
    x = on_torch.line([0, 1, 2])
    stride, capacity, upper = torch.tensor([2, 1, 1]), torch.tensor(2), torch.tensor([1, 1, 1])

    def rows():
        options = [
            {"stride": stride},
            {"stride": 2, "capacity": capacity},
            {"support": "reached", "bounds": (0, upper)},
        ]
        return [ops.kernel_relation(x, **each).n_out for each in options]

    assert rows() == [2, 2, 1]
    stride[0], upper[0] = 4, 3
    capacity += 3
    assert rows() == [1, 5, 3]
