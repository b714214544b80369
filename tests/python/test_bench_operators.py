"""The operator suite: that it leaves nothing out, its check, its arithmetic and its command."""

import json
import re
import sys
from dataclasses import replace

import pytest

import voxlace as vl

torch = pytest.importorskip("torch")
for peer in "jax", "laspy", "plyfile", "pypcd4", "scipy":
    pytest.importorskip(peer)

from bench import workloads  # noqa: E402
from bench.operators import __main__ as command  # noqa: E402
from bench.operators.cases import CASES, DROP_IN_CALLS  # noqa: E402
from bench.operators.inputs import Scene  # noqa: E402
from bench.operators.interfaces import INTERFACES  # noqa: E402
from bench.operators.results import Cell, Results  # noqa: E402
from bench.operators.runner import Runner  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

# The public names that need no case of their own, and why.
EXEMPT = {
    "the function of its 3D form, under another name": r"ops\.\w+[24]d",
    "another name for what has a case": r"SparseMatrix\.(__rmul__|from_scipy|to_scipy)",
    "describes a kernel, and reads no row": r"ops\.kernel_offsets",
    "returns its input": r"linear\.identity",
    "a record, a warning or a base class": (
        r"io\.(LasHeader|LasRecord|PcdHeader|PointCloud)|sparse\.(SparseMatrix|TransposeInfo)"
        r"|linear\.(ConvergenceWarning|Solution|Spec)"
    ),
    "hands over or checks what the object holds": (
        r"SparseTensor\.(active_rows|channels|check|coord_key|coord_manager|coords|count|feats"
        r"|replace|stride)|SparseMatrix\.(active_nnz|check|cols|device|dtype|format|has_fault"
        r"|indices|indptr|nnz|rows|shape|transpose_info|values)"
    ),
}


def public_names():
    for module in "ops", "sparse", "linear", "io":
        yield from (f"{module}.{name}" for name in getattr(vl, module).__all__)
    yield "SparseTensor"
    arithmetic = r"__r?(add|sub|mul|matmul|truediv|neg|pow|getitem)__"
    for owner, kinds in (
        ("SparseTensor", [vl.SparseTensor]),
        ("SparseMatrix", [vl.sparse.CSR, vl.sparse.COO]),
    ):
        names = {name for kind in kinds for name in dir(kind)}
        yield from (f"{owner}.{n}" for n in names if re.fullmatch(rf"[^_].*|{arithmetic}", n))


def test_every_public_operator_has_a_case():
    names, timed = set(public_names()), {name.partition(",")[0] for name in CASES}
    exempt = {n for n in names if any(re.fullmatch(pattern, n) for pattern in EXEMPT.values())}
    assert names - exempt == timed, "add a case to bench/operators/cases"
    assert DROP_IN_CALLS.keys() <= CASES.keys()


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    scene = Scene(workloads.load("tiny-shells"), tmp_path_factory.mktemp("files"))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield Runner("small", scene, torch.device("cpu"), seconds=0)
    torch.set_num_threads(threads)


@pytest.mark.parametrize("name", CASES)
def test_each_cell_agrees_with_its_baseline(runner, name):
    cells = runner.measure(name, INTERFACES)
    assert cells
    assert {cell.interface: cell.failure for cell in cells if cell.failure} == {}


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("ops.relu", lambda x: vl.ops.leaky_relu(x)),
        ("ops.relu", lambda x: x.replace(x.feats * float("nan"))),
        ("ops.prune", lambda x, chosen: vl.ops.prune(x, chosen[1:])),
        ("ops.lookup_coords", lambda coords, shifted: vl.ops.lookup_coords(shifted, coords)),
        ("SparseMatrix.T", lambda A: A),
    ],
)
def test_a_wrong_result_fails_and_is_not_timed(runner, monkeypatch, name, wrong):
    monkeypatch.setitem(CASES, name, replace(CASES[name], ours=wrong))
    monkeypatch.setattr(runner, "seconds", 1e-6)
    (cell,) = runner.measure(name, ["torch"])
    assert "wrong result" in cell.failure
    assert not cell.ours


def test_the_report_puts_the_worst_first_and_counts_the_cells_that_lose():
    microseconds = {
        "ahead": ("large", 100, 1600),
        "behind": ("large", 100, 95),
        "lagging": ("small", 400, 380),
        "slow": ("small", 8, 2),
    }
    cells = [
        Cell(name, size, "torch", "torch", ours=ours / 1e6, theirs=theirs / 1e6)
        for name, (size, ours, theirs) in microseconds.items()
    ]
    lines = Results("", "", cells=cells).report().splitlines()
    rows = [[text.strip() for text in line.split("|")[1:-1]] for line in lines if "|" in line]
    assert (rows[2][0], rows[5][0]) == ("slow", "ahead")
    assert rows[-1] == ["all", "4", f"{(16 * 0.95**2 / 4) ** 0.25:.2f}", "1", "1", "1"]


@pytest.mark.parametrize("budget", ["inf", "-1"])
def test_the_command_filters_and_keeps_to_its_budget(tmp_path, monkeypatch, budget):
    path = tmp_path / "results.json"
    options = "--device cpu --sizes small --interfaces numpy torch --seconds 1e-6 --budget"
    monkeypatch.setattr(sys, "argv", ["", r"\.relu", *options.split(), budget, "--json", str(path)])
    command.run(command.parse(), tmp_path)
    saved = json.loads(path.read_text())
    timed = [(cell["operator"], cell["interface"]) for cell in saved["cells"] if cell["ours"] > 0]
    if budget == "inf":
        assert (timed, saved["skipped"]) == ([("ops.relu", "numpy"), ("ops.relu", "torch")], [])
    else:
        assert (timed, saved["skipped"]) == ([], ["ops.relu (small)"])
