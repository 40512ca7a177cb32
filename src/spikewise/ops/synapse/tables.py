"""A table holds a row of weights for each pattern of a few spikes: the sum of the rows that spiked."""

from typing import Any

from spikewise.ops.jit.pointers import Floats, inline, lowest_one
from spikewise.ops.jit.vectors import add_to, length, load_like, store

BYTE_PANEL = 16
BYTE_ROWS = 257
"""The spare row keeps the busiest rows of neighbouring tables out of one cache set."""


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
