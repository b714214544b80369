"""Export of networks that are written for a drop-in of `voxlace.compat`.

Their code inspects tensors too freely for torch.fx, so it is run on an example and watched. That
happens below the drop-ins, which therefore have no translation of their own. They give only
`_tensor_type` on their layers, and `_from_voxlace` and `_to_voxlace` on that type.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import nn

from voxlace.torch._drop_ins.recorder import Recorder
from voxlace.torch._drop_ins.sets import NO_LIMIT
from voxlace.torch._examples import Example, far_away
from voxlace.torch._graph import Graph
from voxlace.torch._trace import evaluating


def translate(graph: Graph, module: nn.Module, examples: Sequence[Example]) -> dict[str, Any]:
    """Adds what `module` does to the graph, and returns the node of each output."""
    with evaluating(module), torch.no_grad():
        outputs = Recorder(graph).record(module, examples)
        if any("upper" in node.attributes for node in graph.nodes.values()):
            _lift_bounds_that_follow_the_scene(graph, module, examples)
    return outputs


def _lift_bounds_that_follow_the_scene(
    graph: Graph, module: nn.Module, examples: Sequence[Example]
) -> None:
    """A spatial shape that `forward` takes from its cells is meant to hold them all."""
    other = Graph(graph.inputs)
    moved = [example._replace(tensor=far_away(example.tensor)) for example in examples]
    with suppress(Exception):  # A network of a fixed shape may well refuse those cells.
        Recorder(other).record(module, moved)
    for name in graph.nodes.keys() & other.nodes.keys():
        here, there = graph.nodes[name].attributes, other.nodes[name].attributes
        for key in {"upper", "within"} & here.keys() & there.keys():
            here[key] = np.where(np.equal(here[key], there[key]), here[key], NO_LIMIT).tolist()
