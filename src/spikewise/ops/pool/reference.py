"""Pools that halve each axis of space, rounding up."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from spikewise.ops.layout import to_channels_first, to_channels_last

Pool = Literal["max", "count"]
"""The maximum of overlapping windows of 3, or the sum of each cell of 2."""


def pooled_space(space: Sequence[int]) -> tuple[int, ...]:
    return tuple((length + 1) // 2 for length in space)


def pool(activations: Tensor, kind: Pool) -> Tensor:
    if kind == "max":
        maxima = getattr(functional, f"max_pool{activations.ndim - 3}d")
        return to_channels_last(maxima(to_channels_first(activations), 3, 2, 1), len(activations))
    for axis in range(2, activations.ndim - 1):
        if activations.shape[axis] % 2:
            activations = functional.pad(activations, (0, 0) * (activations.ndim - 1 - axis) + (0, 1))
        activations = torch.add(*activations.unflatten(axis, (-1, 2)).unbind(axis + 1))
    return activations
