"""cuSPARSE, called directly. Each algorithm and layout is a variant, prepared beforehand."""

import ctypes
import functools
from ctypes import byref, c_float, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bench.cells import Cell
from bench.libraries.base import AlgebraOnly, Library
from bench.matrices import Matrix
from bench.systems import Solver, Systems, in_place, shape_of
from bench.timing import Run

# The values of cusparse.h's enumerations.
FLOAT32, INT32, ZERO_BASED, AS_IT_IS = 0, 2, 0, 0
ORDERS = {"columns": 1, "rows": 2}
SPMV_ALGORITHMS = {"csr1": 2, "csr2": 3, "coo1": 1, "coo2": 4}
SPMM_ALGORITHMS = {"csr1": 4, "csr2": 6, "csr3": 12, "coo1": 1, "coo4": 5}


@functools.cache
def library() -> ctypes.CDLL:
    """The copy that PyTorch has loaded, else the system's. OSError if there is none."""
    mapped = Path("/proc/self/maps").read_text().split()
    loaded = ctypes.CDLL(next((p for p in mapped if "/libcusparse.so" in p), "libcusparse.so.12"))
    loaded.cusparseGetErrorString.restype = ctypes.c_char_p
    return loaded


def invoke(name: str, *arguments: Any) -> None:
    """Calls cusparse<name>, with tensors as pointers."""
    given = [c_void_p(x.data_ptr()) if isinstance(x, Tensor) else x for x in arguments]
    if status := getattr(library(), f"cusparse{name}")(*given):
        raise RuntimeError(f"cusparse{name}: {library().cusparseGetErrorString(status).decode()}")


def create(kind: str, *arguments: Any) -> c_void_p:
    made = c_void_p()
    invoke(f"Create{kind}", byref(made), *arguments)
    return made


@functools.cache
def handle() -> c_void_p:
    return create("")


def call(name: str, *arguments: Any) -> None:
    """The same for a function that takes a handle, on PyTorch's current stream."""
    invoke("SetStream", handle(), c_void_p(torch.cuda.current_stream().cuda_stream))
    invoke(name, handle(), *arguments)


def version() -> str:
    number = ctypes.c_int()
    call("GetVersion", byref(number))
    return f"{number.value // 1000}.{number.value // 100 % 10}.{number.value % 100}"


@dataclass
class Product(AlgebraOnly):
    name = "cusparse"

    algorithm: str
    # Of the dense operands of a matrix product.
    order: str = ""

    def __post_init__(self) -> None:
        self.version, self.variant = version(), f"{self.algorithm}-{self.order}".strip("-")
        self.suites = ("spmm" if self.order else "spmv",)

    def sparse_product(self, matrix: Matrix, x: Tensor) -> Run:
        if self.order == "columns":
            x = x.T.contiguous().T
        out = torch.zeros_like(x)
        name, algorithms = ("SpMM", SPMM_ALGORITHMS) if self.order else ("SpMV", SPMV_ALGORITHMS)
        arguments = (
            *[AS_IT_IS] * x.ndim,
            byref(c_float(1)),
            self.describe_sparse(matrix),
            self.describe_dense(x),
            byref(c_float(0)),
            self.describe_dense(out),
            FLOAT32,
            algorithms[self.algorithm],
        )
        size = c_size_t()
        call(f"{name}_bufferSize", *arguments, byref(size))
        workspace = torch.empty(size.value + 1, dtype=torch.uint8, device=x.device)
        if self.algorithm.startswith("csr"):
            call(f"{name}_preprocess", *arguments, workspace)

        def run(operand: Tensor = x) -> Tensor:  # The default keeps that copy alive.
            call(name, *arguments, workspace)
            return out

        return run

    def describe_sparse(self, matrix: Matrix) -> c_void_p:
        sizes = map(c_int64, (matrix.size, matrix.size, len(matrix.values)))
        rest = matrix.cols, matrix.values, INT32
        if self.algorithm.startswith("csr"):
            return create("Csr", *sizes, matrix.indptr, *rest, INT32, ZERO_BASED, FLOAT32)
        return create("Coo", *sizes, matrix.rows, *rest, ZERO_BASED, FLOAT32)

    def describe_dense(self, array: Tensor) -> c_void_p:
        if not self.order:
            return create("DnVec", c_int64(len(array)), array, FLOAT32)
        sizes = map(c_int64, (*array.shape, max(array.stride())))
        return create("DnMat", *sizes, array, FLOAT32, ORDERS[self.order])


@dataclass
class Tridiagonal(AlgebraOnly):
    """gtsv2 and gtsv2_nopivot take one system, so they get a batch joined into one.

    The batched routines take one right-hand side, so they get a system for each.
    """

    name = "cusparse"
    suites = ("tridiagonal",)

    routine: str
    # Of gtsvInterleavedBatch: Thomas's, LU with pivoting, and QR.
    algorithm: int | None = None

    def __post_init__(self) -> None:
        self.version = version()
        self.variant = self.routine + ("" if self.algorithm is None else f"-{self.algorithm}")

    def enters(self, cell: Cell) -> bool:
        if cell.suite not in self.suites:
            return False
        count, _, columns = shape_of(cell)
        pivots = self.routine == "gtsv2" or bool(self.algorithm)
        # An interleaved batch has a thread for each system.
        fits = self.algorithm is None or count * columns >= 32
        return fits and (pivots or cell.operator == "dominant")

    def tridiagonal_solver(self, systems: Systems) -> Solver:
        count, size, columns = systems.b.shape
        arguments: tuple[int | Tensor, ...]
        if "Batch" in self.routine:
            apart = [band.repeat_interleave(columns, dim=0) for band in systems[:3]]
            apart.append(systems.b.mT.reshape(-1, size))
            if self.algorithm is None:
                arrays = [array.contiguous().clone() for array in apart]
                arguments, x = (size, *arrays, count * columns, size), arrays[3]
            else:
                arrays = [array.T.contiguous().clone() for array in apart]
                arguments, x = (self.algorithm, size, *arrays, count * columns), arrays[3].T
            x = x.view(count, columns, size).mT
        else:
            *bands, b = systems.joined()
            arrays = [array.contiguous().clone() for array in (*bands, b.mT)]
            arguments, x = (count * size, columns, *arrays, count * size), arrays[3].mT
        needed = c_size_t()
        call(f"S{self.routine}_bufferSizeExt", *arguments, byref(needed))
        workspace = torch.empty(needed.value + 1, dtype=torch.uint8, device=x.device)
        return in_place(lambda: call(f"S{self.routine}", *arguments, workspace), arrays, x)


def variants() -> list[Library]:
    by_rows = [Product(name, "rows") for name in ("csr1", "csr2", "csr3", "coo4")]
    by_columns = [Product(name, "columns") for name in ("csr1", "csr3", "coo1")]
    solvers = [Tridiagonal(name) for name in ("gtsv2", "gtsv2_nopivot", "gtsv2StridedBatch")]
    solvers += [Tridiagonal("gtsvInterleavedBatch", algorithm) for algorithm in range(3)]
    return [*map(Product, SPMV_ALGORITHMS), *by_rows, *by_columns, *solvers]
