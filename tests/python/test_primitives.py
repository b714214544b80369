"""Every entry of the table of primitives, under each of PyTorch's eager transformations."""

import pytest
import torch
from primitive_cases import CASES, INDEX_CASES, Call
from targets import Target
from torch import func
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from voxlace._primitives import TABLE
from voxlace._types import dtype_name


@pytest.fixture(params=CASES, ids=lambda case: case[0])
def call(request, device):
    torch.manual_seed(0)
    return Call(Target("cuda" if device == "cuda" else "torch"), *request.param)


def test_every_primitive_has_a_case():
    assert {case[0] for case in CASES + INDEX_CASES} == set(TABLE)


@pytest.mark.parametrize("call", CASES + INDEX_CASES, ids=lambda case: case[0], indirect=True)
def test_the_result_rule_tells_what_is_computed(call):
    arguments = call.arguments(*call.inputs)
    specs, results = call.primitive.result(*arguments), call.primitive(*arguments)
    if call.primitive.results == 1:
        specs, results = [specs], [results]
    for spec, result in zip(specs, results, strict=True):
        assert (spec.shape, dtype_name(spec.dtype)) == (result.shape, dtype_name(result.dtype))


def test_derivatives_agree_with_finite_differences(call):
    inputs = [x.requires_grad_() for x in call.inputs]
    assert gradcheck(call, inputs)
    assert gradcheck(call, inputs, check_forward_ad=True, check_backward_ad=False, fast_mode=True)
    assert gradgradcheck(call, inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("size", [0, 3])
def test_vmap_is_a_loop(call, size):
    count = len(call.inputs)
    for chosen in [*([i] for i in range(count)), range(count)]:
        axes = tuple(-1 if i in chosen else None for i in range(count))
        inputs = [
            x if axis is None else torch.randn(*x.shape, 3, dtype=x.dtype, device=x.device)
            for x, axis in zip(call.inputs, axes, strict=True)
        ]

        def at(index, inputs=inputs, axes=axes):
            return [x[..., index] if axis else x for x, axis in zip(inputs, axes, strict=True)]

        expected = torch.stack([call(*at(item)) for item in range(3)])
        assert_close(func.vmap(call, axes)(*at(slice(size))), expected[:size])


def test_second_derivatives_agree_in_every_order_of_modes(call):
    directions = [[torch.randn_like(x) for x in call.inputs] for _ in range(2)]

    def along_two_lines(steps):
        moved = zip(call.inputs, *directions, strict=True)
        return call(*(x + steps[0] * u + steps[1] * v for x, u, v in moved)).sin().real.sum()

    origin = call.inputs[0].real.new_zeros(2)
    expected = torch.autograd.functional.hessian(along_two_lines, origin)
    assert expected.abs().sum() > 0
    for outer in func.jacfwd, func.jacrev:
        for inner in func.jacfwd, func.jacrev:
            assert_close(outer(inner(along_two_lines))(origin), expected)
