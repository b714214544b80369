"""The graph's name for each coordinate set that a recorded run makes."""

from collections.abc import Sequence
from operator import lt
from typing import Any

import torch

from voxlace._kernel import Request
from voxlace._relation import KernelRelation
from voxlace._sets import PlacedSet
from voxlace.torch._nodes import Nodes, Value

NO_LIMIT = 2**30 - 1
"""The greatest bound that a model file takes."""


class Sets:
    """A set's name is that of the input or node that made it, and is the `cells` of its values."""

    def __init__(self) -> None:
        self._names: dict[PlacedSet, str] = {}
        self._cells: dict[str, PlacedSet] = {}
        self._built: dict[KernelRelation, Request] = {}
        self._derived: dict[str, str] = {}
        self._clipped: dict[str, Sequence[int]] = {}  # The end of each axis.
        self.shape: Sequence[int] | None = None
        """That of the running layer's input, if it has one."""

    def name(self, cells: PlacedSet, name: str) -> str:
        """The set's name, which is `name` if it had none."""
        self._cells.setdefault(name, cells)
        return self._names.setdefault(cells, name)

    def note(self, relation: KernelRelation, request: Request) -> None:
        self._built.setdefault(relation, request)

    def is_identity(self, relation: KernelRelation) -> bool:
        """Whether its one tap joins each row to itself, so that the coordinates do not matter."""
        request = self._built.get(relation)
        return (
            request is not None and request[0] == "submanifold" and request[1] == (1, 1, 0, 1, None)
        )

    def check_rows(self, nodes: Nodes, x: Value, cells: PlacedSet) -> None:
        """Raises unless `cells` are those of `x`, or were read anew from their coordinates."""
        own = self._cells.get(str(x.cells))
        if own is None or not _have_same_rows(own, cells):
            nodes.refuse(" on coordinates that were edited or made by hand")
        self._names.setdefault(cells, str(x.cells))

    def over(
        self, nodes: Nodes, op: str, relation: KernelRelation, x: Value, **attributes: Any
    ) -> Value:
        """A "conv" or "pool" node, or its transpose, onto the relation's output set."""
        self.check_rows(nodes, x, relation._input)
        is_reversed = relation not in self._built
        if is_reversed and relation.T not in self._built:
            nodes.refuse(" over a relation that was built before this run")
        request = self._built[relation.T if is_reversed else relation]
        if is_reversed != (request[0] in ("transposed", "generative")):
            op += "_transpose"
        target = (
            str(x.cells)
            if relation._output is relation._input
            else self._find(nodes, relation._output)
        )
        operands = [x, Value(target, target)]
        return Value(nodes.add(op, operands, **_kernel_of(request), **attributes).name, target)

    def _find(self, nodes: Nodes, cells: PlacedSet) -> str:
        if cells in self._names:
            return self._names[cells]
        for relation, request in self._built.items():
            if (
                relation._output is cells
                and relation._input is not cells
                and request[0] != "target"
            ):
                return self.name(cells, self._derive(nodes, relation._input, request))
        for name, known in reversed(self._cells.items()):
            if _have_same_rows(known, cells):
                return self.name(cells, name)
        nodes.refuse(" onto coordinates that were edited or made by hand")

    def _derive(self, nodes: Nodes, source: PlacedSet, request: Request) -> str:
        """A `cells` node. Branches that ask for the same set get one, so that they can be added."""
        kind, _, support, bounds, _ = request
        to = support if kind == "forward" else "children"
        attributes: dict[str, Any] = {"to": to} | _kernel_of(request)
        if attributes["to"] == "parents":
            attributes = {key: attributes[key] for key in ("to", "stride")}
        if getattr(bounds, "follows_lowest_cell", False):
            nodes.refuse(" onto cells that depend on the input's lowest one")
        if (margin := getattr(bounds, "margin", None)) is not None:
            attributes["margin"] = margin
        elif bounds is not None:
            attributes["lower"], attributes["upper"] = bounds
        name = self._find(nodes, source)
        question = repr((name, attributes))
        drops_cells = bounds is not None and margin is None
        ends = self._clipped.get(name)
        if drops_cells and (ends is None or any(map(lt, self.shape or (), ends))):
            attributes["within"] = [*(self.shape or ()), *[NO_LIMIT] * source.dims][: source.dims]
        if question not in self._derived:
            beside = Nodes(nodes.graph, f"{nodes.name}.cells", nodes.what)
            self._derived[question] = beside.add("cells", [Value(name, name)], **attributes).name
        if drops_cells:
            self._clipped[self._derived[question]] = attributes["upper"]
        return self._derived[question]


def _kernel_of(request: Request) -> dict[str, Any]:
    size, stride, padding, dilation, offsets = request[1]
    taps = {"kernel_size": size, "dilation": dilation} if offsets is None else {"offsets": offsets}
    return {"stride": stride, "padding": padding} | taps


def _have_same_rows(a: PlacedSet, b: PlacedSet) -> bool:
    return a is b or torch.equal(a.coords(), b.coords())
