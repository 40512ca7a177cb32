"""Eight or four spikes pick one sum of rows from a table. The cost is the same at any firing rate."""

from typing import Any

from spikewise.ops.jit.pointers import (
    Bytes,
    Floats,
    at,
    inline,
    lowest_one,
    prefetch,
    signed,
    subroutine,
)
from spikewise.ops.jit.vectors import LANES, add_to, clear, for_lengths, length, load_like, store, zeros
from spikewise.ops.synapse.dense import DENSE_PANELS, Pass, six_at_once

BYTE_PANEL = 16
BYTE_ROWS = 257
"""The spare row keeps the busiest rows of neighbouring tables out of one cache set."""
NIBBLE_PANELS = DENSE_PANELS[1:]
NIBBLE_ROWS = 32
"""For each byte of spikes."""
NIBBLE_FLOATS = 8192
"""Nibble tables are four times the size of their weights, so a tile makes them in the nearest cache."""


@inline
def fill_table(zero: Any, bits: int, rows: Floats, pitch: int, table: Floats) -> None:
    """From `bits` rows that lie `pitch` floats apart."""
    store(table, 0, zero)
    for pattern in range(1, 1 << bits):
        rest = load_like(table, (pattern & pattern - 1) * length(zero), zero)
        store(table, pattern * length(zero), rest + load_like(rows, lowest_one(pattern) * pitch, zero))


@inline
def fold_table(zero: Any, bits: int, rows: Floats, pitch: int, table: Floats) -> None:
    """The transpose of `fill_table`: add a table's gradient to that of its rows, and spoil the table."""
    for pattern in range((1 << bits) - 1, 0, -1):
        grad = load_like(table, pattern * length(zero), zero)
        add_to(table, (pattern & pattern - 1) * length(zero), grad)
        add_to(rows, lowest_one(pattern) * pitch, grad)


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


_sum_bytes, _sum_nibbles = six_at_once(_add_byte), six_at_once(_add_nibbles)


@inline
def gather_bytes(inputs: Bytes, work: Pass) -> None:
    _sum_bytes(zeros(BYTE_PANEL), inputs, work)


@inline
def _nibbles_of(zero: Any, inputs: Bytes, work: Pass, tables: Floats) -> None:
    panel = length(zero)
    for nibble in range(2 * work.terms):
        fill_table(zero, 4, at(work.weights, nibble * 4 * panel), panel, at(tables, nibble * 16 * panel))
    for line in range(0, work.terms * LANES * panel, 16):
        prefetch(work.weights, work.terms * LANES * panel + line)
    with_tables = Pass(
        work.starts, work.positions, work.offsets, work.terms, tables, work.sums, panel, work.fresh
    )
    _sum_nibbles(zero, inputs, with_tables)


@subroutine
def scatter_bytes(inputs: Bytes, work: Pass) -> None:
    for position in range(work.positions):
        grad = load_like(work.sums, position * BYTE_PANEL, zeros(BYTE_PANEL))
        source = at(inputs, work.starts[position])
        for term in range(work.terms):
            table = at(work.weights, term * BYTE_ROWS * BYTE_PANEL)
            add_to(table, _byte_row(source, work.offsets[term], BYTE_PANEL), grad)


@subroutine
def _back_to_nibbles(zero: Any, inputs: Bytes, work: Pass, tables: Floats) -> None:
    panel = length(zero)
    clear(tables, work.terms * NIBBLE_ROWS * panel)
    for position in range(work.positions):
        grad, source = load_like(work.sums, position * panel, zero), at(inputs, work.starts[position])
        for term in range(work.terms):
            low, high = _nibble_rows(source, work.offsets[term], panel)
            add_to(at(tables, term * NIBBLE_ROWS * panel), low, grad)
            add_to(at(tables, term * NIBBLE_ROWS * panel), high, grad)
    for nibble in range(2 * work.terms):
        fold_table(zero, 4, at(work.weights, nibble * 4 * panel), panel, at(tables, nibble * 16 * panel))


gather_nibbles = for_lengths(NIBBLE_PANELS, _nibbles_of)
scatter_nibbles = for_lengths(NIBBLE_PANELS, _back_to_nibbles)
