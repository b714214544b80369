"""A network with its example: how it is called, and the names of what goes in and out."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from voxlace._gate import example_of
from voxlace._tensor import SparseTensor
from voxlace.torch._export import trees
from voxlace.torch._export.location import run_network
from voxlace.torch._export.sizes import Number
from voxlace.torch._modules.sequential import Sequential

Scene: TypeAlias = dict[str, SparseTensor | Tensor]
"""A value for each input of the model file."""

runs_own_code = ContextVar("runs_own_code", default=False)
"""Whether an accelerated network must run its own code, as when a file is compared to it."""


@dataclass
class Network:
    module: nn.Module
    arguments: Mapping[str, Any]
    """As the user gave them, under the names that start those of their leaves."""
    example: Scene
    drop_ins: dict[str, tuple[Any, Any]]
    """For an input of a drop-in, that library's tensor class, and any tensor that the user gave."""

    def run(self, scene: Scene) -> dict[str, Any]:
        """The outputs, with voxlace's tensors for a drop-in's. It may write to `scene`."""
        given = dict(scene)
        for name, (kind, like) in self.drop_ins.items():
            given[name] = kind._from_voxlace(scene[name], like)
        args = tuple(trees.rebuilt(x, name, given) for name, x in self.arguments.items())
        result = run_network(self.module, args, {})
        if isinstance(result, tuple | list):
            result = {f"output_{place}": item for place, item in enumerate(result)}
        named = trees.by_path(result, "" if isinstance(result, Mapping) else "output")
        return {
            name: _output(name, x) for name, x in named.items() if not isinstance(x, str | None)
        }

    @contextmanager
    def evaluating(self, dtype: torch.dtype | None = None) -> Iterator[None]:
        """Afterwards each part has its own mode, attributes and parameters again.

        `module.to(dtype)` would change the user's own parameters, and their gradients.
        """
        parts = [x for x in self.module.modules() if not isinstance(x, torch.jit.ScriptModule)]
        modes = [(part, part.training) for part in self.module.modules()]
        tables: list[Any] = [t for x in parts for t in (x._parameters, x._buffers, vars(x))]
        before = [(table, dict(table)) for table in tables]
        token = runs_own_code.set(True)
        try:
            for part in parts:
                state: Any = (part._parameters, False), (part._buffers, True)
                for table, may_be_written in state:
                    for name, x in table.items():
                        if x is not None and (dtype or may_be_written):
                            kind = dtype if x.is_floating_point() else None
                            table[name] = x.to(kind, copy=may_be_written)
            self.module.eval()
            with torch.no_grad():
                yield
        finally:
            runs_own_code.reset(token)
            for table, own in before:
                table.clear()
                table.update(own)
            for part, training in modes:
                part.training = training


def argument_names(module: nn.Module, count: int | None) -> Sequence[str]:
    """The first `count` of `forward`, or else those that it requires."""
    if inspect.unwrap(type(module).forward) in (nn.Sequential.forward, Sequential.forward):
        required = names = ["x"]
    else:
        parameters = inspect.signature(module.forward).parameters.values()
        named = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        names = [each.name for each in named]
        required = [each.name for each in named if each.default is each.empty]
        if any(each.kind is each.VAR_POSITIONAL for each in parameters):
            names += ["x", *(f"x{place}" for place in range(1, count or 0))][len(names) :]
            required = required or names[:1]
    if count is not None and not len(required) <= count <= len(names):
        raise ValueError(f"[inputs] needs a value for each of {required}, but has {count}")
    return required if count is None else names[:count]


def _output(name: str, x: Any) -> Any:
    if hasattr(x, "_to_voxlace"):
        feats, x = x.F if hasattr(x, "F") else x.features, x._to_voxlace()
        rows = (x.feats if isinstance(x, SparseTensor) else x).shape[0]
        if example_of(rows) != example_of(feats.shape[0]):
            raise ValueError(
                f"[export] the output {name!r} has several rows in one cell; "
                "return its features and its coordinates instead"
            )
    if not isinstance(x, SparseTensor | Tensor | Number | int | float):
        raise ValueError(
            "[export] forward must return tensors, in tuples, lists or dicts, "
            f"but {name!r} is a {type(x).__name__}"
        )
    return x
