"""Compares a result with its baseline's, whatever the types of the two."""

from typing import Any

import jax
import numpy as np
import scipy.sparse
import torch
from jax.experimental import sparse as jax_sparse
from torch import Tensor

import voxlace as vl
from bench.operators.baselines import Relation
from bench.operators.case import Untimed


def arrays_of(result: Any) -> list[Tensor]:
    """Without padding. The first is as long as the `capacity` that the result needs."""
    match result:
        case Untimed():
            return arrays_of(result())
        case Relation():
            return [result.coords, *result.edges()]
        case vl.KernelRelation():
            return [as_tensor(result.out_coords)[: result.out_count], *arrays_of(result.edges)]
        case vl.NeighborRelation():  # Rows at equal distances may come in any order.
            return [as_tensor(result.distances)[: result.count]]
        case vl.SparseTensor():
            return [as_tensor(array)[: result.count] for array in (result.coords, result.feats)]
        case vl.CoordinateSet():
            names = "coords", "occupancy", "parent_rows", "child_indices"
            held = (getattr(result, name) for name in names if hasattr(result, name))
            return [as_tensor(array)[: result.count] for array in held]
        case vl.sparse.SparseMatrix():
            return arrays_of(result.to_scipy())
        case jax_sparse.BCOO():
            return _entries(result.data, result.indices.T, result.shape)
        case Tensor() if result.layout != torch.strided:
            coo = result.to_sparse_coo().cpu()
            return _entries(coo._values(), coo._indices(), coo.shape)
        case scipy.sparse.sparray() | scipy.sparse.spmatrix():
            coo = result.tocoo()
            return _entries(coo.data, coo.coords, coo.shape)
        case dict():
            return arrays_of(list(result.values()))
        case tuple() | list():
            return [array for part in result for array in arrays_of(part)]
    if hasattr(result, "_to_voxlace"):
        return arrays_of(result._to_voxlace())
    return [as_tensor(result)]


def _entries(values: Any, indices: Any, shape: Any) -> list[Tensor]:
    csr = scipy.sparse.csr_array((np.asarray(values), np.asarray(indices)), tuple(shape))
    return arrays_of((csr.data, csr.indptr, csr.indices))


def as_tensor(array: Any) -> Tensor:
    if isinstance(array, jax.Array):
        return torch.from_dlpack(array)  # type: ignore[attr-defined]
    return array if isinstance(array, Tensor) else torch.from_numpy(np.array(array))


def check(result: Any, answers: list[Tensor], tolerance: float) -> None:
    """An operator that keeps its cells has a baseline that gives the features alone."""
    arrays = arrays_of(result)
    if len(answers) == 1 and (
        isinstance(result, vl.SparseTensor) or hasattr(result, "_to_voxlace")
    ):
        arrays = arrays[-1:]
    ours, theirs = ([tuple(array.shape) for array in each] for each in (arrays, answers))
    if ours != theirs:
        raise ArithmeticError(f"wrong result: shapes {ours}, not {theirs}")
    for array, answer in zip(arrays, answers, strict=True):
        array = array.to(answer.device)
        if not (answer.is_floating_point() or answer.is_complex()):
            if not torch.equal(array.long(), answer.long()):
                raise ArithmeticError("wrong result: other integers")
        elif not (error := (array - answer).abs().max() / answer.abs().max()) <= tolerance:
            raise ArithmeticError(f"wrong result: error {error:.2g} > {tolerance:.2g}")
