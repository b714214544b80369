"""Checking a function's gradient against finite differences."""

from typing import Any

from torch import autograd

from voxlace.compat._missing import not_provided


def gradcheck(
    func: Any,
    inputs: Any,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    check_sparse_nnz: bool = False,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
) -> bool:
    """PyTorch's, of `func.apply`."""
    return autograd.gradcheck(
        func.apply,
        inputs,
        eps=eps,
        atol=atol,
        rtol=rtol,
        raise_exception=raise_exception,
        masked=check_sparse_nnz,
        nondet_tol=nondet_tol,
        check_undefined_grad=check_undefined_grad,
        check_grad_dtypes=check_grad_dtypes,
    )


__getattr__ = not_provided(__name__)
