"""Export of networks that are written for a drop-in of `voxlace.compat`.

Their code inspects tensors too freely for torch.fx, so it is run on an example and watched. That
happens below the drop-ins, which therefore have no translation of their own. They give only
`_tensor_type` on their layers, and `_from_voxlace` and `_to_voxlace` on that type.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from voxlace.torch._drop_ins.check import check_against
from voxlace.torch._drop_ins.examples import Example, dims_of, examples_for, uses_drop_ins
from voxlace.torch._drop_ins.recorder import Recorder
from voxlace.torch._graph import Graph
from voxlace.torch._trace import evaluating

__all__ = ["dims_of", "examples_for", "translate", "uses_drop_ins"]


def translate(graph: Graph, module: nn.Module, examples: Sequence[Example]) -> dict[str, Any]:
    """Adds what `module` does to the graph, and returns the node of each output."""
    with evaluating(module), torch.no_grad():
        outputs = Recorder(graph).record(module, examples)
        check_against(module, graph, outputs, examples)
    return outputs
