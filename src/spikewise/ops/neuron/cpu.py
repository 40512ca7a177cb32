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
from spikewise.ops.jit.pointers import Bytes, Floats, at, cast, given, inline, subroutine
from spikewise.ops.jit.vectors import (
    LANES,
    add_to,
    at_least,
    clear,
    differs,
    exp2,
    fma,
    load,
    magnitude,
    store,
    where,
)
from spikewise.ops.neuron.reference import LIF
from spikewise.ops.norm.cpu import Lines, cleared_sums, lines_of, per_channel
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
    """Eight neurons' spikes as a byte, their charge before the reset, and their membrane after it."""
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
    step_size: int
    """Floats from one step's current to the next: 0 when it is constant."""
    numbers: Floats
    """Scale, shift and, for the backward pass, mean."""
    bits: Bytes
    membrane: Floats = None
    new_membrane: Floats = None


@inline
def _normalised(job: Job, step: int, line: int, offset: int) -> Any:
    current = load(job.current, step * job.step_size + line * job.lines.size + offset)
    if given(job.numbers):
        return fma(current, load(job.numbers, offset), load(job.numbers, job.lines.size + offset))
    return current


@kernel(Job)
def _fire(task: int, jobs: Any, scratch: Floats) -> None:
    job = jobs[0]
    size = job.lines.size
    for line in lines_of(task, job.lines):
        before = at(job.membrane, line * size) if given(job.membrane) else scratch
        after = at(job.new_membrane, line * size) if given(job.new_membrane) else scratch
        clear(scratch, size)
        for step in range(job.dynamics.steps):
            bits = at(job.bits, (step * job.lines.total + line) * (size // LANES))
            for byte in range(size // LANES):
                current = _normalised(job, step, line, byte * LANES)
                bits[byte], _, membrane = advance(job.dynamics, current, load(before, byte * LANES))
                store(after, byte * LANES, membrane)
            before = after


def _job(
    current: Tensor, dynamics: Dynamics, numbers: np.ndarray | None, bits: Tensor | None, width: int | None
) -> Job:
    frames, floats = current.shape[0], current.numel() // current.shape[0]
    lines = Lines.of(floats, current.shape[-1], width)
    repeated = None if numbers is None else lines.repeat(numbers)
    return Job(lines, dynamics, current, floats if frames > 1 else 0, repeated, bits)


def fire(
    current: Tensor,
    dynamics: Dynamics,
    numbers: np.ndarray | None,
    membrane: Tensor | None = None,
    new_membrane: Tensor | None = None,
) -> Tensor:
    """Packed spikes. `numbers` start with scale and shift. A current of one step is held for all steps."""
    bits = empty((dynamics.steps, *current.shape[1:-1], current.shape[-1] // LANES), torch.uint8)
    job = _job(current, dynamics, numbers, bits, None)
    _fire(job.lines.tasks, job._replace(membrane=membrane, new_membrane=new_membrane), job.lines.size)
    return bits


NO_POOL, MAX_POOL, COUNT_POOL = range(3)


class BackwardJob(NamedTuple):
    forward: Job
    volume: Volume
    pool: int
    maxima: Bytes
    grad: Floats
    grad_current: Floats
    sums: Floats


@subroutine
def _recharge(job: Job, line: int, charges: Floats, membranes: Floats) -> None:
    size = job.lines.size
    clear(membranes, size)
    for step in range(job.dynamics.steps):
        for offset in range(0, size, LANES):
            current = _normalised(job, step, line, offset)
            _, charged, membrane = advance(job.dynamics, current, load(membranes, offset))
            store(charges, step * size + offset, charged)
            store(membranes, offset, membrane)


@subroutine
def _step_back(
    dynamics: Dynamics, size: int, charges: Floats, grad: Floats, carried: Floats, total: Floats
) -> None:
    """Turn the gradients of a step's spikes and membranes into those of its current and earlier membranes."""
    for offset in range(0, size, LANES):
        if not differs(load(grad, offset), 0.0) | differs(load(carried, offset), 0.0):
            continue  # Behind a max pool, most positions receive no gradient.
        charged = load(charges, offset)
        unreset = where(at_least(charged, dynamics.threshold), 0.0, load(carried, offset))
        grad_charged = fma(load(grad, offset), _slope(dynamics, charged), unreset)
        store(carried, offset, grad_charged * (1.0 - dynamics.leak * dynamics.gain))
        store(total, offset, fma(grad_charged, dynamics.gain, load(total, offset)))


@kernel(BackwardJob)
def _backward(task: int, jobs: Any, scratch: Floats) -> None:
    job, forward = jobs[0], jobs[0].forward
    size, sums = forward.lines.size, cleared_sums(task, forward.lines, job.sums)
    carried, total, spare = scratch, at(scratch, size), cast(at(scratch, 2 * size), np.uint8)
    routed, charges = (
        at(scratch, 4 * size),
        at(scratch, 6 * size),
    )  # `routed` has a spare line each side.
    clear(total, size)
    for line in lines_of(task, forward.lines):
        _recharge(forward, line, charges, carried)
        clear(carried, size)
        for step in range(forward.dynamics.steps - 1, -1, -1):
            step_line = step * forward.lines.total + line
            if job.pool == MAX_POOL:
                unpool_maxima(job.volume, forward.bits, job.maxima, job.grad, step_line, routed, spare)
            elif job.pool == COUNT_POOL:
                unpool_counts(job.volume, job.grad, step_line, routed)
            grad = at(job.grad, step_line * size) if job.pool == NO_POOL else routed
            _step_back(forward.dynamics, size, at(charges, step * size), grad, carried, total)
            if forward.step_size or step == 0:
                start = step * forward.step_size + line * size
                for offset in range(0, size, LANES):
                    grad_current = load(total, offset)
                    centred = load(forward.current, start + offset) - load(forward.numbers, 2 * size + offset)
                    store(job.grad_current, start + offset, grad_current)
                    add_to(sums, offset, grad_current)
                    add_to(sums, size + offset, grad_current * centred)
                clear(total, size)


def fire_backward(
    grad: Tensor,
    current: Tensor,
    dynamics: Dynamics,
    numbers: np.ndarray,
    pool: Pool | None,
    bits: Tensor | None,
    maxima: Tensor | None,
) -> tuple[Tensor, np.ndarray]:
    """The gradient g of current·scale + shift, and each channel's Σg and Σg·(current − mean).

    `numbers` are scale, shift and mean. Only a max pool needs the `bits` before it and the `maxima` after.
    """
    forward = _job(current, dynamics, numbers, bits, current.shape[-2] if pool else None)
    volume = Volume.of((*current.shape[:-1], current.shape[-1] // LANES)) if pool else Volume(0, 0, 0, 0)
    grad_current, sums = empty(current.shape), forward.lines.new_sums()
    job = BackwardJob(forward, volume, (None, "max", "count").index(pool), maxima, grad, grad_current, sums)
    _backward(forward.lines.tasks, job, (6 + dynamics.steps) * forward.lines.size)
    return grad_current, per_channel(sums, current.shape[-1])
