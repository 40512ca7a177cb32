"""Batch norm, neuron and pool as one differentiable operation.

The arithmetic on each channel's few numbers is NumPy's, whose calls cost a fraction of PyTorch's.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from spikewise.ops import bits as packing
from spikewise.ops.jit.buffers import ceil_div, with_channels
from spikewise.ops.jit.vectors import LANES
from spikewise.ops.neuron.cpu import Dynamics, fire, fire_backward
from spikewise.ops.neuron.reference import LIF
from spikewise.ops.norm.cpu import blend_, moments
from spikewise.ops.norm.sharing import sharing_of
from spikewise.ops.pool.cpu import count_pool, max_pool
from spikewise.ops.pool.reference import Pool


def norm_fire_pool(
    current: Tensor, norm: nn.BatchNorm1d | None, neuron: LIF, pool: Pool | None, steps: int
) -> Tensor:
    parameters = (None, None) if norm is None else (norm.weight, norm.bias)
    return _NormFirePool.apply(current.float(), *parameters, norm, Dynamics.of(neuron, steps), pool)


def _statistics(current: Tensor, norm: Any) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance to normalise with. In training they are the batch's, and are tracked."""
    running_mean, running_variance = norm.running_mean.numpy(), norm.running_var.numpy()
    if not norm.training:
        return running_mean, running_variance
    count = current.numel() // current.shape[-1]
    mean, variance = (moment[: norm.num_features] for moment in moments(current))
    if sharing := sharing_of(norm):
        shared = sharing.moments(torch.from_numpy(mean), torch.from_numpy(variance), count)
        mean, variance, count = shared[0].numpy(), shared[1].numpy(), int(shared[2])
    if count == 1:
        raise ValueError("Batch norm needs more than one value per channel to train. Use a larger batch.")
    batches = norm.num_batches_tracked.numpy()
    batches += 1
    momentum = 1 / int(batches) if norm.momentum is None else norm.momentum
    running_mean += momentum * (mean - running_mean)
    running_variance += momentum * (variance * (count / (count - 1)) - running_variance)
    return mean, variance


class _NormFirePool(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, current: Tensor, weight: Any, bias: Any, norm: Any, dynamics: Dynamics, pool: Pool | None
    ) -> Tensor:
        channels = current.shape[-1]
        current = with_channels(current, ceil_div(channels, LANES) * LANES)
        numbers = np.zeros((4, current.shape[-1]), np.float32)
        scale, shift, mean, spread = numbers[:, :channels]
        if norm is None:
            scale[:] = 1
        else:
            mean[:], variance = _statistics(current, norm)
            spread[:] = 1 / np.sqrt(variance + norm.eps)
            scale[:] = weight.detach().numpy() * spread
            shift[:] = bias.detach().numpy() - mean * scale
        bits = fire(current, dynamics, numbers)
        maxima = max_pool(bits) if pool == "max" else None
        ctx.save_for_backward(current, None if maxima is None else bits, maxima)
        ctx.settings = numbers, norm is not None, norm is not None and norm.training, dynamics, pool
        ctx.sharing = None if norm is None else sharing_of(norm)
        if pool == "count":
            return count_pool(bits, channels)
        return packing.unpack(bits if maxima is None else maxima, channels)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        current, bits, maxima = ctx.saved_tensors
        numbers, normalised, by_batch, dynamics, pool = ctx.settings
        channels, width = grad.shape[-1], current.shape[-1]
        grad, sums = fire_backward(with_channels(grad, width), current, dynamics, numbers, pool, bits, maxima)
        if not normalised:
            return with_channels(grad, channels), *[None] * 5
        scale, _, mean, spread = numbers
        grad_bias, grad_weight = sums[0], sums[1] * spread
        count = current.numel() // width
        sums = np.array([grad_bias, grad_weight])
        if ctx.sharing:
            sums[:, :channels] = ctx.sharing.even_out(torch.from_numpy(sums[:, :channels]), count).numpy()
        share = scale * (-1 / count if by_batch else 0.0)
        slope = share * sums[1] * spread
        blend_(grad, current, np.array([scale, slope, share * sums[0] - slope * mean], np.float32))
        parameters = (
            torch.from_numpy(each[:channels].astype(np.float32)) for each in (grad_weight, grad_bias)
        )
        return with_channels(grad, channels), *parameters, None, None, None
