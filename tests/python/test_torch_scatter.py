"""The torch_scatter drop-in against loops over each group."""

import math
import random
from itertools import product

import pytest
import torch
from torch.testing import assert_close

from voxlace.compat import torch_scatter as ts

REDUCTIONS = {
    "sum": torch.sum,
    "mean": torch.mean,
    "mul": torch.prod,
    "min": lambda x: x[x.argmin()],
    "max": lambda x: x[x.argmax()],
}


def members(index, dim, size):
    """Each place of a result, with the places along `dim` that it is made of."""
    for place in product(*map(range, (*index.shape[:dim], size, *index.shape[dim + 1 :]))):
        line = (*place[:dim], slice(None), *place[dim + 1 :])
        yield place, line, (index[line] == place[dim]).nonzero()[:, 0]


def by_loops(src, index, dim, size, combine, empty=0):
    out = src.new_full((*src.shape[:dim], size, *src.shape[dim + 1 :]), empty)
    for place, line, chosen in members(index, dim, size):
        if len(chosen):
            out[place] = combine(src[line][chosen])
    return out


def places_by_loops(src, index, dim, size, reduce):
    out = torch.full((*src.shape[:dim], size, *src.shape[dim + 1 :]), src.shape[dim])
    for place, line, chosen in members(index, dim, size):
        if len(chosen):
            out[place] = chosen[getattr(src[line][chosen], f"arg{reduce}")()]
    return out


def case(seed):
    """Values with ties, an index that broadcasts in some way, and that index in full."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    shape = [draw.randint(1, 3) for _ in range(draw.randint(1, 3))]
    dim, size = draw.randrange(len(shape)), draw.randint(2, 5)
    shape[dim] = draw.randint(3, 8)
    own = [n if axis == dim or draw.random() < 0.4 else 1 for axis, n in enumerate(shape)]
    index = torch.randint(size, own)
    given = index.flatten() if index.numel() == shape[dim] else index
    return torch.randint(-3, 3, shape).double() + 0.5, given, index.expand(shape), dim, size


def assert_agree(found, expected, src, device):
    """Two functions of `src`, in value and in gradient."""
    here, there = src.clone().requires_grad_(), src.clone().to(device).requires_grad_()
    wanted, result = expected(here), found(there)
    assert_close(result.cpu(), wanted)
    assert result.is_contiguous()
    grad = torch.randn_like(wanted)
    result.backward(grad.to(device))
    (wanted + 0 * here.sum()).backward(grad)
    assert_close(there.grad.cpu(), here.grad)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_scatter_matches_loops(device, reduce):
    def check(src, given, index, dim, size):
        assert_agree(
            lambda x: ts.scatter(x, given.to(device), dim - x.dim(), None, size, reduce),
            lambda x: by_loops(x, index, dim, size, REDUCTIONS[reduce], int(reduce == "mul")),
            src,
            device,
        )

    for seed in range(15):
        check(*case(seed))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int64])
@pytest.mark.parametrize("reduce", ["min", "max"])
def test_the_first_of_tied_elements_wins(device, reduce, dtype):
    for seed in range(10):
        src, given, index, dim, size = case(seed)
        src = src.to(dtype)
        run = getattr(ts, f"scatter_{reduce}")
        values, places = run(src.to(device), given.to(device), dim, dim_size=size)
        assert_close(values.cpu(), by_loops(src, index, dim, size, REDUCTIONS[reduce]))
        assert_close(places.cpu(), places_by_loops(src, index, dim, size, reduce))


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
def test_segments_and_their_gathers_match_loops(device, reduce):
    def check(src, indptr, index, sorted_index):
        dim, size, offsets = indptr.dim() - 1, indptr.shape[-1] - 1, indptr.to(device)
        full, whole = (x[..., None].expand_as(src) for x in (index, sorted_index))
        for found, groups in (
            (lambda x: ts.segment_csr(x, offsets, reduce=reduce), full),
            (lambda x: ts.segment_coo(x, sorted_index.to(device), None, size, reduce), whole),
        ):
            loops = lambda x, groups=groups: by_loops(x, groups, dim, size, REDUCTIONS[reduce])  # noqa: E731
            assert_agree(found, loops, src, device)
        if reduce in ("min", "max"):
            _, places = getattr(ts, f"segment_{reduce}_csr")(src.to(device), offsets)
            assert_close(places.cpu(), places_by_loops(src, full, dim, size, reduce))
        values = torch.randn_like(src).narrow(dim, 0, size)
        assert_agree(
            lambda x: ts.gather_coo(x, sorted_index.to(device)),
            lambda x: x.gather(dim, whole),
            values,
            device,
        )
        assert_agree(
            lambda x: ts.gather_csr(x, offsets, torch.full_like(src, 9, device=device)),
            lambda x: x.gather(dim, full.clamp(min=0)).masked_fill(full < 0, 9),
            values,
            device,
        )

    torch.manual_seed(0)
    for items, own in [((), ()), ((2,), (2,)), ((2,), (1,))] * 2:
        indptr = torch.randint(9, (*own, 5)).sort().values
        index = (torch.arange(8)[:, None] >= indptr[..., None, :]).sum(-1) - 1
        index = index.masked_fill(index == 4, -1)
        sorted_index = torch.randint(4, (*own, 8)).sort().values
        check(torch.randn(*items, 8, 2).double(), indptr, index, sorted_index)


def test_composites_match_pytorch_on_each_group(device):
    def within(x, index, dim, size, function):
        out = torch.zeros_like(x)
        for _, line, chosen in members(index, dim, size):
            out[line][chosen] = function(x[line][chosen], 0)
        return out

    def check(src, given, index, dim, size):
        given, src, groups = given.to(device), src * 300 + torch.rand_like(src), (index, dim, size)
        for found, expected in (
            (ts.scatter_softmax, lambda x: within(x, *groups, torch.softmax)),
            (ts.scatter_log_softmax, lambda x: within(x, *groups, torch.log_softmax)),
            (ts.scatter_logsumexp, lambda x: by_loops(x, *groups, lambda y: y.logsumexp(0))),
        ):
            assert_agree(lambda x, f=found: f(x, given, dim, dim_size=size), expected, src, device)
        for unbiased in (False, True):
            found = ts.scatter_std(src.to(device), given, dim, None, size, unbiased)
            wanted = by_loops(src, *groups, lambda y, u=unbiased: y.std(unbiased=u and len(y) > 1))
            assert_close(found.cpu(), wanted, rtol=1e-6, atol=0)

    for seed in range(8):
        check(*case(seed))


def test_out_takes_part_except_with_offsets(device):
    src, index = torch.tensor([1.0, 5, 2], device=device), torch.tensor([0, 0, 2], device=device)
    expected = {
        "sum": [9, 3, 5],
        "mean": [4.5, 3, 5],
        "mul": [15, 3, 6],
        "min": [1, 3, 2],
        "max": [5, 3, 3],
    }
    for reduce, values in expected.items():
        out = torch.full_like(src, 3)
        assert ts.scatter(src, index, out=out, reduce=reduce) is out and out.tolist() == values
    assert ts.segment_max_coo(src, index, torch.full_like(src, 3))[1].tolist() == [1, 3, 3]
    out, indptr = torch.full_like(src, 3), index.new_tensor([0, 2, 2, 3])
    assert ts.segment_sum_csr(src, indptr, out) is out and out.tolist() == [6, 0, 2]
    assert ts.scatter_logsumexp(src, index, out=out) is out
    assert out.tolist() == pytest.approx([math.log(sum(map(math.exp, (6, 1, 5)))), 0, 2.693147])


@pytest.mark.parametrize(
    ("reduce", "expected"), [("sum", [2, 2]), ("mean", [1, 1]), ("min", [2, 0]), ("max", [0, 2])]
)
def test_a_result_may_be_edited_in_place(device, reduce, expected):
    src = torch.tensor([1.0, 5], device=device, requires_grad=True)
    out = ts.scatter(src, torch.zeros(2, dtype=torch.int64, device=device), reduce=reduce)
    out.mul_(2).sum().backward()
    assert src.grad.tolist() == expected


def test_integers_stay_exact_and_means_round_as_in_the_original(device):
    src = torch.tensor([-1, -2, 2**60 + 1], device=device)
    index, indptr = src.new_tensor([0, 0, 2]), src.new_tensor([0, 2, 2, 3])
    assert ts.scatter_add(src, index).tolist() == [-3, 0, 2**60 + 1]
    assert ts.scatter_mul(src, index).tolist() == [2, 1, 2**60 + 1]
    assert ts.scatter_mean(src, index).tolist() == [-2, 0, 2**60 + 1]
    assert ts.segment_mean_csr(src, indptr).tolist() == [-1, 0, 2**60 + 1]
    assert ts.gather_csr(src, indptr).tolist() == [-1, -1, 2**60 + 1]


def test_nan_and_minus_infinity_never_win(device):
    src = torch.tensor([math.nan, -4, -math.inf, math.nan, math.inf], device=device)
    index = torch.tensor([0, 0, 1, 2, 3], device=device)
    values, places = ts.scatter_max(src, index)
    assert (values.tolist(), places.tolist()) == ([-4, 0, 0, math.inf], [1, 5, 5, 4])
    assert ts.scatter_logsumexp(src[:4], index[:4]).tolist() == [-4, 0, 0]


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("shape", [(0, 3), (4, 0)])
def test_no_elements_give_zeros(device, reduce, shape):
    src = torch.ones(shape, device=device, requires_grad=True)
    index = torch.zeros(len(src), dtype=torch.int64, device=device)
    out = ts.scatter(src, index, 0, dim_size=2, reduce=reduce)
    assert_close(out, src.new_zeros(2, shape[1]))
    assert torch.autograd.grad(out.sum(), src)[0].shape == shape
    assert len(ts.scatter(src, index, 0, reduce=reduce)) == min(len(src), 1)


def test_sums_have_the_same_bits_in_every_run(device):
    src, index = torch.randn(20000, 3, device=device), torch.randint(4, (20000,), device=device)
    first = ts.scatter_sum(src, index, 0)
    assert all(ts.scatter_sum(src, index, 0).equal(first) for _ in range(3))


def test_bad_arguments_are_named(device):
    src = torch.ones(3, 2, device=device)

    def ints(*values):
        return torch.tensor(values, device=device)

    for message, misuse in [
        (r"index.*\[0, 2\).*from 0 to 2", lambda: ts.scatter(src, ints(0, 1, 2), 0, dim_size=2)),
        ("index.*from -1", lambda: ts.scatter_max(src, ints(0, -1, 2), 0)),
        ("index.*to 3", lambda: ts.gather_coo(src, ints(0, 3))),
        ("index.*2³¹", lambda: ts.scatter(src, ints(0, 1, 2**32), 0)),
        ("index.*int64", lambda: ts.scatter(src, src, 0)),
        ("index.*broadcast", lambda: ts.scatter(src, ints(0, 1), 0)),
        ("index.*meta", lambda: ts.scatter(src, ints(0, 1, 2).to("meta"), 0)),
        ("indptr.*ascend", lambda: ts.segment_csr(src, ints(0, 2, 1))),
        ("indptr.*ascend", lambda: ts.segment_csr(src, ints(0, 4))),
        ("indptr.*ascend", lambda: ts.segment_csr(src, ints(-1, 3))),
        ("indptr.*4 offsets", lambda: ts.gather_csr(src, ints(0, 3))),
        ("dim.*is 2", lambda: ts.scatter(src, ints(0, 1), 2)),
        ("out.*shape", lambda: ts.scatter(src, ints(0, 0, 0), 0, src[:, :1])),
        ("reduce.*'mul'", lambda: ts.segment_csr(src, ints(0, 3), reduce="mul")),
        ("reduce.*'any'", lambda: ts.scatter(src, ints(0, 1), reduce="any")),
        ("src.*floating", lambda: ts.scatter_softmax(ints(1), ints(0))),
    ]:
        with pytest.raises((ValueError, IndexError), match=message):
            misuse()


def test_a_product_of_nothing_leaves_out_as_it_is(device):
    src, out = torch.zeros(0, device=device), torch.tensor([2.0, 3], device=device)
    assert ts.scatter(src, src.long(), 0, out, reduce="mul").tolist() == [2, 3]
