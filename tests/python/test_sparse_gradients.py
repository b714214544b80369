"""Gradients through whole sparse matrices. test_primitives.py checks each rule by itself."""

import pytest
import torch
from sparse_cases import FORMS, Case, faults_matrix
from targets import Target, flat
from torch import func
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from voxlace import sparse
from voxlace.sparse import COO, CSR


@pytest.fixture
def on(device):
    torch.manual_seed(0)
    return Target("cuda" if device == "cuda" else "torch")


def check(function, *inputs):
    inputs = [x.nan_to_num().requires_grad_() for x in inputs]
    assert gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


def test_each_duplicate_gets_the_whole_gradient(on):
    A, v = faults_matrix(on), on.array([1, 10, 100]).requires_grad_()
    A.values.requires_grad_()
    for B in A, A.tocsr(), A.sum_duplicates(), A.pad_nnz(8).tocsr().T.T:
        of_values, of_v = torch.autograd.grad((B @ v).sum(), [A.values, v])
        assert flat(of_values) == [1, 100, 1, 1] and flat(of_v) == [9, 0, 2]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_products_and_conversions(on, form, dtype):
    case = Case(on, form, (4, 3, 7), dtype)
    A = case.matrix
    for shape in (3,), (1, 3, 2), (3, 3, 2):
        check(lambda values, x: A.with_values(values) @ x, A.values, case.normal(*shape))
    check(lambda values, x: x @ A.with_values(values), A.values, case.normal(2, 4))
    check(lambda X, Y: sparse.sddmm(A, X, Y).values, case.normal(3, 4, 2), case.normal(3, 2))
    check(lambda values: A.with_values(values).pad_nnz(4).T.sum_duplicates().todense(), A.values)
    for kind in CSR, COO:
        check(lambda dense, kind=kind: kind.fromdense(dense, 14).values, case.normal(2, 4, 3))


def test_real_and_complex_operands_mix(on):
    case = Case(on, "coo", (4, 3, 7), "complex128")
    A, x = case.matrix, case.normal(3, 2)
    check(lambda values, x: A.with_values(values) @ x, A.values.real, x)
    check(lambda values, x: A.with_values(values) @ x, A.values, x.real)


def test_half_operands_get_half_gradients(on):
    A, v = faults_matrix(on, "float16"), on.array([1, 10, 100], "float16").requires_grad_()
    A.values.requires_grad_()
    sparse.matmul(A, v, compute_dtype=torch.float32).sum().backward()
    assert flat(A.values.grad) == [1, 100, 1, 1] and flat(v.grad) == [9, 0, 2]


@pytest.mark.parametrize("form", FORMS)
def test_attention(on, form):
    case = Case(on, form, (4, 3, 7))

    def attend(Q, K, V):
        return sparse.softmax(sparse.sddmm(case.matrix, Q, K)) @ V

    check(attend, case.normal(4, 2), case.normal(3, 2), case.normal(3, 2))


@pytest.mark.parametrize("form", ["csr", "coo", "coo items"])
def test_a_pattern_first_used_inside_a_transformation_serves_after_it(on, form):
    case = Case(on, form, (4, 3, 7))
    A, xs = case.matrix, case.normal(5, 3)

    def loss(product):
        return func.grad(lambda xs: func.vmap(product)(xs).sin().sum())(xs)

    expected = loss(lambda x: on.array(case.dense, "float64") @ x)
    assert_close(loss(lambda x: A @ x), expected)
    assert_close(loss(lambda x: x @ A.T), expected)
    assert_close(A @ xs[0], A.todense() @ xs[0])


def test_a_pattern_first_used_in_inference_mode_serves_training(on):
    A, v = faults_matrix(on), on.array([1, 10, 100]).requires_grad_()
    with torch.inference_mode():
        A @ v
    (A @ v).sum().backward()
    assert flat(v.grad) == [9, 0, 2]


def test_a_numpy_matrix_passes_gradients_to_a_tensor(device):
    v = torch.tensor([1.0, 10, 100], requires_grad=True)
    A = faults_matrix(Target("numpy"))
    (A @ v).sum().backward()
    assert flat(v.grad) == [9, 0, 2]
    moved = A.with_values(torch.tensor(A.values)).to(device)
    assert moved.rows.device.type == device and flat([1, 10] @ moved.with_values([1] * 4)) == [
        21,
        0,
        1,
    ]
