"""An inference copy of a model."""

import copy

from torch import nn


def freeze(model: nn.Module) -> nn.Module:
    return copy.deepcopy(model).eval().requires_grad_(False)
