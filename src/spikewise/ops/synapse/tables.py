"""Sums of rows of weights, made ahead. A table holds one for each pattern of a few spikes."""

from typing import Any

from spikewise.ops.jit.pointers import Floats, inline, lowest_one
from spikewise.ops.jit.vectors import LANES, add_to, length, load, load_like, store, zeros

BYTE_PANEL = 16
BYTE_ROWS = 257
"""The spare row keeps the busiest rows of neighbouring tables out of one cache set."""
WORD_BITS = 64
EVENT_ROWS = WORD_BITS + 1
"""A row for each spike in a word, and then their sum."""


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
def sum_rows(matrix: Floats, rows: int, size: int, total: Floats) -> None:
    for lane in range(0, size, LANES):
        running = zeros(LANES)
        for row in range(rows):
            running += load(matrix, row * size + lane)
        store(total, lane, running)
