"""The synapse's kernels: its response, with or without a neuron, and the gradient of its weights."""

from typing import Any, NamedTuple

from spikewise.ops.jit.launch import kernel
from spikewise.ops.jit.pointers import Bytes, Floats, at, given, inline, subroutine
from spikewise.ops.jit.vectors import (
    LANES,
    WIDE,
    add_to,
    clear,
    fma,
    for_lengths,
    length,
    load_bits,
    load_like,
    store,
    store_bits,
    where,
    widest,
)
from spikewise.ops.neuron.cpu import Dynamics, advance
from spikewise.ops.synapse.sums import Method, gather, scatter
from spikewise.ops.synapse.tiles import Grid, Tile, open_tile


class Job(NamedTuple):
    grid: Grid
    method: Method
    inputs: Bytes
    weights: Floats
    scale: Floats
    shift: Floats
    dynamics: Dynamics
    """With no steps there is no neuron, and `values` receives sum·scale + shift."""
    values: Floats
    onto: Floats
    """Added to `values`."""
    bits: Bytes = None
    """Receives the spikes in place of `values`."""
    membrane: Floats = None
    new_membrane: Floats = None


@inline
def _write_values(job: Job, offset: int, values: Any) -> None:
    store(job.values, offset, load_like(job.onto, offset, values) + values if given(job.onto) else values)


@subroutine
def _current_of(zero: Any, job: Job, tile: Tile) -> None:
    grid, channel, lanes = job.grid, tile.channel, tile.rows.lanes
    for frame in range(grid.frames):
        for position in range(tile.size):
            sums = at(tile.rows.sums, tile.slots[frame * tile.size + position] * job.method.panel)
            first = (frame * grid.positions + tile.first + position) * grid.channels + channel
            for lane in range(0, lanes, length(zero)):
                scale = load_like(job.scale, channel + lane, zero) if given(job.scale) else zero + 1.0
                shift = load_like(job.shift, channel + lane, zero) if given(job.shift) else zero
                _write_values(job, first + lane, fma(load_like(sums, lane, zero), scale, shift))


@inline
def _fire(zero: Any, job: Job, tile: Tile, position: int, lane: int) -> None:
    """One vector of neurons, through all steps."""
    grid, hop = job.grid, tile.size if job.grid.frames > 1 else 0
    channel = tile.channel + lane
    first = (tile.first + position) * grid.channels + channel
    scale, shift = load_like(job.scale, channel, zero), load_like(job.shift, channel, zero)
    membrane = load_like(job.membrane, first, zero) if given(job.membrane) else zero
    for step in range(job.dynamics.steps):
        total = load_like(tile.rows.sums, tile.slots[step * hop + position] * job.method.panel + lane, zero)
        spikes, _, membrane = advance(job.dynamics, fma(total, scale, shift), membrane)
        offset = step * grid.positions * grid.channels + first
        if given(job.bits):
            store_bits(job.bits, offset >> 3, spikes, zero)
        else:
            _write_values(job, offset, where(spikes, 1.0, zero))
    if given(job.new_membrane):
        store(job.new_membrane, first, membrane)


@subroutine
def _repeat_spikes(zero: Any, job: Job, first: int, lanes: int, count: int) -> None:
    groups = job.grid.channels >> 3
    for step in range(job.dynamics.steps):
        for lane in range(0, lanes, length(zero)):
            bits = at(job.bits, step * job.grid.positions * groups + (first + lane >> 3))
            spikes = load_bits(bits, 0, zero)
            if groups == 1:  # Written like this, it becomes a `memset`.
                for position in range(count):
                    bits[position] = spikes
            else:
                for position in range(1, count):
                    store_bits(bits, position * groups, spikes, zero)


@subroutine
def _spikes_of(zero: Any, job: Job, tile: Tile) -> None:
    # From rest under a constant input, equal sums give equal spikes, so each needs to fire only once.
    steady = job.grid.frames == 1 and given(job.bits) and not (given(job.membrane) or given(job.new_membrane))
    position, lanes = 0, tile.rows.lanes
    while position < tile.size:
        for lane in range(0, lanes, length(zero)):
            _fire(zero, job, tile, position, lane)
        stop = position + 1
        while steady and stop < tile.size and tile.slots[stop] == tile.slots[position]:
            stop += 1
        if stop > position + 1:
            first = (tile.first + position) * job.grid.channels + tile.channel
            _repeat_spikes(zero, job, first, lanes, stop - position)
        position = stop


_write_current, _write_spikes = (for_lengths((LANES, WIDE), each) for each in (_current_of, _spikes_of))


@kernel(Job)
def respond(task: int, jobs: Any, scratch: Floats) -> None:
    job, method = jobs[0], jobs[0].method
    run, index = divmod(task, job.grid.tiles)
    for panel in range(run * job.grid.panels_each, (run + 1) * job.grid.panels_each):
        tile = open_tile(job.grid, method, job.inputs, panel, index, scratch)
        gather(method, job.inputs, tile.rows, at(job.weights, tile.channel * method.terms * method.term_rows))
        if job.dynamics.steps:
            _write_spikes(widest(tile.rows.lanes), job, tile)
        else:
            _write_current(widest(tile.rows.lanes), job, tile)


class GradientJob(NamedTuple):
    grid: Grid
    method: Method
    inputs: Bytes
    grad: Floats
    partials: Floats
    """[panel, share, floats]: each share of the tiles has its own sum, so that no two threads meet."""
    shares: int
    floats: int


@subroutine
def _gradients_of(zero: Any, job: GradientJob, tile: Tile) -> None:
    """Positions with equal inputs use the same rows, so their gradients are added first."""
    grid, panel = job.grid, job.method.panel
    clear(tile.rows.sums, tile.rows.positions * panel)
    for frame in range(grid.frames):
        grad = at(job.grad, (frame * grid.positions + tile.first) * grid.channels + tile.channel)
        for position in range(tile.size):
            total = at(tile.rows.sums, tile.slots[frame * tile.size + position] * panel)
            for lane in range(0, tile.rows.lanes, length(zero)):
                add_to(total, lane, load_like(grad, position * grid.channels + lane, zero))


_read_gradients = for_lengths((LANES, WIDE), _gradients_of)


@kernel(GradientJob)
def attribute(task: int, jobs: Any, scratch: Floats) -> None:
    job, grid, method = jobs[0], jobs[0].grid, jobs[0].method
    panel, share = divmod(task, job.shares)
    partial = at(job.partials, task * job.floats)
    clear(partial, job.floats)
    for index in range(share * grid.tiles // job.shares, (share + 1) * grid.tiles // job.shares):
        tile = open_tile(grid, method, job.inputs, panel, index, scratch)
        _read_gradients(widest(tile.rows.lanes), job, tile)
        scatter(method, job.inputs, tile.rows, partial)
