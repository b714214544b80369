"""The MinkUNet example, alone and in two processes that talk through gloo on the loopback."""

import os
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
from torch import distributed, multiprocessing, nn
from torch.testing import assert_close

import voxlace as vl
import voxlace.torch as vt
from voxlace.compat import torchsparse

sys.path.append(str(Path(__file__).parents[2] / "examples"))
import train_minkunet as example

SMALL = "--widths 4 6 --voxel-size 1.5 --sensor beams16 --workers 0 --cpu --batch-size 3".split()  # noqa: SIM905
CPU = torch.device("cpu")


def one_step(rank, processes):
    """The loss, gradients and running statistics. Of three scans, one process gets two."""
    options = example.parse(SMALL, processes)
    network = example.make_network(options.widths, CPU).double()
    batch = example.Scans(options, rank, processes)[0]
    batch = batch._replace(voxels=batch.voxels.replace(batch.voxels.feats.double()))
    parallel = example.DistributedDataParallel(network) if processes > 1 else network
    scores = example.find_gradients(parallel, batch, CPU)
    return scores, [parameter.grad for parameter in network.parameters()], network.state_dict()


def norm_of(values):
    """The output, and first and second derivatives for the input."""
    feats = torch.tensor(values, dtype=torch.float64).view(-1, 1).requires_grad_()
    coords = torch.arange(len(values))[:, None] * torch.tensor([0, 1, 0])
    out = vt.SyncBatchNorm(1, dtype=torch.float64)(vl.SparseTensor(coords, feats)).feats
    (first,) = torch.autograd.grad(out.sin().sum(), feats, create_graph=True)
    return torch.cat([out, first, *torch.autograd.grad(first.square().sum(), feats)], 1).detach()


def far_from_zero(values, dtype):
    """The same norm of values that differ in float32's last bits alone."""
    feats = 1e4 + torch.tensor(values, dtype=dtype).view(-1, 1) / 1024
    coords = torch.arange(len(values))[:, None] * torch.tensor([0, 1, 0])
    return vt.SyncBatchNorm(1, dtype=dtype)(vl.SparseTensor(coords, feats)).feats.float()


def converted_norms(rank, processes):
    """What dense and sparse norms give for this process's rows, and their running means."""
    values = torch.tensor([[1.0], [3], [11], [13]]).chunk(processes)[rank]
    coords = (
        torch.arange(len(values), dtype=torch.int32)[:, None] * torch.tensor([0, 1, 0, 0]).int()
    )
    sparse = vl.SparseTensor(coords, values)
    cases = [
        (vt.SyncBatchNorm, nn.BatchNorm1d, values),
        (vt.SyncBatchNorm, nn.BatchNorm2d, values[..., None, None].expand(-1, 1, 2, 3)),
        (vt.SyncBatchNorm, vt.BatchNorm, sparse),
        (nn.SyncBatchNorm, vt.BatchNorm, sparse),
        (nn.SyncBatchNorm, torchsparse.nn.BatchNorm, torchsparse.SparseTensor(values, coords)),
    ]
    results = []
    for converter, kind, x in cases:
        network = converter.convert_sync_batchnorm(vt.Sequential(kind(1, momentum=1)))
        y = network(x)
        results += [getattr(y, "feats", y).flatten(1)[:, 0], network[0].running_mean]
    return results


def in_a_group(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    store = distributed.FileStore(str(folder / "store"), 2)
    distributed.init_process_group(
        "gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=120)
    )
    norms = [norm_of(shares[rank]) for shares in ([[1, 2, 7], []], [[1], [2, 7]])]
    far = far_from_zero([[1, 2], [7]][rank], torch.float32)
    torch.save((one_step(rank, 2), norms, far, converted_norms(rank, 2)), folder / f"{rank}.pt")
    distributed.destroy_process_group()


@pytest.mark.skipif(not distributed.is_available(), reason="needs torch.distributed")
def test_two_processes_give_the_gradients_of_one_on_the_joined_batch(tmp_path):
    multiprocessing.spawn(in_a_group, (tmp_path,), nprocs=2)
    results = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    steps, norms, far, converted = zip(*results, strict=True)
    expected = one_step(0, 1)
    assert all(grad.abs().max() > 1e-6 for grad in expected[1])
    for step in steps:
        assert_close(step, expected, atol=1e-10, rtol=1e-8)
    for shares in zip(*norms, strict=True):  # A process may have one row, or none.
        assert_close(torch.cat(shares), norm_of([1, 2, 7]))
    assert_close(torch.cat(far), far_from_zero([1, 2, 7], torch.float64))
    for first, second, alone in zip(*converted, converted_norms(0, 1), strict=True):
        if len(alone) == 1:
            assert first.item() == second.item() == 7
        else:
            assert_close(torch.cat([first, second]), alone)


def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path, monkeypatch, capsys):
    def run(name):
        path = tmp_path / name
        example.main(
            [*SMALL, "--batch-size=1", "--steps=3", "--save-every=1", f"--checkpoint={path}"]
        )
        return torch.load(path)["network"]

    def save_and_stop(path, state, save=example.save):
        save(path, state)
        raise KeyboardInterrupt

    unbroken = run("unbroken.pt")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(example, "save", save_and_stop)
        run("broken.pt")
    assert torch.load(tmp_path / "broken.pt")["steps"] == 1
    assert_close(run("broken.pt"), unbroken, atol=1e-6, rtol=0)
    assert "3/3" in capsys.readouterr().err
