"""The drop-ins' batch norms, converted, in two processes that talk through gloo on the loopback."""

import os
import sys
from datetime import timedelta

import pytest
import torch
from torch import distributed, multiprocessing, nn

import voxlace.compat.minkowski as ME
import voxlace.compat.spconv.pytorch as sp
import voxlace.torch as vt
from voxlace.compat import torchsparse

CONVERTERS = ME.MinkowskiSyncBatchNorm, vt.SyncBatchNorm, nn.SyncBatchNorm


def means_after_a_step(converter, feats):
    cells = torch.tensor([[0, 0, 0, 0], [0, 1, 0, 0]], dtype=torch.int32)
    shared = ME.MinkowskiBatchNorm(1, momentum=1)
    cases = [
        (torchsparse.nn.BatchNorm(1, momentum=1), torchsparse.SparseTensor(feats, cells)),
        (sp.SparseBatchNorm(1, momentum=1), sp.SparseConvTensor(feats, cells, [2, 2, 2], 1)),
        (ME.MinkowskiSyncBatchNorm(1, momentum=1), ME.SparseTensor(feats, cells)),
    ]
    if converter is not nn.SyncBatchNorm:  # Its dense norms need a GPU.
        cases += [(shared, ME.SparseTensor(feats, cells))] * 2
        cases += [(nn.BatchNorm1d(1, momentum=1), feats)]
    norms = converter.convert_sync_batchnorm(nn.ModuleList(norm for norm, _ in cases))
    for norm, (_, x) in zip(norms, cases, strict=True):
        assert type(norm(x)) is type(x)
    return {value.item() for name, value in norms.state_dict().items() if "mean" in name}


def mean_when_a_process_has_no_rows(rank):
    feats = torch.tensor([[1.0], [3]])[: 2 * rank]
    cells = torch.tensor([[0, 0, 0, 0], [0, 1, 0, 0]], dtype=torch.int32)[: 2 * rank]
    net = sp.SparseSequential(nn.BatchNorm1d(1, momentum=1))
    vt.SyncBatchNorm.convert_sync_batchnorm(net)(sp.SparseConvTensor(feats, cells, [2, 2, 2], 1))
    return net[0].running_mean.item()


def in_a_group(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    store = distributed.FileStore(str(folder / "store"), 2)
    distributed.init_process_group(
        "gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=120)
    )
    for converter in CONVERTERS:
        assert means_after_a_step(converter, torch.tensor([[1.0], [3]]) + 10 * rank) == {7}
    assert mean_when_a_process_has_no_rows(rank) == 2
    distributed.destroy_process_group()


@pytest.mark.skipif(not distributed.is_available(), reason="needs torch.distributed")
def test_every_converter_gives_every_norm_the_mean_of_both_processes(tmp_path):
    multiprocessing.spawn(in_a_group, (tmp_path,), nprocs=2)
