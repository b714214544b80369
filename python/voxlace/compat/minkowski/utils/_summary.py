"""A table of a network's layers."""

from contextlib import ExitStack
from typing import Any

from torch import nn


def summary(model: nn.Module, summary_input: Any) -> tuple[int, int]:
    """Runs the model and prints each layer's output shape. Counts all and trainable parameters."""

    def show(layer: nn.Module, _: object, output: Any) -> None:
        outputs = output if isinstance(output, list | tuple) else [output]
        shapes = ", ".join(str(list(part.shape)) for part in outputs if hasattr(part, "shape"))
        own = sum(parameter.numel() for parameter in layer.parameters(recurse=False))
        print(f"{type(layer).__name__:<42}{shapes:>20}{own:>14,}")

    print(f"{'Layer':<42}{'Output':>20}{'Parameters':>14}")
    with ExitStack() as hooks:
        for layer in model.modules():
            if not isinstance(layer, nn.Sequential):
                hooks.enter_context(layer.register_forward_hook(show))
        model(summary_input)
    total = sum(parameter.numel() for parameter in model.parameters())
    trainable = sum(part.numel() for part in model.parameters() if part.requires_grad)
    print(f"{total:,} parameters, of which {trainable:,} are trainable")
    return total, trainable
