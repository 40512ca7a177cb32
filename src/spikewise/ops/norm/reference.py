"""Batch norm's running statistics, and batch norm over the samples of several processes."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from spikewise.ops.norm.sharing import Sharing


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


def shared_norm(values: Tensor, norm: Any, sharing: Sharing) -> Tensor:
    """Normalise `values` [rows, C] by the moments of every process's rows."""
    variance, mean = torch.var_mean(values.detach(), 0, correction=0)
    mean, variance, count = sharing.moments(mean, variance, len(values))
    if norm.track_running_stats:
        track_moments(norm, mean, variance, count)
    mean, spread = mean.to(values.dtype), (variance + norm.eps).rsqrt().to(values.dtype)
    affine = (norm.weight, norm.bias) if norm.affine else (torch.ones_like(mean), torch.zeros_like(mean))
    return _SharedNorm.apply(values, *affine, mean, spread, sharing)


class _SharedNorm(torch.autograd.Function):
    """It exchanges the same sums as the kernels do, so processes need not be on the same path."""

    @staticmethod
    def forward(
        ctx: Any, values: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, spread: Tensor, sharing: Sharing
    ) -> Tensor:
        ctx.save_for_backward(values, weight, mean, spread)
        ctx.sharing = sharing
        return torch.addcmul(bias, values - mean, weight * spread)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        values, weight, mean, spread = ctx.saved_tensors
        standard = (values - mean) * spread
        sums = torch.stack([grad.sum(0), (grad * standard).sum(0)])
        offset, slope = ctx.sharing.even_out(sums, len(grad)) / len(grad)
        return (grad - offset - standard * slope) * (weight * spread), sums[1], sums[0], None, None, None
