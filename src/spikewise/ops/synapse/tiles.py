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
    nothing,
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
        return (self.frames * self.tile + 2 * TOGETHER) * (panel + 4 + 2 * LANES)


class Tile(NamedTuple):
    first: int
    size: int
    distinct: int
    starts: Ints
    """The input offset of each position whose inputs differ from its left neighbour's."""
    slots: Ints
    """For each frame and position, the entry of `starts` that stands for it."""
    sums: Floats
    spare: Floats


@inline
def _mark_changes(grid: Grid, method: Method, elements: Bytes, start: int, count: int, marks: Bytes) -> int:
    """A bit for each byte along the line: does it, in any row of the kernel, differ from one position on?"""
    hop, anywhere = grid.x_stride * grid.element_size, 0
    for byte in range(0, (count - 2) * hop + grid.window * grid.element_size, 32):
        changes = 0
        for term in range(0, method.terms, grid.window):
            here = (start + method.offsets[term]) * grid.element_size + byte
            changes |= differing_bytes(elements, here, here + hop)
        store_word(marks, byte >> 3, changes)
        anywhere |= changes
    return anywhere


@subroutine
def _open_tile(grid: Grid, method: Method, elements: Bytes, index: int, scratch: Floats) -> Tile:
    """List a tile's positions, with its sums at zero.

    Equal inputs give equal sums, so a constant background is computed once for each line.
    """
    first, room = index * grid.tile, grid.frames * grid.tile + 2 * TOGETHER
    count = min(grid.tile, grid.positions - first)
    spare, starts = (
        at(scratch, room * method.panel),
        cast(at(scratch, room * (method.panel + 2 * LANES)), np.int64),
    )
    slots, marks = at(starts, room), cast(spare, np.uint8)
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
        if not grid.window:
            for step in range(run):
                starts[distinct + step], slots[row + step] = start + step * grid.x_stride, distinct + step
            distinct += run
        elif not _mark_changes(grid, method, elements, start, run, marks):
            starts[distinct] = start
            for step in range(run):
                slots[row + step] = distinct
            distinct += 1
        else:
            changed = True
            for step in range(run):
                starts[distinct] = start + step * grid.x_stride
                distinct += changed
                slots[row + step] = distinct - 1
                changed = (load_word(marks, step * hop >> 3) >> (step * hop & 7)) & window != 0
        row += run
    for extra in range(distinct, distinct + TOGETHER):
        starts[extra] = starts[0]
    clear(scratch, (distinct + TOGETHER) * method.panel)
    return Tile(first, count, distinct, starts, slots, scratch, spare)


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
def _affine(job: Job, channel: int) -> tuple[Any, Any]:
    scale = load(job.scale, channel) if given(job.scale) else zeros(LANES) + 1.0
    return scale, load(job.shift, channel) if given(job.shift) else zeros(LANES)


@inline
def _write_current(job: Job, tile: Tile, channel: int) -> None:
    grid, panel = job.grid, job.method.panel
    for frame in range(grid.frames):
        current = at(job.current, (frame * grid.positions + tile.first) * grid.channels + channel)
        for lane in range(0, panel, LANES):
            scale, shift = _affine(job, channel + lane)
            for position in range(tile.size):
                total = load(tile.sums, tile.slots[frame * tile.size + position] * panel + lane)
                store(current, position * grid.channels + lane, fma(total, scale, shift))


@subroutine
def _fire_step(
    dynamics: Dynamics, currents: Floats, slots: Ints, count: int, membranes: Floats, bits: Bytes, groups: int
) -> None:
    """One step of eight channels. Positions are the inner loop, because they do not wait for each other."""
    for position in range(count):
        current = load(currents, (slots[position] if given(slots) else position) * LANES)
        bits[position * groups], _, membrane = advance(dynamics, current, load(membranes, position * LANES))
        store(membranes, position * LANES, membrane)


@inline
def _write_spikes(job: Job, tile: Tile, channel: int) -> None:
    grid, panel, groups = job.grid, job.method.panel, job.grid.channels // LANES
    currents, membranes = tile.spare, at(tile.spare, tile.distinct * LANES)
    # From rest under a constant input, equal sums give equal spikes, so each needs to fire only once.
    steady = grid.frames == 1 and not (given(job.membrane) or given(job.new_membrane))
    distinct_bits = cast(tile.starts, np.uint8)  # The starts have served their purpose.
    for lane in range(0, panel, LANES):
        scale, shift = _affine(job, channel + lane)
        for slot in range(tile.distinct):
            store(currents, slot * LANES, fma(load(tile.sums, slot * panel + lane), scale, shift))
        first = tile.first * grid.channels + channel + lane
        if given(job.membrane):
            for position in range(tile.size):
                store(membranes, position * LANES, load(job.membrane, first + position * grid.channels))
        else:
            clear(membranes, (tile.distinct if steady else tile.size) * LANES)
        for step in range(job.dynamics.steps):
            bits = at(job.bits, step * grid.positions * groups + first // LANES)
            if steady:
                _fire_step(
                    job.dynamics, currents, nothing(tile.slots), tile.distinct, membranes, distinct_bits, 1
                )
                for position in range(tile.size):
                    bits[position * groups] = distinct_bits[tile.slots[position]]
            else:
                slots = at(tile.slots, step * tile.size if grid.frames > 1 else 0)
                _fire_step(job.dynamics, currents, slots, tile.size, membranes, bits, groups)
        if given(job.new_membrane):
            for position in range(tile.size):
                store(job.new_membrane, first + position * grid.channels, load(membranes, position * LANES))


@kernel(Job)
def respond(task: int, jobs: Any, scratch: Floats) -> None:
    job, method = jobs[0], jobs[0].method
    panel, index = divmod(task, job.grid.tiles)
    tile = _open_tile(job.grid, method, job.inputs.elements, index, scratch)
    weights = at(job.weights, panel * method.terms * method.term_rows * method.panel)
    gather(method, job.inputs, tile.starts, tile.distinct, weights, tile.sums)
    if given(job.current):
        _write_current(job, tile, panel * method.panel)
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
