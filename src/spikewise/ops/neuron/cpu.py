"""The built-in neuron over all steps, behind a per-channel scale and shift.

Nothing but bits is kept of the forward pass: the backward pass recomputes the membranes.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from spikewise.ops.jit.buffers import empty
from spikewise.ops.jit.launch import kernel
from spikewise.ops.jit.pointers import Bytes, Doubles, Floats, at, cast, given, inline, subroutine
from spikewise.ops.jit.vectors import (
    LANES,
    WIDE,
    add_to,
    at_least,
    clear,
    exp2,
    fma,
    for_lengths,
    length,
    load_like,
    magnitude,
    store,
    store_bits,
    where,
    widest,
)
from spikewise.ops.neuron.reference import LIF
from spikewise.ops.norm.cpu import MEAN, SCALE, SHIFT, Lines, hand_in, lines_of
from spikewise.ops.pool.cpu import Volume, unpool_counts, unpool_maxima
from spikewise.ops.pool.reference import Pool

LOG2_E = math.log2(math.e)
FLATTEST = 40.0
"""The surrogate's slope stops falling at 2⁻⁴⁰, well before its products turn denormal and slow."""


class Dynamics(NamedTuple):
    """h = v + (x − leak·v)·gain, for `steps` steps."""

    steps: int
    leak: float = 0.0
    gain: float = 1.0
    threshold: float = 1.0
    sharpness: float = 1.0

    @staticmethod
    @functools.cache
    def of(neuron: LIF, steps: int) -> "Dynamics":
        leak, gain = (0.0, 1.0) if neuron.tau is None else (1.0, 1 / neuron.tau)
        return Dynamics(steps, leak, gain, neuron.threshold, neuron.surrogate.sharpness)  # type: ignore[attr-defined]


@inline
def advance(dynamics: Dynamics, current: Any, membrane: Any) -> tuple[Any, Any, Any]:
    """A vector of neurons' spikes as bits, their charge before the reset, and their membrane after it."""
    # The leak is 0 or 1, so this fused product rounds exactly as the reference's subtraction does.
    charged = membrane + fma(membrane, -dynamics.leak, current) * dynamics.gain
    spikes = at_least(charged, dynamics.threshold)
    return spikes, charged, where(spikes, 0.0, charged)


@inline
def _slope(dynamics: Dynamics, charged: Any) -> Any:
    power = magnitude(charged - dynamics.threshold) * (dynamics.sharpness * LOG2_E)
    tail = exp2(0.0 - where(at_least(power, FLATTEST), FLATTEST, power))
    return tail * dynamics.sharpness / ((tail + 1.0) * (tail + 1.0))


class Job(NamedTuple):
    lines: Lines
    dynamics: Dynamics
    current: Floats
    """With one frame, it is held for all steps."""
    numbers: Floats
    bits: Bytes
    spikes: Floats = None
    """Receives the spikes in place of `bits`."""
    membrane: Floats = None
    new_membrane: Floats = None


@inline
def _start(lines: Lines, step: int, line: int) -> int:
    return ((step * lines.total if lines.frames > 1 else 0) + line) * lines.size


@inline
def _normalised(zero: Any, job: Job, start: int, offset: int) -> Any:
    current, size = load_like(job.current, start + offset, zero), job.lines.size
    if not given(job.numbers):
        return current
    numbers = at(job.numbers, offset)
    return fma(current, load_like(numbers, SCALE * size, zero), load_like(numbers, SHIFT * size, zero))


@subroutine
def _fire_line(zero: Any, job: Job, line: int) -> None:
    size = job.lines.size
    for offset in range(0, size, length(zero)):
        membrane = load_like(job.membrane, line * size + offset, zero) if given(job.membrane) else zero
        for step in range(job.dynamics.steps):
            current = _normalised(zero, job, _start(job.lines, step, line), offset)
            spikes, _, membrane = advance(job.dynamics, current, membrane)
            target = (step * job.lines.total + line) * size + offset
            if given(job.bits):
                store_bits(job.bits, target >> 3, spikes, zero)
            else:
                store(job.spikes, target, where(spikes, 1.0, zero))
        if given(job.new_membrane):
            store(job.new_membrane, line * size + offset, membrane)


_fire_lanes = for_lengths((LANES, WIDE), _fire_line)


@kernel(Job)
def _fire(task: int, jobs: Any, scratch: Floats) -> None:
    for line in lines_of(task, jobs[0].lines):
        _fire_lanes(widest(jobs[0].lines.size), jobs[0], line)


def fire(
    lines: Lines,
    current: Tensor,
    dynamics: Dynamics,
    numbers: Tensor | None,
    membrane: Tensor | None = None,
    new_membrane: Tensor | None = None,
    packed: bool = True,
) -> Tensor:
    """The spikes of every step, as bits or as floats."""
    shape = dynamics.steps, *current.shape[1:-1]
    spikes = (
        empty((*shape, lines.channels // LANES), torch.uint8) if packed else empty((*shape, lines.channels))
    )
    bits, floats = (spikes, None) if packed else (None, spikes)
    _fire(lines.tasks, Job(lines, dynamics, current, numbers, bits, floats, membrane, new_membrane))
    return spikes


NO_POOL, MAX_POOL, COUNT_POOL = range(3)
NO_VOLUME = Volume(0, 0, 0, 0)


class BackwardJob(NamedTuple):
    forward: Job
    volume: Volume
    pool: int
    maxima: Bytes
    grad: Floats
    grad_current: Floats
    partials: Doubles


@subroutine
def _recharge(zero: Any, job: Job, line: int, charges: Floats) -> None:
    for offset in range(0, job.lines.size, length(zero)):
        membrane = zero
        for step in range(job.dynamics.steps):
            current = _normalised(zero, job, _start(job.lines, step, line), offset)
            _, charged, membrane = advance(job.dynamics, current, membrane)
            store(charges, step * job.lines.size + offset, charged)


@subroutine
def _step_back(
    zero: Any, dynamics: Dynamics, size: int, charges: Floats, grad: Floats, carried: Floats, total: Floats
) -> None:
    """Turn the gradients of a step's spikes and membranes into those of its current and earlier membranes."""
    for offset in range(0, size, length(zero)):
        charged = load_like(charges, offset, zero)
        unreset = where(at_least(charged, dynamics.threshold), 0.0, load_like(carried, offset, zero))
        grad_charged = fma(load_like(grad, offset, zero), _slope(dynamics, charged), unreset)
        store(carried, offset, grad_charged * (1.0 - dynamics.leak * dynamics.gain))
        store(total, offset, fma(grad_charged, dynamics.gain, load_like(total, offset, zero)))


@subroutine
def _hand_over(zero: Any, job: BackwardJob, start: int, total: Floats, sums: Floats) -> None:
    """Move a line's gradient from `total` to its place, and add it to batch norm's sums."""
    forward, size = job.forward, job.forward.lines.size
    for offset in range(0, size, length(zero)):
        grad = load_like(total, offset, zero)
        store(total, offset, zero)
        if given(forward.numbers):
            mean = load_like(forward.numbers, MEAN * size + offset, zero)
            add_to(sums, offset, grad)
            add_to(sums, size + offset, grad * (load_like(forward.current, start + offset, zero) - mean))
            grad *= load_like(forward.numbers, SCALE * size + offset, zero)
        store(job.grad_current, start + offset, grad)


@inline
def _line_back(zero: Any, job: BackwardJob, line: int, scratch: Floats) -> None:
    forward, lines, size = job.forward, job.forward.lines, job.forward.lines.size
    total, carried = at(scratch, 2 * size), at(scratch, 3 * size)
    routed, charges = at(scratch, 5 * size), at(scratch, 7 * size)  # `routed` has a spare line each side.
    spare = cast(at(charges, forward.dynamics.steps * size), np.uint8)
    reached = False  # Behind a max pool, many lines receive no gradient.
    for step in range(forward.dynamics.steps - 1, -1, -1):
        step_line, receives = step * lines.total + line, True
        if job.pool == MAX_POOL:
            receives = unpool_maxima(job.volume, forward.bits, job.maxima, job.grad, step_line, routed, spare)
        elif job.pool == COUNT_POOL:
            unpool_counts(job.volume, job.grad, step_line, routed)
        if receives and not reached:
            reached = True
            _recharge(zero, forward, line, charges)
            clear(carried, size)
        if reached:
            grad = at(job.grad, step_line * size) if job.pool == NO_POOL else routed
            _step_back(zero, forward.dynamics, size, at(charges, step * size), grad, carried, total)
        if lines.frames > 1 or step == 0:
            if reached:
                _hand_over(zero, job, _start(lines, step, line), total, scratch)
            else:
                clear(at(job.grad_current, _start(lines, step, line)), size)


_back_lanes = for_lengths((LANES, WIDE), _line_back)


@kernel(BackwardJob)
def _backward(task: int, jobs: Any, scratch: Floats) -> None:
    lines = jobs[0].forward.lines
    clear(scratch, 3 * lines.size)  # the two sums and the total
    for line in lines_of(task, lines):
        _back_lanes(widest(lines.size), jobs[0], line, scratch)
    hand_in(task, lines, scratch, jobs[0].partials)


def fire_backward(
    lines: Lines,
    grad: Tensor,
    current: Tensor,
    dynamics: Dynamics,
    numbers: Tensor | None,
    pool: Pool | None,
    bits: Tensor | None,
    maxima: Tensor | None,
    grad_current: Tensor,
) -> Tensor:
    """With g the gradient of current·scale + shift: write g·scale, and sum g and g·(current − mean) in parts.

    Only a max pool needs the `bits` before it and the `maxima` after. `grad_current` may be `current`.
    """
    volume = Volume.of((*current.shape[:-1], lines.channels // LANES)) if pool else NO_VOLUME
    partials = lines.new_partials()
    forward, kind = Job(lines, dynamics, current, numbers, bits), (None, "max", "count").index(pool)
    job = BackwardJob(forward, volume, kind, maxima, grad, grad_current, partials)
    _backward(lines.tasks, job, (10 + dynamics.steps) * lines.size)
    return partials
