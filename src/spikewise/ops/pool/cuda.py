"""Pools of packed spikes in Triton, and the way back for their gradients.

A neuron's train is one integer with step t in bit t. Along an axis, the window at w covers taps 0, 1 and 2
at 2w − 1, 2w and 2w + 1, and a cell covers taps 1 and 2. An axis that the data lack has tap 1 alone.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from spikewise.ops.cuda.launch import kernel, launch, locate, operator, own_channels, read, tiling


def volume_of(activations: Tensor) -> tuple[int, ...]:
    return (1, 1, 1, *activations.shape[2:-1])[-3:]


@triton.jit
def _half(length: tl.tensor) -> Any:
    return (length + 1) >> 1


@triton.jit
def _place(tile: tl.tensor, depth: tl.tensor, height: tl.tensor, width: tl.tensor, ROWS: tl.constexpr) -> Any:
    """Each row's sample, z, y and x. Only the tile's first row pays for a 64-bit division."""
    first, volume = tl.cast(tile, tl.int64) * ROWS, depth * height * width
    position = (first % volume).to(tl.int32) + tl.arange(0, ROWS)[:, None]
    line = position // width
    plane = line // height
    return first // volume + plane // depth, plane % depth, line - plane * height, position - line * width


@triton.jit
def _within(index: tl.tensor, length: tl.tensor) -> Any:
    return (index >= 0) & (index < length)


@kernel
def _pool(
    trains: tl.tensor,
    pooled: tl.tensor,
    winners: tl.tensor,
    rows: tl.int64,
    depth: tl.int32,
    height: tl.int32,
    width: tl.int32,
    STEPS: tl.constexpr,
    DIMS: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    # A tile's steps are neighbours in the grid, so they find its trains in the cache.
    tile, step = tl.program_id(0) // STEPS, tl.program_id(0) % STEPS
    offsets, mask = locate(tile, rows, CHANNELS, ROWS, LANES)
    item, z, y, x = _place(tile, _half(depth), _half(height), _half(width), ROWS)
    middle = (((item * depth + 2 * z) * height + 2 * y) * width + 2 * x) * CHANNELS
    middle += trains + own_channels(LANES)[None, :]
    FIRST: tl.constexpr = 1 if winners is None else 0
    result = tl.zeros((ROWS, LANES), tl.int32)
    for dz in tl.static_range(FIRST if DIMS > 2 else 1, 3 if DIMS > 2 else 2):
        for dy in tl.static_range(FIRST if DIMS > 1 else 1, 3 if DIMS > 1 else 2):
            line = mask & _within(2 * z + dz - 1, depth) & _within(2 * y + dy - 1, height)
            start = middle + (((dz - 1) * height + dy - 1) * width).to(tl.int64) * CHANNELS
            for dx in tl.static_range(FIRST, 3):
                inside = line & _within(2 * x + dx - 1, width)
                spike = (tl.load(start + (dx - 1) * CHANNELS, inside, 0).to(tl.int32) >> step) & 1
                if winners is None:
                    result += spike
                else:
                    # As in PyTorch, the winner is the first spike, or the first position if there is none.
                    rank = spike * 32 + (31 - (9 * dz + 3 * dy + dx))
                    result = tl.maximum(result, tl.where(inside, rank, 0))
    offsets += step * rows * CHANNELS
    if winners is not None:
        tl.store(winners + offsets, 31 - (result & 31), mask)
        result = result >> 5
    tl.store(pooled + offsets, result.to(tl.float32), mask)


@operator("pooled", "winners")
def pool_trains(trains: Tensor, pooled: Tensor, winners: Tensor | None) -> None:
    """Trains [1, B, *space, C] -> counts, or with `winners` the maxima and the tap that gave each."""
    steps, channels = len(pooled), pooled.shape[-1]
    rows = pooled.numel() // (steps * channels)
    (tiles, across), constants = tiling(rows, channels)
    arguments = trains, pooled, winners, rows, *volume_of(trains)
    launch(_pool, (tiles * steps, across), *arguments, STEPS=steps, DIMS=trains.ndim - 3, **constants)


@triton.jit
def unpool(
    grad: tl.tensor,
    winners: tl.tensor,
    step: tl.tensor,
    tile: tl.tensor,
    mask: tl.tensor,
    batch: tl.tensor,
    depth: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    DIMS: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
) -> Any:
    """The gradient of a tile of spikes. Each gathers it from its cell, or from the windows that it won."""
    item, z, y, x = _place(tile, depth, height, width, ROWS)
    plane = (step * batch + item) * _half(depth) + (z >> 1)
    own = ((plane * _half(height) + (y >> 1)) * _half(width) + (x >> 1)) * CHANNELS
    own += own_channels(LANES)[None, :]
    if winners is None:
        routed = read(grad + own, mask)
    else:
        routed = tl.zeros((ROWS, LANES), tl.float32)
        own_tap = 13 + 9 * (z & 1) + 3 * (y & 1) + (x & 1)
        # An odd position is also tap 0 of the next window along that axis.
        for dz in tl.static_range(2 if DIMS > 2 else 1):
            for dy in tl.static_range(2 if DIMS > 1 else 1):
                for dx in tl.static_range(2):
                    inside = mask & _shares(z, dz, depth) & _shares(y, dy, height) & _shares(x, dx, width)
                    window = own + ((dz * _half(height) + dy) * _half(width) + dx).to(tl.int64) * CHANNELS
                    winner = tl.load(winners + window, inside, 31).to(tl.int32)
                    won = winner == own_tap - 2 * (9 * dz + 3 * dy + dx)
                    routed += tl.where(won, read(grad + window, inside), 0.0)
    return routed


@triton.jit
def _shares(index: tl.tensor, ahead: tl.constexpr, length: tl.tensor) -> Any:
    """Whether a position lies in its own window (0), or in the next one (1)."""
    return ((index & 1) >= ahead) & (index + ahead < length)
