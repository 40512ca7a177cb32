"""The Triton kernels as differentiable operations. Nothing here waits for the device."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from spikewise.ops.attention.cuda import attend, attend_backward
from spikewise.ops.cuda.launch import summing_programs
from spikewise.ops.neuron.cuda import fire, fire_backward
from spikewise.ops.norm.cuda import recentre, statistics
from spikewise.ops.norm.sharing import sharing_of
from spikewise.ops.pool.cuda import pool_trains
from spikewise.ops.pool.reference import Pool, pooled_space


def norm_fire_pool(
    current: Tensor,
    norm: Any,
    neuron: Any,
    pool: Pool | None,
    steps: int,
    dtype: torch.dtype,
    membrane: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The output in `dtype`. Given a `membrane`, it also returns the next, and is not differentiable."""
    current = current.contiguous()
    numbers = (None,) * 4 if norm is None else (*statistics(current.detach(), norm), norm.weight, norm.bias)
    leak, gain = (0.0, 1.0) if neuron.tau is None else (1.0, 1 / neuron.tau)
    eps = 0.0 if norm is None else float(norm.eps)
    dynamics = [eps, leak, gain, float(neuron.threshold), float(neuron.surrogate.sharpness)]
    if membrane is not None:
        before = membrane.float().contiguous()
        after = torch.empty_like(before)
        return _forward(current, numbers, dynamics, pool, steps, dtype, before, after)[0], after
    by_batch, sharing = (False, None) if norm is None else (norm.training, sharing_of(norm))
    return _NormFirePool.apply(current, *numbers, dynamics, pool, steps, dtype, by_batch, sharing), None


def _forward(
    current: Tensor,
    numbers: tuple[Tensor | None, ...],
    dynamics: list[float],
    pool: Pool | None,
    steps: int,
    dtype: torch.dtype,
    before: Tensor | None = None,
    after: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The output, and a max pool's winners. Spikes before a pool exist only as bits."""
    _, *shape = current.shape
    if pool is None:
        spikes = current.new_empty((steps, *shape), dtype=dtype)
    else:
        spikes = current.new_empty((1, *shape), dtype=torch.uint8 if steps <= 8 else torch.int32)
    fire(current, spikes, before, after, *numbers, dynamics, steps)
    if pool is None:
        return spikes, None
    pooled = current.new_empty((steps, shape[0], *pooled_space(shape[1:-1]), shape[-1]), dtype=dtype)
    winners = torch.empty_like(pooled, dtype=torch.uint8) if pool == "max" else None
    pool_trains(spikes, pooled, winners)
    return pooled, winners


class _NormFirePool(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        current: Tensor,
        mean: Tensor | None,
        variance: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        dynamics: list[float],
        pool: Pool | None,
        steps: int,
        dtype: torch.dtype,
        by_batch: bool,
        sharing: Any,
    ) -> Tensor:
        output, winners = _forward(current, (mean, variance, weight, bias), dynamics, pool, steps, dtype)
        ctx.save_for_backward(current, winners, mean, variance, weight, bias)
        ctx.settings = dynamics, pool is not None, by_batch, sharing
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        current, winners, *numbers = ctx.saved_tensors
        dynamics, pooled, by_batch, sharing = ctx.settings
        channels, grad_current, parts = current.shape[-1], torch.empty_like(current), None
        if numbers[0] is not None:
            parts = numbers[0].new_empty((summing_programs(current.numel(), channels), 2, channels))
        fire_backward(current, grad.contiguous(), winners, grad_current, parts, *numbers, dynamics, pooled)
        if parts is None:
            return grad_current, *[None] * 10
        sums = parts.sum(0)
        if by_batch:
            shared = sums if sharing is None else sharing.even_out(sums, current.numel() // channels)
            recentre(grad_current, current, shared, *numbers[:3], dynamics[0])
        return grad_current, None, None, sums[1], sums[0], *[None] * 6


def attention(qkv: Tensor, heads: int, alpha: float, gain: float | Tensor, shift: float | Tensor) -> Tensor:
    """The current in float32. No gradient reaches `gain` and `shift`."""
    affine = [
        each.float() if isinstance(each, Tensor) else qkv.new_full((), each, dtype=torch.float32)
        for each in (gain, shift)
    ]
    return _Attend.apply(qkv.contiguous(), *affine, float(alpha), heads)


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, qkv: Tensor, gain: Tensor, shift: Tensor, alpha: float, heads: int) -> Tensor:
        ctx.save_for_backward(qkv, gain, shift)
        ctx.settings = alpha, heads
        current = qkv.new_empty((*qkv.shape[:-1], qkv.shape[-1] // 3), dtype=torch.float32)
        attend(qkv, current, gain, shift, alpha, heads)
        return current

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        qkv, gain, shift = ctx.saved_tensors
        grad_qkv = torch.empty_like(qkv)
        attend_backward(qkv, grad.contiguous(), grad_qkv, gain, shift, *ctx.settings)
        return grad_qkv, None, None, None, None
