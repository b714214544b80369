"""Turns a cell into the same work, on the same numbers, for each library."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bench import minkunet, pooling, workloads
from bench.cells import BACKWARD_SUITES, FORWARD_SUITES, Cell
from bench.libraries.base import Library, Sites, allows_tf32
from bench.libraries.pytorch import PyTorch, keys_of, submanifold_pairs

# The largest |result - answer| / |answer| of a layer.
TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
# Keeps the gradient of a mean over many rows within float16's range.
LOSS_SCALE = 1024


@dataclass(frozen=True)
class Trial:
    # What is timed.
    run: Callable[[], Any]
    # From what `run` returned to arrays whose layout is the same for every library.
    results: Callable[[Any], Sequence[Tensor]] = lambda output: [output]
    # It runs on the CPU whatever the device, so it has no device time.
    on_host: bool = False
    # A part of `run` that is timed by itself too, and not counted.
    overhead: Callable[[], Any] | None = None


def count_edges(sites: Sites, size: int) -> int:
    if size == 2:
        return len(sites.coords)
    return sum(len(pair[0] if pair else sites.coords) for pair in submanifold_pairs(sites, size))


@functools.cache
def sites_of(name: str, device: torch.device) -> Sites:
    coords = workloads.load(name)
    batch, *last = coords.max(axis=0).tolist()
    extent = tuple((cell // workloads.ALIGNMENT + 1) * workloads.ALIGNMENT for cell in last)
    sites = Sites(torch.from_numpy(coords).to(device), batch + 1, extent)
    expected = workloads.WORKLOADS[name].counts
    if expected and (counts := (len(coords), count_edges(sites, 3))) != expected:
        raise ValueError(f"{name} should have {expected} rows and edges, but has {counts}")
    return sites


class Task:
    def __init__(self, cell: Cell, device: torch.device, dtype: torch.dtype) -> None:
        self.cell, self.device, self.dtype = cell, device, dtype
        self.sites = sites_of(cell.workload, device)
        self.rows = len(self.sites.coords)

    def trial(self, library: Library, dtype: torch.dtype | None = None) -> Trial:
        dtype = dtype or self.dtype
        if self.cell.suite in ("inference", "training"):
            return self.network_trial(library, dtype)
        cell = self.cell
        feats = self.random(self.rows, cell.in_channels).to(dtype)
        if cell.suite == "pooling":
            factors = self.random(cell.size**3, 1, cell.in_channels).to(dtype)
            pool = pooling.prepare(library, cell, self.sites, factors)
            return Trial(lambda: pool(feats))
        weight = self.random(cell.size**3, cell.in_channels, cell.out_channels) / 16
        weight = library.import_weight(weight.to(dtype))
        match cell.suite:
            case "relation":
                return Trial(
                    lambda: library.ready_submanifold(self.sites),
                    lambda convolve: [convolve(feats, weight)],
                )
            case "growth":
                return Trial(lambda: library.submanifold(self.sites, 3, False)(feats, weight))
            case "host":
                return self.module_trial(library, feats, weight)
            case suite if suite in BACKWARD_SUITES:
                return self.backward_trial(library, feats.requires_grad_(), weight.requires_grad_())
        if cell.size == 2:
            strided = library.strided(self.sites, training=False)
            order = keys_of(strided.coarse.coords, self.sites.extent).argsort()
            if cell.is_transposed:
                coarse = feats[order.argsort()]
                return Trial(lambda: strided.up(coarse, weight))
            return Trial(lambda: strided.down(feats, weight), lambda out: [out[order]])
        convolve = library.submanifold(self.sites, cell.size, training=False)
        return Trial(lambda: convolve(feats, weight))

    def random(self, *shape: int, seed: int = 0) -> Tensor:
        generator = torch.Generator(self.device).manual_seed(seed + len(shape))
        return torch.randn(shape, generator=generator, device=self.device).to(self.dtype)

    def module_trial(self, library: Library, feats: Tensor, weight: Tensor) -> Trial:
        channels = (self.cell.in_channels, self.cell.out_channels)
        module = library.layers().SubmConv3d(*channels, kernel_size=3, bias=False).eval()
        module.weight = torch.nn.Parameter(weight, requires_grad=False)
        x = library.tensor(self.sites, feats)
        return Trial(lambda: module(x), lambda out: [out.feats])

    def backward_trial(self, library: Library, feats: Tensor, weight: Tensor) -> Trial:
        convolve = library.submanifold(self.sites, self.cell.size, training=True)
        grad = self.random(self.rows, self.cell.out_channels, seed=2).to(feats.dtype)

        def run() -> tuple[Tensor, ...]:
            out = convolve(feats, weight)
            return (out.detach(), *torch.autograd.grad(out, (feats, weight), grad))

        return Trial(run, lambda out: [*out[:2], library.export_weight(out[2])])

    def network_trial(self, library: Library, dtype: torch.dtype) -> Trial:
        network = minkunet.build(library, self.device, dtype)
        feats = self.random(self.rows, minkunet.IN_CHANNELS).to(dtype)
        if self.cell.suite == "inference":
            infer = torch.no_grad()(library.frame(network.eval().requires_grad_(False)))
            return Trial(lambda: infer(self.sites, feats))
        frame = library.frame(network)
        labels = feats.argmax(dim=1)
        # A rate of zero costs as much as any other, and keeps every step the same.
        optimizer = torch.optim.SGD(network.parameters(), lr=0)
        first_weight = next(network.parameters())

        def step() -> tuple[Tensor, Tensor | None]:
            logits = frame(self.sites, feats)
            loss = torch.nn.functional.cross_entropy(logits.float(), labels)
            torch.autograd.backward(loss * LOSS_SCALE)
            optimizer.step()
            grad = first_weight.grad
            optimizer.zero_grad()
            return logits.detach(), grad

        return Trial(step, lambda out: [out[0], library.export_weight(out[1])])

    @functools.cached_property
    def answers(self) -> Sequence[Tensor]:
        trial = self.trial(PyTorch(), torch.float64)
        return trial.results(trial.run())

    def check(self, results: Sequence[Tensor]) -> float:
        """The largest relative error; ArithmeticError if one is beyond its tolerance."""
        is_tf32 = self.dtype == torch.float32 and allows_tf32()
        tolerances = [TOLERANCES[torch.float16 if is_tf32 else self.dtype]] * len(self.answers)
        if self.cell.suite in ("inference", "training"):
            # Errors add up over 49 layers. One of size e flips about that share of the ReLUs,
            # which moves a gradient by its square root.
            tolerances = [10 * tolerances[0], (30 * tolerances[0]) ** 0.5][: len(tolerances)]
        errors = []
        for result, answer, tolerance in zip(results, self.answers, tolerances, strict=True):
            if result.shape != answer.shape:
                raise ArithmeticError(f"wrong result: shape {result.shape}, not {answer.shape}")
            errors.append(float((result.double() - answer).norm() / answer.norm()))
            if not errors[-1] <= tolerance:
                raise ArithmeticError(f"wrong result: error {errors[-1]:.2g} > {tolerance:.2g}")
        return max(errors)

    def least_work(self) -> tuple[int, int, int]:
        """Edges, operations, and bytes with each array moved once; zeros unless it is one layer."""
        cell = self.cell
        if cell.suite not in (*FORWARD_SUITES, *BACKWARD_SUITES, "pooling"):
            return 0, 0, 0
        products = 3 if cell.suite in BACKWARD_SUITES else 1
        edges = count_edges(self.sites, cell.size)
        matrix = cell.in_channels * (1 if cell.suite == "pooling" else cell.out_channels)
        inputs = self.rows
        if cell.is_transposed:
            inputs = len(PyTorch().strided(self.sites, training=False).coarse.coords)
        values = inputs * cell.in_channels + self.answers[0].numel() + cell.size**3 * matrix
        moved = values * self.dtype.itemsize + 4 * edges
        return edges, products * 2 * edges * matrix, products * moved
