"""Batch norm, neuron and pool as one differentiable operation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from spikewise.ops import bits as packing
from spikewise.ops.channels import whole_groups, with_channels
from spikewise.ops.jit.buffers import empty
from spikewise.ops.neuron.cpu import Dynamics, fire, fire_backward
from spikewise.ops.neuron.reference import LIF
from spikewise.ops.norm.cpu import OFFSET, SLOPE, Batch, Lines, blend_, settle, settle_gradient, sum_powers
from spikewise.ops.norm.sharing import sharing_of
from spikewise.ops.pool.cpu import count_pool, max_pool
from spikewise.ops.pool.reference import Pool

RUNNING = Batch(None, 0, 0)


class _Settings(NamedTuple):
    channels: int
    norm: Any
    dynamics: Dynamics
    pool: Pool | None
    recompute: Callable[..., Tensor] | None


def norm_fire_pool(
    current: Tensor,
    norm: Any,
    neuron: LIF,
    pool: Pool | None,
    steps: int,
    synapse_bias: Tensor | None = None,
    recompute: Callable[..., Tensor] | None = None,
) -> Tensor:
    """A norm takes `synapse_bias` into its shift, and ignores channels of padding.

    Given `recompute`, which is called as `Plan.respond` is, the current is made again instead of kept.
    """
    weight, bias = (None, None) if norm is None else (norm.weight, norm.bias)
    channels = current.shape[-1] if weight is None else weight.shape[0]
    settings = _Settings(channels, norm, Dynamics.of(neuron, steps), pool, recompute)
    return _NormFirePool.apply(current.float(), weight, bias, synapse_bias, settings)


def _batch(lines: Lines, current: Tensor, norm: Any) -> Batch:
    partials, count = sum_powers(lines, current), current.numel() // current.shape[-1]
    if sharing := sharing_of(norm):
        means, total = sharing.mean(partials.sum(0)[:, : len(norm.weight)] / count, count)
        partials, count = with_channels(means * total, current.shape[-1])[None], int(total)
    if count == 1:
        raise ValueError("Batch norm needs more than one value per channel to train. Use a larger batch.")
    return Batch(partials, partials.shape[0], count)


class _NormFirePool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, current: Tensor, weight: Any, bias: Any, added: Any, settings: _Settings) -> Tensor:
        (channels, norm, dynamics, pool, recompute), width = settings, current.shape[-1]
        current, numbers = with_channels(current, whole_groups(channels)), None
        lines = Lines.of(current.shape, pool is not None)
        if norm is not None:
            batch = _batch(lines, current, norm) if norm.training else RUNNING
            numbers = settle(lines, batch, norm, weight, bias, added)
            ctx.by_batch, ctx.sharing = norm.training, sharing_of(norm)
        spikes = fire(lines, current, dynamics, numbers, packed=pool is not None)
        maxima = max_pool(spikes) if pool == "max" else None
        ctx.save_for_backward(None if recompute else current, None if maxima is None else spikes, maxima)
        # A later stage's current is alive at the step's peak anyway, so one backward pass can have it.
        ctx.spare = [current] if recompute and lines.frames > 1 else []
        ctx.kept = settings, lines, numbers, width
        if pool == "count":
            return count_pool(spikes, channels)
        return with_channels(spikes, channels) if maxima is None else packing.unpack(maxima, channels)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        current, bits, maxima = ctx.saved_tensors
        (channels, _, dynamics, pool, recompute), lines, numbers, width = ctx.kept
        if recompute:
            current = ctx.spare.pop().detach() if ctx.spare else recompute()
        grad_spikes = with_channels(grad, lines.channels)
        # A current that can be made again gives its memory to its gradient.
        grad = current if recompute else empty(current.shape)
        partials = fire_backward(lines, grad_spikes, current, dynamics, numbers, pool, bits, maxima, grad)
        if numbers is None:
            return with_channels(grad, channels), None, None, None, None
        count, grads = current.numel() // lines.channels, empty((3, channels))
        share = 1 / count if ctx.by_batch else 0.0
        settle_gradient(lines, partials, share, numbers, grads)
        if ctx.sharing:
            settle_gradient(lines, None, share, numbers, ctx.sharing.even_out(grads[:2], count))
        if ctx.by_batch and recompute:
            recompute(numbers[SLOPE], numbers[OFFSET], onto=grad, out=grad)
        elif ctx.by_batch:
            blend_(lines, grad, current, numbers)
        grad_bias, grad_weight, grad_added = grads.unbind()
        has_added = ctx.needs_input_grad[3]
        return with_channels(grad, width), grad_weight, grad_bias, grad_added if has_added else None, None
