"""The synapse's kernels. A tile is a run of output positions at every step, for one panel of channels."""

from typing import Any, NamedTuple

import numpy as np

from spikewise.ops.jit.launch import kernel
from spikewise.ops.jit.pointers import (
    Bytes,
    Floats,
    Ints,
    at,
    cast,
    count_ones,
    differing_bytes,
    given,
    inline,
    load_word,
    signed,
    store_word,
    subroutine,
)
from spikewise.ops.jit.vectors import LANES, add_to, clear, fma, load, store, zeros
from spikewise.ops.neuron.cpu import Dynamics, advance
from spikewise.ops.synapse.sums import TOGETHER, Inputs, Method, gather, scatter

WIDEST_WINDOW = 56
"""Bytes along x that one 64-bit word of marks can cover at any alignment."""
SLACK = 128
"""Bytes that the comparison of windows may read past the end of a padded input."""
SET_BITS = np.array(
    [
        sum(bit << 8 * rank for rank, bit in enumerate(b for b in range(8) if byte >> b & 1))
        for byte in range(256)
    ]
)
"""For each byte, the indices of its set bits, one in each byte of a word."""


class Grid(NamedTuple):
    """Where each output position finds its inputs. Strides count elements of the padded input."""

    frames: int
    positions: int
    """In one frame, over the whole batch."""
    depth: int
    height: int
    width: int
    frame_stride: int
    item_stride: int
    z_stride: int
    y_stride: int
    x_stride: int
    element_size: int
    window: int
    """Elements that the kernel covers along x. 0 turns off the search for repeated inputs."""
    channels: int
    """Of the output: a whole number of panels."""
    tile: int
    tiles: int

    def scratch(self, panel: int) -> int:
        return (self.frames * self.tile + 2 * TOGETHER) * (panel + 4) + self.tile * WIDEST_WINDOW // 8 + SLACK


class Tile(NamedTuple):
    first: int
    size: int
    distinct: int
    starts: Ints
    """The input offset of each position whose inputs differ from its left neighbour's."""
    slots: Ints
    """For each frame and position, the entry of `starts` that stands for it."""
    sums: Floats


@inline
def _mark_changes(grid: Grid, method: Method, elements: Bytes, start: int, count: int, marks: Bytes) -> None:
    """A bit for each byte along the line: does it, in any row of the kernel, differ from one position on?"""
    hop = grid.x_stride * grid.element_size
    for byte in range(0, (count - 2) * hop + grid.window * grid.element_size, 32):
        changes = 0
        for term in range(0, method.terms, grid.window):
            here = (start + method.offsets[term]) * grid.element_size + byte
            changes |= differing_bytes(elements, here, here + hop)
        store_word(marks, byte >> 3, changes)


@subroutine
def _open_tile(grid: Grid, method: Method, elements: Bytes, index: int, scratch: Floats) -> Tile:
    """List a tile's positions, with its sums at zero.

    Equal inputs give equal sums, so a constant background is computed once for each line.
    """
    first, room = index * grid.tile, grid.frames * grid.tile + 2 * TOGETHER
    count = min(grid.tile, grid.positions - first)
    starts = cast(at(scratch, room * method.panel), np.int64)
    slots, marks = at(starts, room), cast(at(starts, 2 * room), np.uint8)
    hop, window = grid.x_stride * grid.element_size, (1 << grid.window * grid.element_size) - 1
    distinct = row = 0
    while row < grid.frames * count:
        frame, done = divmod(row, count)
        line, x = divmod(first + done, grid.width)
        plane, y = divmod(line, grid.height)
        item, z = divmod(plane, grid.depth)
        start = frame * grid.frame_stride + item * grid.item_stride
        start += z * grid.z_stride + y * grid.y_stride + x * grid.x_stride
        run = min(grid.width - x, count - done)
        if grid.window:
            _mark_changes(grid, method, elements, start, run, marks)
        changed = True
        for step in range(run):
            starts[distinct] = start + step * grid.x_stride
            distinct += changed
            slots[row + step] = distinct - 1
            if grid.window:
                changed = (load_word(marks, step * hop >> 3) >> (step * hop & 7)) & window != 0
        row += run
    for spare in range(distinct, distinct + TOGETHER):
        starts[spare] = starts[0]
    clear(scratch, (distinct + TOGETHER) * method.panel)
    return Tile(first, count, distinct, starts, slots, scratch)


class Job(NamedTuple):
    grid: Grid
    method: Method
    inputs: Inputs
    weights: Floats
    scale: Floats
    shift: Floats
    dynamics: Dynamics
    current: Floats
    """Receives sum·scale + shift. If it is None, that goes through the neuron into `bits` instead."""
    bits: Bytes = None
    membrane: Floats = None
    new_membrane: Floats = None


@inline
def _write_current(job: Job, tile: Tile, channel: int) -> None:
    grid, panel = job.grid, job.method.panel
    for frame in range(grid.frames):
        current = at(job.current, (frame * grid.positions + tile.first) * grid.channels + channel)
        for lane in range(0, panel, LANES):
            scale, shift = load(job.scale, channel + lane), load(job.shift, channel + lane)
            for position in range(tile.size):
                total = load(tile.sums, tile.slots[frame * tile.size + position] * panel + lane)
                store(current, position * grid.channels + lane, fma(total, scale, shift))


@inline
def _write_spikes(job: Job, tile: Tile, channel: int) -> None:
    grid, panel = job.grid, job.method.panel
    frame_slots, frame_bytes = tile.size if grid.frames > 1 else 0, grid.positions * grid.channels >> 3
    for lane in range(0, panel, LANES):
        scale, shift = load(job.scale, channel + lane), load(job.shift, channel + lane)
        for position in range(tile.size):
            here = (tile.first + position) * grid.channels + channel + lane
            membrane = load(job.membrane, here) if given(job.membrane) else zeros(LANES)
            for step in range(job.dynamics.steps):
                total = load(tile.sums, tile.slots[step * frame_slots + position] * panel + lane)
                spikes, _, membrane = advance(job.dynamics, fma(total, scale, shift), membrane)
                job.bits[step * frame_bytes + (here >> 3)] = spikes
            if given(job.new_membrane):
                store(job.new_membrane, here, membrane)


@inline
def _write_steady_spikes(job: Job, tile: Tile, channel: int) -> None:
    """From rest under a constant input, equal sums give equal spikes: fire each only once."""
    panel, groups = job.method.panel, job.grid.channels >> 3
    for lane in range(0, panel, LANES):
        scale, shift = load(job.scale, channel + lane), load(job.shift, channel + lane)
        trains = tile.starts  # Free again. A word holds eight steps of spikes.
        for slot in range(tile.distinct):
            current, membrane, train = (
                fma(load(tile.sums, slot * panel + lane), scale, shift),
                zeros(LANES),
                0,
            )
            for step in range(job.dynamics.steps):
                spikes, _, membrane = advance(job.dynamics, current, membrane)
                train |= signed(spikes) << 8 * step
            trains[slot] = train
        for step in range(job.dynamics.steps):
            bits = at(job.bits, (step * job.grid.positions + tile.first) * groups + (channel + lane >> 3))
            for position in range(tile.size):
                bits[position * groups] = trains[tile.slots[position]] >> 8 * step


@kernel(Job)
def respond(task: int, jobs: Any, scratch: Floats) -> None:
    job, method = jobs[0], jobs[0].method
    panel, index = divmod(task, job.grid.tiles)
    tile = _open_tile(job.grid, method, job.inputs.elements, index, scratch)
    weights = at(job.weights, panel * method.terms * method.term_rows * method.panel)
    gather(method, job.inputs, tile.starts, tile.distinct, weights, tile.sums)
    if given(job.current):
        _write_current(job, tile, panel * method.panel)
    elif job.grid.frames == 1 < job.dynamics.steps <= 8 and not (
        given(job.membrane) or given(job.new_membrane)
    ):
        _write_steady_spikes(job, tile, panel * method.panel)
    else:
        _write_spikes(job, tile, panel * method.panel)


class GradientJob(NamedTuple):
    grid: Grid
    method: Method
    inputs: Inputs
    grad: Floats
    partials: Floats
    """[panel, share, floats]: each share of the tiles has its own sum, so that no two threads meet."""
    shares: int
    floats: int


@kernel(GradientJob)
def attribute(task: int, jobs: Any, scratch: Floats) -> None:
    job, grid, method = jobs[0], jobs[0].grid, jobs[0].method
    panel, share = divmod(task, job.shares)
    partial = at(job.partials, task * job.floats)
    clear(partial, job.floats)
    for index in range(share * grid.tiles // job.shares, (share + 1) * grid.tiles // job.shares):
        tile = _open_tile(grid, method, job.inputs.elements, index, scratch)
        for frame in range(grid.frames):
            grad = at(job.grad, (frame * grid.positions + tile.first) * grid.channels + panel * method.panel)
            for position in range(tile.size):
                total = at(tile.sums, tile.slots[frame * tile.size + position] * method.panel)
                for lane in range(0, method.panel, LANES):
                    add_to(total, lane, load(grad, position * grid.channels + lane))
        scatter(method, job.inputs, tile.starts, tile.distinct, tile.sums, partial)


class ListJob(NamedTuple):
    bits: Bytes
    lists: int
    each: int
    span: int
    lengths: Bytes
    events: Bytes


@kernel(ListJob)
def list_events(task: int, jobs: Any, scratch: Floats) -> None:
    """For each `span` channels of packed spikes, list those that are set."""
    job = jobs[0]
    groups = job.span // LANES
    for source in range(task * job.each, min((task + 1) * job.each, job.lists)):
        length = 0
        for group in range(groups):
            byte = job.bits[source * groups + group]
            store_word(job.events, source * job.span + length, SET_BITS[byte] + group * 0x0808080808080808)
            length += count_ones(byte)
        job.lengths[source] = length
