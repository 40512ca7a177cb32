"""Batch norm's running statistics."""

from typing import Any

import torch
from torch import Tensor


def count_batch(layer: Any) -> float | Tensor:
    """Count one more batch, and give its weight in the running average. It never waits for the device."""
    layer.num_batches_tracked.add_(1)
    return layer.num_batches_tracked.reciprocal() if layer.momentum is None else layer.momentum


@torch.no_grad()
def track_moments(norm: Any, mean: Tensor, variance: Tensor, count: int | Tensor) -> None:
    """Move the running statistics towards a batch's mean and biased variance."""
    weight = count_batch(norm)
    for average, value in ((norm.running_mean, mean), (norm.running_var, variance * (count / (count - 1)))):
        average.lerp_(value.to(average.dtype), weight)
