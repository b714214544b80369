"""The benchmark: its answers, its check, its arithmetic and its command."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

import voxlace as vl

torch = pytest.importorskip("torch")

from bench import chart, libraries, minkunet, tables, timing, unchanged, workloads  # noqa: E402
from bench.cells import ALGEBRA_SUITES, SCENES, SPARSE_SUITES, SUITES, Cell  # noqa: E402
from bench.libraries.base import Sites  # noqa: E402
from bench.libraries.pytorch import PyTorch  # noqa: E402
from bench.results import Entry, Results, Row  # noqa: E402
from bench.runner import Runner  # noqa: E402
from bench.systems import Solver  # noqa: E402
from bench.tasks import count_edges, sites_of  # noqa: E402

CPU = torch.device("cpu")
ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, PyTorch's threads spend most of their time waiting for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def dense(coords, feats, side):
    grid = feats.new_zeros(2, side, side, side, feats.shape[1])
    return grid.index_put(tuple(coords.long().T), feats).movedim(-1, 1)


@pytest.mark.parametrize(("size", "transposed"), [(3, False), (5, False), (2, False), (2, True)])
def test_answers_and_their_gradients_are_those_of_dense_convolution(size, transposed):
    torch.manual_seed(0)
    coords = (torch.rand(2, 6, 6, 6) < 0.3).nonzero().int()
    sites = Sites(coords[torch.randperm(len(coords))], 2, (6, 6, 6))
    strided = PyTorch().strided(sites, True)
    source, target, convolve = sites, sites, PyTorch().submanifold(sites, size | 1, True)
    if transposed:
        source, convolve = strided.coarse, strided.up
    elif size == 2:
        target, convolve = strided.coarse, strided.down
    feats = torch.randn(len(source.coords), 3, dtype=torch.float64, requires_grad=True)
    weight = torch.randn(size**3, 3, 4, dtype=torch.float64, requires_grad=True)

    grid, cube = dense(source.coords, feats, source.extent[0]), weight.view(*[size] * 3, 3, 4)
    if transposed:
        grid = torch.conv_transpose3d(grid, cube.permute(3, 4, 0, 1, 2), stride=2)
    else:
        geometry = {"stride": 2} if size == 2 else {"padding": size // 2}
        grid = torch.conv3d(grid, cube.permute(4, 3, 0, 1, 2), **geometry)
    expected = grid.movedim(1, -1)[tuple(target.coords.long().T)]

    result, grad = convolve(feats, weight), torch.randn_like(expected)
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(
        torch.autograd.grad(result, (feats, weight), grad),
        torch.autograd.grad(expected, (feats, weight), grad),
    )


@pytest.mark.parametrize("name", SCENES)
def test_workloads_have_their_stated_rows_and_edges(name):
    try:
        sites = sites_of(name, CPU)
    except FileNotFoundError as error:
        pytest.skip(str(error))
    assert (len(sites.coords), count_edges(sites, 3)) == workloads.WORKLOADS[name].counts


def test_minkunet_has_its_stated_size():
    network = minkunet.MinkUNet(PyTorch().layers())
    assert round(sum(p.numel() for p in network.parameters()) / 1e6, 1) == 21.7


class Mirrored(PyTorch):
    def import_weight(self, weight):
        return weight.flip(0)


class Broken(PyTorch):
    def submanifold(self, sites, size, training):
        raise NotImplementedError("no such layer")


class FailsLater(PyTorch):
    def submanifold(self, sites, size, training):
        once = [super().submanifold(sites, size, training)]
        return lambda feats, weight: once.pop()(feats, weight)


def test_a_wrong_or_broken_peer_is_reported_and_not_timed():
    runner = Runner([Mirrored(), Broken(), FailsLater(), PyTorch()], CPU, torch.float32, seconds=0)
    wrong, broken, later, right = runner.measure(Cell("forward", "tiny-shell")).entries
    assert "wrong result" in wrong.failure and wrong.eager is None
    assert "no such layer" in broken.failure and broken.eager is None
    assert "IndexError" in later.failure and later.eager is None
    assert right.failure is None and right.eager > 0


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "cell",
    [Cell(suite, "small-shell") for suite in SUITES if suite not in ALGEBRA_SUITES]
    + [Cell("untuned", "tiny-shell", 48, 96, size) for size in (1, 2, 5)]
    + [Cell("shapes", "tiny-shell", 48, 96, size=2, is_transposed=True)],
    ids=lambda cell: f"{cell.suite}-{cell.size}",
)
def test_every_way_of_running_voxlace_passes_the_check(cell, device):
    if device == "cuda" and not (torch.cuda.is_available() and vl.cuda_is_available()):
        pytest.skip("needs a GPU")
    runner = Runner(libraries.load("voxlace"), torch.device(device), torch.float32, seconds=0)
    entries = runner.measure(cell).entries
    assert {entry.failure for entry in entries} == {None}


def test_ratios_are_against_the_best_peer_in_each_cell():
    def row(channels, ours, *peers):
        entries = [Entry("voxlace", eager=ours), Entry("a", table_alone=True, eager=1e-9)]
        entries += [Entry(name, eager=time) for name, time in zip("aab", peers, strict=True)]
        return Row(Cell("forward", "shell", channels, channels), 1, flops=500, entries=entries)

    rows = [row(16, 1.0, 9.0, 2.0, 3.0), row(32, 2.0, None, 20.0, 16.0)]
    results = Results("command", "cpu", "A & <B>", "float32", {}, {}, 1e3, 1e3, rows)
    lines = [line.split("|") for line in tables.table(results, rows, "eager", 1).splitlines()]
    ratios_and_shares = [[field.strip() for field in line[-3:-1]] for line in lines[2:]]
    assert ratios_and_shares == [["2.00", "50%"], ["8.00", "25%"], ["4.00", ""]]
    words = "".join(ElementTree.fromstring(chart.chart([results])).itertext())
    assert "A & <B>" in words and "4.0\N{MULTIPLICATION SIGN} (2.0 to 8.0)" in words


def run(*arguments):
    command = [sys.executable, "-m", *arguments]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def test_the_command_writes_a_file_that_gives_the_same_tables(tmp_path):
    path = tmp_path / "results.json"
    options = "--device cpu --suites forward --workloads tiny-shell --channels 16 --seconds 0"
    measured = run("bench", *options.split(), "--threads", "1", "--json", path)
    assert measured.returncode == 0, measured.stderr
    results = Results.load(path)
    assert results.flops_per_second > 0 and results.bytes_per_second > 0
    assert results.rows[0].speedup("eager") > 0
    assert "spconv" in results.versions or "spconv" in results.absent
    assert run("bench.report", path).stdout.strip() == measured.stdout.strip()


@pytest.mark.parametrize("radius", [0, 2])
def test_neighbours_are_checked_for_each_library(radius):
    pytest.importorskip("scipy")
    (ours, *_), peers = libraries.load("voxlace"), libraries.load("scipy")

    class Shuffled(type(ours)):
        def neighbor_search(self, sites, cell):
            search = super().neighbor_search(sites, cell)
            return replace(
                search, edges=lambda r: (r.edges.query_rows.flip(0), r.edges.source_rows)
            )

    runner = Runner([Shuffled(), ours, *peers], CPU, torch.float32, seconds=0)
    wrong, *right = runner.measure(Cell("neighbors", "tiny-shell", radius=radius)).entries
    assert "wrong result" in wrong.failure
    assert [entry.failure for entry in right] == [None] * 3


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("suite", SPARSE_SUITES)
def test_sparse_suites_are_checked_for_each_library(suite, device):
    class Backwards(PyTorch):
        def sparse_product(self, matrix, x):
            return super().sparse_product(matrix, x.flip(0))

        def transposed_values(self, matrix):
            return matrix.values.clone

    names = ["voxlace", "pytorch", "scipy"] + ["cusparse"] * (device == "cuda")
    entrants = [Backwards(), *(each for name in names for each in libraries.load(name))]
    runner = Runner(entrants, torch.device(device), torch.float32, seconds=0)
    row = runner.measure(Cell(suite, "small-stencil"))
    wrong, *right = row.entries
    assert row.edges == (3 * 8 - 2) ** 3 and "wrong result" in wrong.failure
    assert {entry.failure for entry in right} == {None}


@pytest.mark.parametrize(("kind", "columns"), [("dominant", 1), ("general", 1), ("dominant", 3)])
def test_tridiagonal_solves_are_checked_for_each_library(kind, columns, device):
    class Transposed(PyTorch):
        suites = ("tridiagonal",)

        def tridiagonal_solver(self, systems):
            return Solver(lambda: vl.sparse.tridiagonal_solve(*systems, transpose=True))

    names = ["voxlace", "lapack"] + ["cusparse"] * (device == "cuda")
    entrants = [Transposed(), *(each for name in names for each in libraries.load(name))]
    runner = Runner(entrants, torch.device(device), torch.float32, seconds=0)
    wrong, *right = runner.measure(Cell("tridiagonal", "40 x 50", columns, operator=kind)).entries
    assert "wrong result" in wrong.failure
    assert {entry.library for entry in right} == set(names)
    # gtsv2 pivots only along the diagonal, and loses digits on some random systems.
    doubtful = "gtsv2" if kind == "general" else None
    assert {entry.failure for entry in right if entry.variant != doubtful} == {None}


def test_overlapping_kernels_count_once():
    assert timing.covered([(5, 9), (0, 2), (1, 3), (6, 7)]) == 7


def test_a_network_is_timed_in_each_front_end(capsys, monkeypatch):
    for name in "DOWN_WIDTHS", "UP_WIDTHS":
        monkeypatch.setattr(f"bench.dialects.{name}", (8, 4, 4, 8))
    options = "--device cpu --workloads tiny-shells --seconds 0 --tasks inference training"
    unchanged.main([*options.split(), "--entrants", "unchanged", "frozen", "accelerated"])
    rows = [
        line.split("|")[2:-1] for line in capsys.readouterr().out.splitlines() if "tiny" in line
    ]
    assert [sum(bool(cell.strip()) for cell in row) for row in rows] == [3] * 4 + [2] * 4
