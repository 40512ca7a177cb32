"""Pools of packed spikes, and the way back for their gradients."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from spikewise.ops.channels import with_channels
from spikewise.ops.jit.buffers import empty, split
from spikewise.ops.jit.launch import items_of, kernel
from spikewise.ops.jit.pointers import (
    Bytes,
    Floats,
    at,
    cast,
    inline,
    load_word,
    signed,
    store_word,
    subroutine,
)
from spikewise.ops.jit.vectors import LANES, add_to, clear, load, store, store_bits, where, zeros
from spikewise.ops.pool.reference import pooled_space


class Volume(NamedTuple):
    """The size of the spikes before the pool. A line is all of one (item, z, y), and 2D has a depth of 1."""

    depth: int
    height: int
    width: int
    groups: int

    @staticmethod
    def of(shape: Sequence[int]) -> "Volume":
        return Volume(*(1, 1, *shape[2:])[-4:])


class Job(NamedTuple):
    volume: Volume
    bits: Bytes
    lines: int
    each: int
    maxima: Bytes = None
    counts: Floats = None


@inline
def _half(size: int) -> int:
    return (size + 1) >> 1


@inline
def _locate(line: int, depth: int, height: int) -> tuple[int, int, int]:
    plane = line // height
    return plane // depth, plane % depth, line - plane * height


@inline
def _line_start(volume: Volume, item: int, z: int, y: int) -> int:
    return ((item * volume.depth + z) * volume.height + y) * volume.width * volume.groups


@inline
def _merge_line(bits: Bytes, start: int, size: int, merged: Bytes) -> None:
    for byte in range(0, size & -8, 8):
        store_word(merged, byte, load_word(merged, byte) | load_word(bits, start + byte))
    if size >= 8:  # An OR may be repeated, so the last word may overlap the others.
        store_word(merged, size - 8, load_word(merged, size - 8) | load_word(bits, start + size - 8))
    else:
        for byte in range(size):
            store_bits(merged, byte, signed(merged[byte] | bits[start + byte]), zeros(LANES))


@subroutine
def _merge_lines(volume: Volume, bits: Bytes, item: int, z: int, y: int, stop: int, merged: Bytes) -> None:
    """OR the lines of the window around (2z, 2y) that start before `stop`. `merged` gets an empty border."""
    size = volume.width * volume.groups
    clear(merged, size + 2 * volume.groups)
    for source_z in range(max(2 * z - 1, 0), min(2 * z + 2, volume.depth)):
        for source_y in range(max(2 * y - 1, 0), min(2 * y + 2, volume.height)):
            start = _line_start(volume, item, source_z, source_y)
            if start >= stop:
                return
            _merge_line(bits, start, size, at(merged, volume.groups))


@inline
def _windows(merged: Bytes, byte: int, groups: int) -> int:
    """Eight bytes, each ORed with those of the next two positions."""
    return load_word(merged, byte) | load_word(merged, byte + groups) | load_word(merged, byte + 2 * groups)


@kernel(Job)
def _max(task: int, jobs: Any, scratch: Floats) -> None:
    job, merged = jobs[0], cast(scratch, np.uint8)
    depth, height, width, groups = job.volume
    for line in items_of(task, job.each, job.lines):
        item, z, y = _locate(line, _half(depth), _half(height))
        _merge_lines(job.volume, job.bits, item, z, y, _line_start(job.volume, item + 1, 0, 0), merged)
        maxima = at(job.maxima, line * _half(width) * groups)
        for byte in range(0, width * groups, 8):
            store_word(merged, byte, _windows(merged, byte, groups))
        for group in range(groups):
            for x in range(_half(width)):
                maxima[x * groups + group] = merged[2 * x * groups + group]


@kernel(Job)
def _count(task: int, jobs: Any, scratch: Floats) -> None:
    job = jobs[0]
    depth, height, width, groups = job.volume
    for line in items_of(task, job.each, job.lines):
        item, z, y = _locate(line, _half(depth), _half(height))
        counts = at(job.counts, line * _half(width) * groups * LANES)
        clear(counts, _half(width) * groups * LANES)
        for source_z in range(2 * z, min(2 * z + 2, depth)):
            for source_y in range(2 * y, min(2 * y + 2, height)):
                bits = at(job.bits, _line_start(job.volume, item, source_z, source_y))
                for group in range(groups):
                    for x in range(0, width, 2):
                        right = signed(bits[(x + 1) * groups + group]) if x + 1 < width else 0
                        pair = where(bits[x * groups + group], 1.0, 0.0) + where(right, 1.0, 0.0)
                        add_to(counts, ((x >> 1) * groups + group) * LANES, pair)


def _pooled(bits: Tensor, lanes: int, dtype: torch.dtype) -> tuple[Tensor, int, Job]:
    volume = Volume.of(bits.shape)
    output = empty((*bits.shape[:2], *pooled_space(bits.shape[2:-1]), volume.groups * lanes), dtype)
    lines = math.prod(output.shape[:-2])
    tasks, each = split(lines, volume.width * volume.groups)
    return output, tasks, Job(volume, bits, lines, each)


def max_pool(bits: Tensor) -> Tensor:
    """Packed spikes in and out: their maximum is an OR."""
    maxima, tasks, job = _pooled(bits, 1, torch.uint8)
    _max(tasks, job._replace(maxima=maxima), (job.volume.width + 2) * job.volume.groups)
    return maxima


def count_pool(bits: Tensor, channels: int) -> Tensor:
    counts, tasks, job = _pooled(bits, LANES, torch.float32)
    _count(tasks, job._replace(counts=counts))
    return with_channels(counts, channels)


@inline
def _pooled_start(volume: Volume, item: int, z: int, y: int) -> int:
    return ((item * _half(volume.depth) + z) * _half(volume.height) + y) * _half(volume.width) * volume.groups


@subroutine
def unpool_counts(volume: Volume, grad: Floats, line: int, routed: Floats) -> None:
    """The gradient of one line of spikes: each gets its cell's."""
    item, z, y = _locate(line, volume.depth, volume.height)
    start, groups = _pooled_start(volume, item, z >> 1, y >> 1), volume.groups
    for group in range(groups):
        for x in range(volume.width):
            store(
                routed, (x * groups + group) * LANES, load(grad, (start + (x >> 1) * groups + group) * LANES)
            )


@subroutine
def _find_winners(own: Bytes, earlier: Bytes, size: int, groups: int, winners: Bytes, room: int) -> None:
    """For a window that starts at each position, the first spikes at its left, its middle and its right."""
    for byte in range(0, size, 8):
        taken = _windows(earlier, byte, groups)
        for place in range(3):
            spikes = load_word(own, byte + place * groups)
            store_word(winners, place * room + byte, spikes & ~taken)
            taken |= spikes


@subroutine
def _route(
    volume: Volume, winners: Bytes, room: int, leads: int, maxima: Bytes, grad: Floats, routed: Floats
) -> None:
    """Add a line of windows' gradients to one line of spikes."""
    groups = volume.groups
    for group in range(groups):
        # The first window's left is padding, so its middle comes first.
        add_to(routed, group * LANES, where(leads & ~signed(maxima[group]), load(grad, group * LANES), 0.0))
        shared = zeros(LANES)  # A window's right is the next one's left.
        for window in range(group, _half(volume.width) * groups, groups):
            byte, incoming = 2 * window - group, load(grad, window * LANES)
            left = signed(winners[byte]) | leads & ~signed(maxima[window])
            add_to(routed, (byte - groups) * LANES, shared + where(left, incoming, 0.0))
            add_to(routed, byte * LANES, where(winners[room + byte], incoming, 0.0))
            shared = where(winners[2 * room + byte], incoming, 0.0)
        add_to(routed, ((2 * _half(volume.width) - 1) * groups + group) * LANES, shared)


@subroutine
def unpool_maxima(
    volume: Volume, bits: Bytes, maxima: Bytes, grad: Floats, line: int, routed: Floats, scratch: Bytes
) -> bool:
    """The gradient of one line of spikes, and whether it has any.

    As in PyTorch, a window's gradient goes to its first spike, or to its first position if it has none.
    `routed` needs a spare position on either side, and `scratch` five such lines of bits and five words.
    """
    depth, height, width, groups = volume
    item, z, y = _locate(line, depth, height)
    start, size, room = line * width * groups, width * groups, (width + 2) * groups + 8
    own, earlier, winners = scratch, at(scratch, room), at(scratch, 2 * room)
    clear(at(routed, -groups * LANES), (width + 2) * groups * LANES)
    clear(own, room)
    _merge_line(bits, start, size, at(own, groups))
    spiked, receives = 0, False
    for byte in range(0, size, 8):
        spiked |= load_word(own, groups + byte)
    for window_z in range(z >> 1, min(_half(z) + 1, _half(depth))):
        for window_y in range(y >> 1, min(_half(y) + 1, _half(height))):
            leads = 255 if z == max(2 * window_z - 1, 0) and y == max(2 * window_y - 1, 0) else 0
            if leads or spiked:
                receives, first = True, _pooled_start(volume, item, window_z, window_y)
                _merge_lines(volume, bits, item, window_z, window_y, start, earlier)
                _find_winners(own, earlier, size, groups, winners, room)
                _route(volume, winners, room, leads, at(maxima, first), at(grad, first * LANES), routed)
    return receives
