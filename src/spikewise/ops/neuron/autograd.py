"""Batch norm, neuron and pool as one differentiable operation."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from spikewise.ops import bits as packing
from spikewise.ops.jit.buffers import ceil_div, with_channels
from spikewise.ops.jit.vectors import LANES
from spikewise.ops.neuron.cpu import Dynamics, fire, fire_backward
from spikewise.ops.neuron.reference import LIF
from spikewise.ops.norm.cpu import blend_, moments
from spikewise.ops.pool.cpu import count_pool, max_pool
from spikewise.ops.pool.reference import Pool


def norm_fire_pool(
    current: Tensor, norm: nn.BatchNorm1d | None, neuron: LIF, pool: Pool | None, steps: int
) -> Tensor:
    channels = current.shape[-1]
    width = ceil_div(channels, LANES) * LANES
    current = with_channels(current.float(), width)
    if norm is None:
        weight = spread = current.new_ones(width)
        bias = mean = current.new_zeros(width)
    else:
        mean, variance = _statistics(current, norm)
        spread = (variance + norm.eps).rsqrt()
        weight, bias = with_channels(norm.weight, width), with_channels(norm.bias, width)
    batch_statistics = norm is not None and norm.training
    dynamics = Dynamics.of(neuron, steps)
    return _NormFirePool.apply(
        current, weight, bias, mean, spread, batch_statistics, dynamics, pool, channels
    )


@torch.no_grad()
def _statistics(current: Tensor, norm: Any) -> tuple[Tensor, Tensor]:
    width, channels = current.shape[-1], norm.num_features
    if not norm.training:
        return with_channels(norm.running_mean, width), with_channels(norm.running_var, width)
    count = current.numel() // width
    if count == 1:
        raise ValueError("Batch norm needs more than one value per channel to train. Use a larger batch.")
    mean, variance = moments(current)
    norm.num_batches_tracked.add_(1)
    momentum = 1 / norm.num_batches_tracked.item() if norm.momentum is None else norm.momentum
    norm.running_mean.lerp_(mean[:channels], momentum)
    norm.running_var.lerp_(variance[:channels] * (count / (count - 1)), momentum)
    return mean, variance


class _NormFirePool(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        current: Tensor,
        weight: Tensor,
        bias: Tensor,
        mean: Tensor,
        spread: Tensor,
        batch_statistics: bool,
        dynamics: Dynamics,
        pool: Pool | None,
        channels: int,
    ) -> Tensor:
        scale = weight * spread
        shift = bias - mean * scale
        bits = fire(current, dynamics, (scale, shift))
        maxima = max_pool(bits) if pool == "max" else None
        ctx.save_for_backward(
            current, scale, shift, mean.clone(), spread, None if maxima is None else bits, maxima
        )
        ctx.settings = batch_statistics, dynamics, pool
        if pool == "count":
            return count_pool(bits, channels)
        return packing.unpack(bits if maxima is None else maxima, channels)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        current, scale, shift, mean, spread, bits, maxima = ctx.saved_tensors
        batch_statistics, dynamics, pool = ctx.settings
        grad = with_channels(grad, current.shape[-1])
        grad, sums = fire_backward(grad, current, dynamics, (scale, shift, mean), pool, bits, maxima)
        grad_bias, grad_weight = sums[0].float(), sums[1].float() * spread
        share = scale * (-current.shape[-1] / current.numel() if batch_statistics else 0.0)
        slope = share * grad_weight * spread
        blend_(grad, scale, current, slope, share * grad_bias - slope * mean)
        return grad, grad_weight, grad_bias, *[None] * 6
