"""The synapse's inner loops. Each adds up rows of weights for a tile of output positions.

The inputs of position p are `inputs[starts[p] + offsets[term]]`, for each term of the kernel. A row of
weights is one vector: a panel of output channels. How an input picks its row is the method:

- DENSE: a real number scales its row.
- BYTE_TABLE, NIBBLE_TABLE: eight or four spikes pick one precomputed sum of rows, at any firing rate.
- EVENTS: each set bit in a word of 64 spikes adds its row. Silence costs nothing.
- COUNTED_EVENTS: each of 64 counts that is not 0 scales its row.

A position's terms are always added in one order, so its sum cannot depend on its tile, its panel or its batch.
"""

from typing import Any, NamedTuple

import numpy as np

from spikewise.ops.jit.buffers import ceil_div
from spikewise.ops.jit.pointers import (
    Bytes,
    Floats,
    Ints,
    at,
    cast,
    inline,
    load_word,
    lowest_one,
    prefetch,
    signed,
    subroutine,
)
from spikewise.ops.jit.vectors import (
    REGISTER_FLOATS,
    add_to,
    differs,
    fma,
    for_lengths,
    length,
    load_like,
    store,
    zeros,
)

DENSE, BYTE_TABLE, NIBBLE_TABLE, EVENTS, COUNTED_EVENTS = range(5)
TOGETHER = 6
"""Positions that the dense and table loops carry at once, so that no addition waits for the last."""
BYTE_ROWS, NIBBLE_ROWS, EVENT_ROWS = 257, 32, 64
"""For each term. The spare 257th keeps the tables' busiest rows out of one cache set."""


def _fitting(panels: tuple[int, ...], floats: int) -> tuple[int, ...]:
    return tuple(panel for panel in panels if panel <= floats)


DENSE_PANELS = _fitting((8, 16, 32, 64), REGISTER_FLOATS // 8)
BYTE_PANELS, NIBBLE_PANELS = DENSE_PANELS[1:2], DENSE_PANELS[1:]
EVENT_PANELS = _fitting((32, 64, 96, 128), REGISTER_FLOATS // 2)
PANEL_COST = 16
"""Finding a panel's rows takes as long as adding this many more channels."""


def panel_for(channels: int, panels: tuple[int, ...]) -> int:
    return min(panels, key=lambda panel: ceil_div(channels, panel) * (panel + PANEL_COST))


class Method(NamedTuple):
    kind: int
    panel: int
    """Output channels that are summed together."""
    terms: int
    term_rows: int
    """Rows of weights that belong to one term."""
    block: int
    """Terms whose weights stay in the nearest cache while a whole tile uses them."""
    offsets: Ints


class Pass(NamedTuple):
    """The terms from `first` to `stop`, for `count` positions."""

    starts: Ints
    count: int
    offsets: Ints
    first: int
    stop: int
    weights: Floats
    sums: Floats
    pitch: int
    """Floats from one position's sums to the next, and likewise between dense rows of weights."""
    fresh: bool
    """Whether the sums start from zero."""


@inline
def _add_scaled(total: Any, inputs: Floats, offset: int, weights: Floats, row: int) -> Any:
    return fma(load_like(weights, row, total), inputs[offset], total)


@inline
def _byte_row(inputs: Bytes, offset: int, panel: int) -> int:
    return signed(inputs[offset]) * panel


@inline
def _nibble_rows(inputs: Bytes, offset: int, panel: int) -> tuple[int, int]:
    byte = signed(inputs[offset])
    return (byte & 15) * panel, (byte & 240) * (panel >> 4) + 16 * panel


@inline
def _add_byte(total: Any, inputs: Bytes, offset: int, weights: Floats, row: int) -> Any:
    return total + load_like(at(weights, row * BYTE_ROWS), _byte_row(inputs, offset, length(total)), total)


@inline
def _add_nibbles(total: Any, inputs: Bytes, offset: int, weights: Floats, row: int) -> Any:
    table, (low, high) = at(weights, row * NIBBLE_ROWS), _nibble_rows(inputs, offset, length(total))
    return total + load_like(table, low, total) + load_like(table, high, total)


def _six_at_once(add: Any) -> Any:
    @subroutine
    def gather(zero: Any, inputs: Any, work: Pass) -> None:
        pitch, weights = work.pitch, work.weights
        for position in range(0, work.count, TOGETHER):
            starts, sums = at(work.starts, position), at(work.sums, position * pitch)
            in0, in1, in2 = at(inputs, starts[0]), at(inputs, starts[1]), at(inputs, starts[2])
            in3, in4, in5 = at(inputs, starts[3]), at(inputs, starts[4]), at(inputs, starts[5])
            sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = zero
            if not work.fresh:
                sum0, sum1 = load_like(sums, 0, zero), load_like(sums, pitch, zero)
                sum2, sum3 = load_like(sums, 2 * pitch, zero), load_like(sums, 3 * pitch, zero)
                sum4, sum5 = load_like(sums, 4 * pitch, zero), load_like(sums, 5 * pitch, zero)
            for term in range(work.first, work.stop):
                offset, row = work.offsets[term], term * pitch
                sum0, sum1 = add(sum0, in0, offset, weights, row), add(sum1, in1, offset, weights, row)
                sum2, sum3 = add(sum2, in2, offset, weights, row), add(sum3, in3, offset, weights, row)
                sum4, sum5 = add(sum4, in4, offset, weights, row), add(sum5, in5, offset, weights, row)
            store(sums, 0, sum0)
            store(sums, pitch, sum1)
            store(sums, 2 * pitch, sum2)
            store(sums, 3 * pitch, sum3)
            store(sums, 4 * pitch, sum4)
            store(sums, 5 * pitch, sum5)

    return gather


@subroutine
def _collect_events(counted: bool, inputs: Bytes, work: Pass, words: Ints) -> None:
    """Read one term's spikes for all positions first, so that no loop over events waits for memory."""
    offset = work.offsets[work.first]
    for position in range(work.count):
        source = work.starts[position] + offset
        if counted:
            counts = load_like(cast(inputs, np.float32), source * EVENT_ROWS, zeros(EVENT_ROWS))
            words[position] = differs(counts, 0.0)
        else:
            words[position] = load_word(inputs, source * 8)


@subroutine
def _add_events(zero: Any, counted: bool, inputs: Bytes, work: Pass, words: Ints) -> None:
    panel, offset = length(zero), work.offsets[work.first]
    rows = at(work.weights, work.first * EVENT_ROWS * panel)
    for position in range(work.count):
        if position * 32 < EVENT_ROWS * panel:  # the next term's rows, two cache lines at a time
            prefetch(rows, EVENT_ROWS * panel + position * 32)
            prefetch(rows, EVENT_ROWS * panel + position * 32 + 16)
        word = words[position]
        total = zero if work.fresh else load_like(work.sums, position * panel, zero)
        if counted:
            counts = at(cast(inputs, np.float32), (work.starts[position] + offset) * EVENT_ROWS)
            while word:
                channel = lowest_one(word)
                total = fma(load_like(rows, channel * panel, zero), counts[channel], total)
                word &= word - 1
        else:
            while word:
                total += load_like(rows, lowest_one(word) * panel, zero)
                word &= word - 1
        store(work.sums, position * panel, total)


gather_dense = for_lengths(DENSE_PANELS, _six_at_once(_add_scaled))
_gather_bytes = for_lengths(BYTE_PANELS, _six_at_once(_add_byte))
_gather_nibbles = for_lengths(NIBBLE_PANELS, _six_at_once(_add_nibbles))
_gather_events = for_lengths(EVENT_PANELS, _add_events)


@inline
def _pass(method: Method, first: int, starts: Ints, count: int, weights: Floats, sums: Floats) -> Pass:
    stop = min(first + method.block, method.terms)
    return Pass(starts, count, method.offsets, first, stop, weights, sums, method.panel, first == 0)


@inline
def gather(
    method: Method, inputs: Bytes, starts: Ints, count: int, weights: Floats, sums: Floats, words: Ints
) -> None:
    """Write the response of `count` positions to `sums` [position, panel]. `words` is room for as many."""
    for first in range(0, method.terms, method.block):
        work = _pass(method, first, starts, count, weights, sums)
        if method.kind == DENSE:
            gather_dense(method.panel, cast(inputs, np.float32), work)
        elif method.kind == BYTE_TABLE:
            _gather_bytes(method.panel, inputs, work)
        elif method.kind == NIBBLE_TABLE:
            _gather_nibbles(method.panel, inputs, work)
        else:
            _collect_events(method.kind == COUNTED_EVENTS, inputs, work, words)
            _gather_events(method.panel, method.kind == COUNTED_EVENTS, inputs, work, words)


@subroutine
def _add_to_tables(zero: Any, method: Method, inputs: Bytes, work: Pass) -> None:
    panel = length(zero)
    for position in range(work.count):
        grad, source = load_like(work.sums, position * panel, zero), at(inputs, work.starts[position])
        for term in range(work.first, work.stop):
            table = at(work.weights, term * method.term_rows * panel)
            if method.kind == BYTE_TABLE:
                add_to(table, _byte_row(source, work.offsets[term], panel), grad)
            else:
                low, high = _nibble_rows(source, work.offsets[term], panel)
                add_to(table, low, grad)
                add_to(table, high, grad)


@subroutine
def _add_to_rows(zero: Any, work: Pass, words: Ints) -> None:
    panel = length(zero)
    rows = at(work.weights, work.first * EVENT_ROWS * panel)
    for position in range(work.count):
        grad, word = load_like(work.sums, position * panel, zero), words[position]
        while word:
            add_to(rows, lowest_one(word) * panel, grad)
            word &= word - 1


_scatter_tables = for_lengths(NIBBLE_PANELS, _add_to_tables)
_scatter_events = for_lengths(EVENT_PANELS, _add_to_rows)


@inline
def scatter(
    method: Method, inputs: Bytes, starts: Ints, count: int, weights: Floats, grads: Floats, words: Ints
) -> None:
    """The transpose of `gather`: add each position's gradient to the rows of `weights` that it used."""
    if method.kind == DENSE:
        # The same sum as the forward pass, with terms and positions in each other's role.
        for first in range(0, count, method.block):
            stop = min(first + method.block, count)
            work = Pass(method.offsets, method.terms, starts, first, stop, grads, weights, method.panel, False)
            gather_dense(method.panel, cast(inputs, np.float32), work)
        return
    for first in range(0, method.terms, method.block):
        work = _pass(method, first, starts, count, weights, grads)
        if method.kind == EVENTS:
            _collect_events(False, inputs, work, words)
            _scatter_events(method.panel, work, words)
        else:
            _scatter_tables(method.panel, method, inputs, work)
