"""Batch norm's own passes over a current [..., C], in Triton."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from spikewise.ops.cuda.launch import (
    TILE,
    kernel,
    launch,
    locate,
    operator,
    own_channels,
    read,
    summing_programs,
    tiling,
)
from spikewise.ops.norm.sharing import sharing_of


@triton.jit
def per_channel(numbers: tl.tensor, CHANNELS: tl.constexpr, LANES: tl.constexpr) -> Any:
    channel = own_channels(LANES)[None, :]
    return read(numbers + channel, channel < CHANNELS)


@triton.jit
def norm_numbers(
    mean: tl.tensor,
    variance: tl.tensor,
    weight: tl.tensor,
    eps: tl.tensor,
    CHANNELS: tl.constexpr,
    LANES: tl.constexpr,
) -> Any:
    """Each channel's mean, 1/σ and weight/σ."""
    exists = own_channels(LANES)[None, :] < CHANNELS
    spread = tl.rsqrt(tl.where(exists, per_channel(variance, CHANNELS, LANES) + eps, 1.0))
    return per_channel(mean, CHANNELS, LANES), spread, per_channel(weight, CHANNELS, LANES) * spread


@kernel
def _sum_powers(
    current: tl.tensor,
    sums: tl.tensor,
    batches: tl.tensor,
    rows: tl.int64,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    # In float64 the variance does not cancel away, and the pass is still bound by memory.
    first, second = tl.zeros((ROWS, LANES), tl.float64), tl.zeros((ROWS, LANES), tl.float64)
    for tile in range(tl.program_id(0), tl.cdiv(rows, ROWS), tl.num_programs(0)):
        offsets, mask = locate(tile, rows, CHANNELS, ROWS, LANES)
        values = read(current + offsets, mask).to(tl.float64)
        first += values
        second += values * values
    own, channel = sums + tl.program_id(0) * (2 * CHANNELS + 1), own_channels(LANES)
    tl.store(own + channel, tl.sum(first, 0), channel < CHANNELS)
    tl.store(own + CHANNELS + channel, tl.sum(second, 0), channel < CHANNELS)
    if tl.program_id(1) == 0:
        tl.store(own + 2 * CHANNELS, tl.where(tl.program_id(0) == 0, rows, 0).to(tl.float64))
        if tl.program_id(0) == 0:
            tl.store(batches, tl.load(batches) + 1)


@operator("sums", "batches")
def sum_powers(current: Tensor, sums: Tensor, batches: Tensor) -> None:
    """Rows of `sums` that add up to each channel's Σx, its Σx², and the count. It counts the batch too."""
    rows = current.numel() // current.shape[-1]
    (_, across), constants = tiling(rows, current.shape[-1], 2 * TILE)
    launch(_sum_powers, (len(sums), across), current, sums, batches, rows, **constants)


@triton.jit
def _track(average: tl.tensor, value: tl.tensor, weight: tl.tensor, mask: tl.tensor) -> None:
    before = tl.load(average, mask, 0.0)
    tl.store(average, before + weight * (value.to(tl.float32) - before), mask)


@kernel
def _finish_moments(
    sums: tl.tensor,
    mean: tl.tensor,
    variance: tl.tensor,
    running_mean: tl.tensor,
    running_variance: tl.tensor,
    batches: tl.tensor,
    momentum: tl.tensor,
    parts: tl.int32,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    channel = own_channels(LANES)
    exists = channel < CHANNELS
    first, second = tl.zeros((ROWS, LANES), tl.float64), tl.zeros((ROWS, LANES), tl.float64)
    for start in range(0, parts, ROWS):
        part = start + tl.arange(0, ROWS)[:, None]
        own, mask = sums + part * (2 * CHANNELS + 1) + channel[None, :], (part < parts) & exists[None, :]
        first += tl.load(own, mask, 0.0)
        second += tl.load(own + CHANNELS, mask, 0.0)
    count = tl.load(sums + 2 * CHANNELS)
    centre = tl.sum(first, 0) / count
    scatter = tl.sum(second, 0) / count - centre * centre
    scatter = tl.where(scatter < 0, 0.0, scatter)
    tl.store(mean + channel, centre, exists)
    tl.store(variance + channel, scatter, exists)
    weight = tl.where(momentum < 0, 1.0 / tl.load(batches).to(tl.float32), momentum)
    _track(running_mean + channel, centre, weight, exists)
    _track(running_variance + channel, scatter * (count / (count - 1)), weight, exists)


@operator("mean", "variance", "running_mean", "running_variance")
def finish_moments(
    sums: Tensor,
    mean: Tensor,
    variance: Tensor,
    running_mean: Tensor,
    running_variance: Tensor,
    batches: Tensor,
    momentum: float | None,
) -> None:
    tensors = sums, mean, variance, running_mean, running_variance, batches
    weight, grid = -1.0 if momentum is None else float(momentum), (1, -(-len(mean) // 8))
    launch(_finish_moments, grid, *tensors, weight, len(sums), CHANNELS=len(mean), ROWS=128, LANES=8)


def statistics(current: Tensor, norm: Any) -> tuple[Tensor, Tensor]:
    """The mean and variance to normalise with. In training they are the batch's, and are tracked."""
    if not norm.training:
        return norm.running_mean, norm.running_var
    channels, batches = current.shape[-1], norm.num_batches_tracked
    shape = summing_programs(current.numel(), channels), 2 * channels + 1
    sums = current.new_empty(shape, dtype=torch.float64)
    sum_powers(current, sums, batches)
    if (sharing := sharing_of(norm)) is not None:
        sums = sharing.sum(sums.sum(0))[None]
    mean, variance = torch.empty_like(norm.running_mean), torch.empty_like(norm.running_var)
    finish_moments(sums, mean, variance, norm.running_mean, norm.running_var, batches, norm.momentum)
    return mean, variance


@kernel
def _recentre(
    grad: tl.tensor,
    current: tl.tensor,
    sums: tl.tensor,
    mean: tl.tensor,
    variance: tl.tensor,
    weight: tl.tensor,
    eps: tl.tensor,
    rows: tl.int64,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    centre, spread, scale = norm_numbers(mean, variance, weight, eps, CHANNELS, LANES)
    share = scale / rows.to(tl.float32)
    offset = per_channel(sums, CHANNELS, LANES) * share
    slope = per_channel(sums + CHANNELS, CHANNELS, LANES) * share * spread
    offsets, mask = locate(tl.program_id(0), rows, CHANNELS, ROWS, LANES)
    through_moments = offset + (read(current + offsets, mask) - centre) * slope
    tl.store(grad + offsets, read(grad + offsets, mask) - through_moments, mask)


@operator("grad")
def recentre(
    grad: Tensor, current: Tensor, sums: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, eps: float
) -> None:
    """Add to `grad` what passes through the batch's moments. `sums` are the bias's and weight's gradients."""
    rows = current.numel() // len(mean)
    grid, constants = tiling(rows, len(mean), 2 * TILE)
    launch(_recentre, grid, grad, current, sums, mean, variance, weight, eps, rows, **constants)
