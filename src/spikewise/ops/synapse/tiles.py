"""A tile is a run of output positions at every step, for one panel of channels."""

from typing import NamedTuple

import numpy as np

from spikewise.ops.jit.pointers import (
    Bytes,
    Floats,
    Ints,
    at,
    cast,
    differing_bytes,
    inline,
    load_word,
    store_word,
    subroutine,
)
from spikewise.ops.jit.vectors import differs, load_like, zeros
from spikewise.ops.synapse.dense import TOGETHER
from spikewise.ops.synapse.sums import DENSE, Method, Rows
from spikewise.ops.synapse.tables import NIBBLE_FLOATS

WIDEST_WINDOW = 56
"""Elements along x that one 64-bit word of marks can cover at any alignment."""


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
    window: int
    """Elements that the kernel covers along x. 0 turns off the search for repeated inputs."""
    channels: int
    """Of the output: a multiple of 8."""
    tile: int
    tiles: int
    panels_each: int
    """In a task of the forward pass."""

    def scratch(self, panel: int) -> int:
        return NIBBLE_FLOATS + (self.frames * self.tile + 2 * TOGETHER) * (panel + 4)


class Tile(NamedTuple):
    first: int
    size: int
    channel: int
    rows: Rows
    """One for each position whose inputs differ from its left neighbour's."""
    slots: Ints
    """For each frame and position, the row that stands for it."""


@inline
def _differing(method: Method, elements: Bytes, first: int, second: int) -> int:
    """A bit for each of 32 pairs of elements."""
    if method.kind != DENSE:
        return differing_bytes(elements, first, second)
    floats = cast(elements, np.float32)
    return differs(load_like(floats, first, zeros(32)), load_like(floats, second, zeros(32)))


@inline
def _mark_changes(grid: Grid, method: Method, elements: Bytes, start: int, count: int, marks: Bytes) -> int:
    """A bit for each element of the line: does it, in any row of the kernel, differ from one position on?"""
    anywhere = 0
    for element in range(0, (count - 2) * grid.x_stride + grid.window, 32):
        changes = 0
        for term in range(0, method.terms, grid.window):
            here = start + method.offsets[term] + element
            changes |= _differing(method, elements, here, here + grid.x_stride)
        store_word(marks, element >> 3, changes)
        anywhere |= changes
    return anywhere


@subroutine
def open_tile(grid: Grid, method: Method, elements: Bytes, panel: int, index: int, scratch: Floats) -> Tile:
    """List a tile's positions.

    Equal inputs give equal sums, so a constant background is computed once for each line.
    """
    first, room = index * grid.tile, grid.frames * grid.tile + 2 * TOGETHER
    count = min(grid.tile, grid.positions - first)
    sums = at(scratch, NIBBLE_FLOATS)
    starts = cast(at(sums, room * method.panel), np.int64)
    slots, marks = at(starts, room), cast(scratch, np.uint8)
    hop, window = grid.x_stride, (1 << grid.window) - 1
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
    channel = panel * method.panel
    lanes = min(method.panel, grid.channels - channel)
    return Tile(first, count, channel, Rows(starts, distinct, sums, lanes, scratch), slots)
