"""Batch norm's own passes over a current [..., C], where C is a multiple of 8.

These and the neuron's kernels see the current as lines of whole positions, with each channel's
numbers repeated to a line's length, so that one flat loop serves 8 channels as well as 1,536.
"""

import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from spikewise.errors import SpikewiseError
from spikewise.ops.jit.buffers import empty, largest_divisor, split
from spikewise.ops.jit.launch import items_of, kernel
from spikewise.ops.jit.pointers import Doubles, Floats, Ints, at, given, inline, subroutine
from spikewise.ops.jit.vectors import LANES, add_to, clear, fma, load, store

LINE_FLOATS = 1024
SCALE, SHIFT, MEAN, SPREAD, SLOPE, OFFSET = range(6)
"""The lines of a norm's numbers. The last two are for the backward pass."""


class Lines(NamedTuple):
    frames: int
    total: int
    """In one frame. A task takes its lines from every frame."""
    size: int
    """In floats."""
    tasks: int
    each: int
    channels: int

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def of(shape: torch.Size, along_x: bool = False) -> "Lines":
        if len(shape) < 2:
            raise SpikewiseError(f"A layer takes [steps, batch, ...], but received {list(shape)}.")
        positions, channels = math.prod(shape[1:-1]), shape[-1]
        width = shape[-2] if along_x else largest_divisor(positions, LINE_FLOATS // channels)
        total, size = positions // width, width * channels
        return Lines(shape[0], total, size, *split(total, shape[0] * size // LANES), channels)

    def new_partials(self) -> Tensor:
        """Two sums for each task and channel."""
        return empty((self.tasks, 2, self.channels), torch.float64)


@inline
def lines_of(task: int, lines: Lines) -> range:
    return items_of(task, lines.each, lines.total)


@subroutine
def hand_in(task: int, lines: Lines, sums: Floats, partials: Doubles) -> None:
    """Add up two lines of sums by channel."""
    for part in range(2):
        line, own = at(sums, part * lines.size), at(partials, (2 * task + part) * lines.channels)
        for first in range(lines.channels, lines.size, lines.channels):
            for channel in range(0, lines.channels, LANES):
                add_to(line, channel, load(line, first + channel))
        for channel in range(lines.channels):
            own[channel] = line[channel]


@subroutine
def _add_up(partials: Doubles, tasks: int, channels: int) -> None:
    for task in range(1, tasks):
        for entry in range(2 * channels):
            partials[entry] += partials[2 * task * channels + entry]


@subroutine
def _repeat(source: Floats, channels: int, line: Floats, size: int) -> None:
    for first in range(0, size, channels):
        for channel in range(0, channels, LANES):
            store(line, first + channel, load(source, channel))


class Job(NamedTuple):
    lines: Lines
    current: Floats
    partials: Doubles = None
    numbers: Floats = None
    grad: Floats = None


@kernel(Job)
def _sum_powers(task: int, jobs: Any, scratch: Floats) -> None:
    job, own = jobs[0], lines_of(task, jobs[0].lines)
    size, channels = job.lines.size, job.lines.channels
    # Summing around one of the values keeps the variance from cancelling away in float32.
    pivots, partials = at(scratch, 2 * size), at(job.partials, 2 * task * channels)
    _repeat(at(job.current, own.start * size), channels, pivots, size)
    clear(scratch, 2 * size)
    for frame in range(job.lines.frames):
        for line in own:
            current = at(job.current, (frame * job.lines.total + line) * size)
            for offset in range(0, size, LANES):
                centred = load(current, offset) - load(pivots, offset)
                add_to(scratch, offset, centred)
                add_to(scratch, size + offset, centred * centred)
    hand_in(task, job.lines, scratch, job.partials)
    count = float(job.lines.frames * len(own) * size // channels)
    for channel in range(channels):
        centred = partials[channel]
        partials[channel] = centred + count * pivots[channel]
        partials[channels + channel] += (centred + partials[channel]) * pivots[channel]


def sum_powers(lines: Lines, current: Tensor) -> Tensor:
    """Partial sums of each channel's values and of their squares."""
    partials = lines.new_partials()
    _sum_powers(lines.tasks, Job(lines, current, partials), 3 * lines.size)
    return partials


class Batch(NamedTuple):
    """The sums over this many `values` of each channel."""

    partials: Doubles
    tasks: int
    values: int


class SettleJob(NamedTuple):
    lines: Lines
    batch: Batch
    """Without partials, the running statistics serve."""
    features: int
    weight: Floats
    bias: Floats
    synapse_bias: Floats
    running_mean: Floats
    running_variance: Floats
    batches: Ints
    momentum: float
    """Below 0 for a plain average."""
    eps: float
    numbers: Floats


@kernel(SettleJob)
def _settle(task: int, jobs: Any, scratch: Floats) -> None:
    job, (sums, tasks, count) = jobs[0], jobs[0].batch
    size, channels, numbers = job.lines.size, job.lines.channels, job.numbers
    if given(sums):
        _add_up(sums, tasks, channels)
        job.batches[0] += 1
    momentum = 1 / job.batches[0] if job.momentum < 0 else job.momentum
    clear(numbers, (OFFSET + 1) * size)
    for channel in range(job.features):
        added = float(job.synapse_bias[channel]) if given(job.synapse_bias) else 0.0
        mean, variance = job.running_mean[channel] - added, float(job.running_variance[channel])
        if given(sums):
            running_mean, running_variance, mean = mean, variance, sums[channel] / count
            variance = max(sums[channels + channel] / count - mean * mean, 0.0)
            job.running_mean[channel] += momentum * (mean - running_mean)
            job.running_variance[channel] += momentum * (variance * count / (count - 1) - running_variance)
        spread = 1 / math.sqrt(variance + job.eps)
        numbers[SCALE * size + channel] = job.weight[channel] * spread
        numbers[SHIFT * size + channel] = job.bias[channel] - mean * numbers[SCALE * size + channel]
        numbers[MEAN * size + channel], numbers[SPREAD * size + channel] = mean, spread
    for line in (SCALE, SHIFT, MEAN):
        _repeat(at(numbers, line * size), channels, at(numbers, line * size), size)


def settle(
    lines: Lines, batch: Batch, norm: Any, weight: Tensor, bias: Tensor, synapse_bias: Tensor | None
) -> Tensor:
    """The numbers that normalise a current which still lacks `synapse_bias`. A batch is tracked."""
    numbers, momentum = empty((OFFSET + 1, lines.size)), -1.0 if norm.momentum is None else norm.momentum
    running = norm.running_mean, norm.running_var, norm.num_batches_tracked, momentum
    _settle(
        1, SettleJob(lines, batch, weight.shape[0], weight, bias, synapse_bias, *running, norm.eps, numbers)
    )
    return numbers


class GradientJob(NamedTuple):
    lines: Lines
    partials: Doubles
    """Of the gradient g of the normalised current, and of g·(current − mean). If None, `grads` is known."""
    share: float
    """Each value's weight in the statistics: 0 if they are the running ones."""
    features: int
    numbers: Floats
    grads: Floats
    """Of the bias, the weight and the synapse's bias."""


@kernel(GradientJob)
def _settle_gradient(task: int, jobs: Any, scratch: Floats) -> None:
    job = jobs[0]
    size, channels, numbers, grads = job.lines.size, job.lines.channels, job.numbers, job.grads
    if given(job.partials):
        _add_up(job.partials, job.lines.tasks, channels)
    for channel in range(job.features):
        scale, spread = numbers[SCALE * size + channel], numbers[SPREAD * size + channel]
        if given(job.partials):
            grads[channel] = job.partials[channel]
            grads[job.features + channel] = job.partials[channels + channel] * spread
            grads[2 * job.features + channel] = 0.0 if job.share else job.partials[channel] * scale
        slope = -job.share * scale * grads[job.features + channel] * spread
        offset = -job.share * scale * grads[channel] - slope * numbers[MEAN * size + channel]
        numbers[SLOPE * size + channel], numbers[OFFSET * size + channel] = slope, offset
    for line in (SLOPE, OFFSET):
        _repeat(at(numbers, line * size), channels, at(numbers, line * size), size)


def settle_gradient(
    lines: Lines, partials: Tensor | None, share: float, numbers: Tensor, grads: Tensor
) -> None:
    _settle_gradient(1, GradientJob(lines, partials, share, grads.shape[1], numbers, grads))


@kernel(Job)
def _blend(task: int, jobs: Any, scratch: Floats) -> None:
    job, size = jobs[0], jobs[0].lines.size
    slopes, offsets = at(job.numbers, SLOPE * size), at(job.numbers, OFFSET * size)
    for frame in range(job.lines.frames):
        for line in lines_of(task, job.lines):
            start = (frame * job.lines.total + line) * size
            current, grad = at(job.current, start), at(job.grad, start)
            for here in range(0, size, LANES):
                add_to(grad, here, fma(load(current, here), load(slopes, here), load(offsets, here)))


def blend_(lines: Lines, grad: Tensor, current: Tensor, numbers: Tensor) -> None:
    """Add current·slope + offset: the gradient through a batch's statistics."""
    _blend(lines.tasks, Job(lines, current, None, numbers, grad))
