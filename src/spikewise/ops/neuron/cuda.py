"""The built-in neuron over all steps in Triton, behind batch norm's scale and shift.

Membranes live in registers, in float32. The backward pass recomputes them from the current.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from spikewise.ops.cuda.launch import TILE, kernel, launch, locate, operator, own_channels, read, tiling
from spikewise.ops.norm.cuda import norm_numbers, per_channel
from spikewise.ops.pool.cuda import unpool, volume_of


@triton.jit
def _advance(
    current: tl.tensor, membrane: tl.tensor, leak: tl.tensor, gain: tl.tensor, threshold: tl.tensor
) -> Any:
    """The charge before the reset, and the membrane after it."""
    charged = membrane + (current - leak * membrane) * gain
    return charged, tl.where(charged >= threshold, 0.0, charged)


@kernel
def _fire(
    current: tl.tensor,
    spikes: tl.tensor,
    before: tl.tensor,
    after: tl.tensor,
    mean: tl.tensor,
    variance: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    eps: tl.tensor,
    leak: tl.tensor,
    gain: tl.tensor,
    threshold: tl.tensor,
    rows: tl.int64,
    STEPS: tl.constexpr,
    HELD: tl.constexpr,
    PACKED: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    offsets, mask = locate(tl.program_id(0), rows, CHANNELS, ROWS, LANES)
    if mean is not None:
        centre, _, scale = norm_numbers(mean, variance, weight, eps, CHANNELS, LANES)
        shift = per_channel(bias, CHANNELS, LANES)
    membrane, train = tl.zeros((ROWS, LANES), tl.float32), tl.zeros((ROWS, LANES), tl.int32)
    if before is not None:
        membrane = read(before + offsets, mask)
    for step in tl.static_range(STEPS):
        if step == 0 or not HELD:
            drive = read(current + offsets + step * rows * CHANNELS, mask)
            if mean is not None:
                drive = (drive - centre) * scale + shift
        charged, membrane = _advance(drive, membrane, leak, gain, threshold)
        if PACKED:
            train |= (charged >= threshold).to(tl.int32) << step
        else:
            tl.store(
                spikes + offsets + step * rows * CHANNELS, tl.where(charged >= threshold, 1.0, 0.0), mask
            )
    if PACKED:
        tl.store(spikes + offsets, train, mask)
    if after is not None:
        tl.store(after + offsets, membrane, mask)


@operator("spikes", "after")
def fire(
    current: Tensor,
    spikes: Tensor,
    before: Tensor | None,
    after: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    dynamics: list[float],
    steps: int,
) -> None:
    """Integer `spikes` are trains. A current of one step is held. `dynamics` run from eps to sharpness."""
    frames, channels = len(current), current.shape[-1]
    rows = current.numel() // (frames * channels)
    grid, constants = tiling(rows, channels)
    arguments = current, spikes, before, after, mean, variance, weight, bias, *dynamics[:4], rows
    launch(_fire, grid, *arguments, steps, frames == 1, not spikes.is_floating_point(), **constants)


@kernel
def _fire_backward(
    current: tl.tensor,
    grad: tl.tensor,
    winners: tl.tensor,
    grad_current: tl.tensor,
    sums: tl.tensor,
    mean: tl.tensor,
    variance: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    eps: tl.tensor,
    leak: tl.tensor,
    gain: tl.tensor,
    threshold: tl.tensor,
    sharpness: tl.tensor,
    rows: tl.int64,
    batch: tl.int64,
    depth: tl.int32,
    height: tl.int32,
    width: tl.int32,
    STEPS: tl.constexpr,
    HELD: tl.constexpr,
    POOLED_DIMS: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    if mean is not None:
        centre, spread, scale = norm_numbers(mean, variance, weight, eps, CHANNELS, LANES)
        shift = per_channel(bias, CHANNELS, LANES)
    zeros = tl.zeros((ROWS, LANES), tl.float32)
    for_bias, for_weight = zeros, zeros
    for tile in range(tl.program_id(0), tl.cdiv(rows, ROWS), tl.num_programs(0)):
        offsets, mask = locate(tile, rows, CHANNELS, ROWS, LANES)
        membrane = zeros
        history = ()  # type: Any
        for step in tl.static_range(STEPS):
            if step == 0 or not HELD:
                drive = read(current + offsets + step * rows * CHANNELS, mask)
                centred = drive
                if mean is not None:
                    centred = drive - centre
                    drive = centred * scale + shift
            charged, membrane = _advance(drive, membrane, leak, gain, threshold)
            history = history + ((charged, centred),)  # noqa: RUF005  Triton has no starred tuples.
        carried, total = zeros, zeros
        for step in tl.static_range(STEPS - 1, -1, -1):
            charged, centred = history[step]
            if POOLED_DIMS:
                incoming = unpool(
                    grad, winners, step, tile, mask, batch, depth, height, width,
                    POOLED_DIMS, CHANNELS, ROWS, LANES,
                )  # fmt: skip
            else:
                incoming = read(grad + offsets + step * rows * CHANNELS, mask)
            tail = tl.exp(-tl.abs((charged - threshold) * sharpness))
            slope = tail * sharpness / ((1 + tail) * (1 + tail))
            grad_charged = incoming * slope + tl.where(charged >= threshold, 0.0, carried)
            carried = grad_charged * (1 - leak * gain)
            total += grad_charged * gain
            if step == 0 or not HELD:
                if mean is not None:
                    for_bias += total
                    for_weight += total * centred
                    total *= scale
                tl.store(grad_current + offsets + step * rows * CHANNELS, total, mask)
                total = zeros
    if mean is not None:
        channel = own_channels(LANES)
        own = sums + tl.program_id(0) * (2 * CHANNELS) + channel
        tl.store(own, tl.sum(for_bias, 0), channel < CHANNELS)
        tl.store(own + CHANNELS, tl.sum(for_weight * spread, 0), channel < CHANNELS)


@operator("grad_current", "sums")
def fire_backward(
    current: Tensor,
    grad: Tensor,
    winners: Tensor | None,
    grad_current: Tensor,
    sums: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    dynamics: list[float],
    pooled: bool,
) -> None:
    """The gradients with the moments held fixed. `sums` [parts, 2, C] add up to the bias's and weight's."""
    frames, steps, channels = len(current), len(grad), current.shape[-1]
    rows = current.numel() // (frames * channels)
    # Every step's charge is kept in registers, so longer trains get smaller tiles.
    (tiles, across), constants = tiling(rows, channels, TILE // (2 if steps <= 8 else 8))
    tensors = current, grad, winners, grad_current, sums, mean, variance, weight, bias
    sizes = rows, current.shape[1] if pooled else 1, *volume_of(current)
    grid, dims = (tiles if sums is None else len(sums), across), current.ndim - 3 if pooled else 0
    launch(_fire_backward, grid, *tensors, *dynamics, *sizes, steps, frames == 1, dims, **constants)
