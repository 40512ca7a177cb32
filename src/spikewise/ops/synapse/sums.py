"""The synapse's inner loops. Each adds up rows of weights for a tile of output positions.

The inputs of position p are `inputs[starts[p] + offsets[term]]`, for each term of the kernel. A row of
weights is one vector: a panel of output channels. How an input picks its row is the method:

- DENSE: a real number scales its row.
- BYTE_TABLE, NIBBLE_TABLE: eight or four spikes pick one precomputed sum of rows, at any firing rate.
- EVENTS: each set bit in a word of 64 spikes adds its row. If most are set, the others are
  taken from the sum of all rows. So the cost is highest at a rate of one half, and silence costs nothing.
- COUNTED_EVENTS: the same for counts of 1, and a larger count scales its row.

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
    count_ones,
    inline,
    load_word,
    lowest_one,
    prefetch,
    signed,
    subroutine,
)
from spikewise.ops.jit.vectors import (
    LANES,
    REGISTER_FLOATS,
    add_to,
    clear,
    differs,
    fma,
    for_lengths,
    length,
    load_like,
    store,
    zeros,
)
from spikewise.ops.synapse.tables import BYTE_PANEL, BYTE_ROWS, EVENT_ROWS, WORD_BITS, fill_table, fold_table

DENSE, BYTE_TABLE, NIBBLE_TABLE, EVENTS, COUNTED_EVENTS = range(5)
TOGETHER = 6
"""Positions that the dense and table loops carry at once, so that no addition waits for the last."""
NIBBLE_ROWS = 32
"""For each term."""
NIBBLE_FLOATS = 8192
"""Nibble tables are four times the size of their weights, so a tile makes them in the nearest cache."""


def _fitting(panels: tuple[int, ...], floats: int) -> tuple[int, ...]:
    return tuple(panel for panel in panels if panel <= floats)


DENSE_PANELS = _fitting((8, 16, 32, 64), REGISTER_FLOATS // 8)
NIBBLE_PANELS = DENSE_PANELS[1:]
EVENT_PANELS = _fitting((32, 64, 128), REGISTER_FLOATS // 2)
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


class Rows(NamedTuple):
    """The positions that a tile sums."""

    starts: Ints
    count: int
    sums: Floats
    """[position, panel]"""
    lanes: int
    """Of the panel, those that are channels."""
    tables: Floats
    """Scratch."""


class Pass(NamedTuple):
    """A run of terms, for `count` positions. `offsets` and `weights` start at its first term."""

    starts: Ints
    count: int
    offsets: Ints
    terms: int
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
            for term in range(work.terms):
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


_sum_scaled, _sum_bytes, _sum_nibbles = map(_six_at_once, (_add_scaled, _add_byte, _add_nibbles))


@inline
def _nibbles_of(zero: Any, inputs: Bytes, work: Pass, tables: Floats) -> None:
    panel = length(zero)
    for nibble in range(2 * work.terms):
        fill_table(zero, 4, at(work.weights, nibble * 4 * panel), panel, at(tables, nibble * 16 * panel))
    for line in range(0, work.terms * LANES * panel, 16):
        prefetch(work.weights, work.terms * LANES * panel + line)
    with_tables = Pass(
        work.starts, work.count, work.offsets, work.terms, tables, work.sums, panel, work.fresh
    )
    _sum_nibbles(zero, inputs, with_tables)


@inline
def _events(counted: bool, inputs: Bytes, work: Pass, position: int) -> tuple[int, int]:
    """Bits for the term's channels that hold 1, and for those above. Later positions are fetched meanwhile."""
    source, later = work.starts[position] + work.offsets[0], work.starts[position + 4] + work.offsets[0]
    if not counted:
        prefetch(inputs, later * 8)
        return load_word(inputs, source * 8), 0
    for line in range(0, WORD_BITS, 16):
        prefetch(cast(inputs, np.float32), later * WORD_BITS + line)
    counts = load_like(cast(inputs, np.float32), source * WORD_BITS, zeros(WORD_BITS))
    return ~differs(counts, 1.0), differs(counts, 1.0) & differs(counts, 0.0)


@subroutine
def _events_of(zero: Any, counted: bool, inputs: Bytes, work: Pass) -> None:
    pitch, rows, coming = work.pitch, work.weights, _events(counted, inputs, work, 0)
    for position in range(work.count):
        # Reading one position ahead lets the end of each loop be known before its additions are done.
        (ones, others), coming = coming, _events(counted, inputs, work, position + 1)
        if position * 32 < EVENT_ROWS * pitch:  # the next term's rows, two cache lines at a time
            prefetch(rows, EVENT_ROWS * pitch + position * 32)
            prefetch(rows, EVENT_ROWS * pitch + position * 32 + 16)
        total = zero if work.fresh else load_like(work.sums, position * pitch, zero)
        silent, given = ~(ones | others), np.float32(0)
        if count_ones(silent) + 1 < count_ones(ones):  # Add every row at once, and take back the silent.
            total, ones, given = total + load_like(rows, WORD_BITS * pitch, zero), 0, np.float32(1)
            while silent:
                total -= load_like(rows, lowest_one(silent) * pitch, zero)
                silent &= silent - 1
        while ones:
            total += load_like(rows, lowest_one(ones) * pitch, zero)
            ones &= ones - 1
        while others:
            channel, source = lowest_one(others), work.starts[position] + work.offsets[0]
            count = cast(inputs, np.float32)[source * WORD_BITS + channel] - given
            total = fma(load_like(rows, channel * pitch, zero), count, total)
            others &= others - 1
        store(work.sums, position * pitch, total)


gather_dense = for_lengths(DENSE_PANELS, _sum_scaled)
_gather_nibbles = for_lengths(NIBBLE_PANELS, _nibbles_of)
_gather_events = for_lengths(EVENT_PANELS, _events_of)


@inline
def _pass(method: Method, first: int, rows: Rows, weights: Floats) -> Pass:
    offsets, terms = at(method.offsets, first), min(method.block, method.terms - first)
    weights = at(weights, first * method.term_rows * method.panel)
    return Pass(rows.starts, rows.count, offsets, terms, weights, rows.sums, method.panel, first == 0)


@inline
def gather(method: Method, inputs: Bytes, rows: Rows, weights: Floats) -> None:
    for first in range(0, method.terms, method.block):
        work = _pass(method, first, rows, weights)
        if method.kind == DENSE:
            gather_dense(method.panel, cast(inputs, np.float32), work)
        elif method.kind == BYTE_TABLE:
            _sum_bytes(zeros(BYTE_PANEL), inputs, work)
        elif method.kind == NIBBLE_TABLE:
            _gather_nibbles(method.panel, inputs, work, rows.tables)
        else:
            _gather_events(rows.lanes, method.kind == COUNTED_EVENTS, inputs, work)


@subroutine
def _back_to_bytes(inputs: Bytes, work: Pass) -> None:
    for position in range(work.count):
        grad = load_like(work.sums, position * BYTE_PANEL, zeros(BYTE_PANEL))
        source = at(inputs, work.starts[position])
        for term in range(work.terms):
            table = at(work.weights, term * BYTE_ROWS * BYTE_PANEL)
            add_to(table, _byte_row(source, work.offsets[term], BYTE_PANEL), grad)


@subroutine
def _back_to_nibbles(zero: Any, inputs: Bytes, work: Pass, tables: Floats) -> None:
    panel = length(zero)
    clear(tables, work.terms * NIBBLE_ROWS * panel)
    for position in range(work.count):
        grad, source = load_like(work.sums, position * panel, zero), at(inputs, work.starts[position])
        for term in range(work.terms):
            low, high = _nibble_rows(source, work.offsets[term], panel)
            add_to(at(tables, term * NIBBLE_ROWS * panel), low, grad)
            add_to(at(tables, term * NIBBLE_ROWS * panel), high, grad)
    for nibble in range(2 * work.terms):
        fold_table(zero, 4, at(work.weights, nibble * 4 * panel), panel, at(tables, nibble * 16 * panel))


@subroutine
def _back_to_events(zero: Any, inputs: Bytes, work: Pass) -> None:
    for position in range(work.count):
        grad, ones = (
            load_like(work.sums, position * work.pitch, zero),
            _events(False, inputs, work, position)[0],
        )
        while ones:
            add_to(work.weights, lowest_one(ones) * work.pitch, grad)
            ones &= ones - 1


_scatter_nibbles = for_lengths(NIBBLE_PANELS, _back_to_nibbles)
_scatter_events = for_lengths(EVENT_PANELS, _back_to_events)


@inline
def scatter(method: Method, inputs: Bytes, rows: Rows, weights: Floats) -> None:
    """The transpose of `gather`: add each position's sum, a gradient, to the weights that it used."""
    panel = method.panel
    if method.kind == DENSE:
        # The same sum as the forward pass, with terms and positions in each other's role.
        for first in range(0, rows.count, method.block):
            some, grads = min(method.block, rows.count - first), at(rows.sums, first * panel)
            work = Pass(
                method.offsets, method.terms, at(rows.starts, first), some, grads, weights, panel, False
            )
            gather_dense(panel, cast(inputs, np.float32), work)
        return
    for first in range(0, method.terms, method.block):
        work = _pass(method, first, rows, weights)
        if method.kind == BYTE_TABLE:
            _back_to_bytes(inputs, work)
        elif method.kind == NIBBLE_TABLE:
            _scatter_nibbles(panel, inputs, work, rows.tables)
        else:
            _scatter_events(rows.lanes, inputs, work)
