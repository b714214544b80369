"""Functions of `torch.nn.functional`, with a sparse tensor or a field as their first argument.

A loss returns a plain tensor, and the others one like their input.
"""

from collections.abc import Callable
from typing import Any

from torch.nn import functional

from voxlace.compat._missing import not_provided
from voxlace.compat.minkowski._features import Features
from voxlace.torch import _fusion

_ROW_BY_ROW = """
    alpha_dropout batch_norm celu dropout elu gelu glu gumbel_softmax hardshrink hardsigmoid
    hardswish hardtanh leaky_relu linear log_softmax logsigmoid normalize prelu relu6
    rrelu selu sigmoid silu softmax softmin softplus softshrink softsign tanh tanhshrink
    threshold
"""
_LOSSES = """
    binary_cross_entropy binary_cross_entropy_with_logits cross_entropy hinge_embedding_loss
    kl_div l1_loss mse_loss multi_margin_loss multilabel_margin_loss
    multilabel_soft_margin_loss nll_loss poisson_nll_loss smooth_l1_loss soft_margin_loss
"""


def _on_features(name: str, *, keeps_rows: bool) -> Callable[..., Any]:
    plain = getattr(functional, name)

    def function(input: Features, *args: Any, **kwargs: Any) -> Any:
        result = plain(input._F, *args, **kwargs)
        return input._like(result) if keeps_rows else result

    function.__name__ = function.__qualname__ = name
    return function


def relu(input: Features, inplace: bool = False) -> Features:
    return input._like(_fusion.relu(input._rows(), inplace))


globals().update({name: _on_features(name, keeps_rows=True) for name in _ROW_BY_ROW.split()})
globals().update({name: _on_features(name, keeps_rows=False) for name in _LOSSES.split()})

__getattr__ = not_provided(__name__)
