"""Adding up rows of weights for a tile of output positions, by any of the methods.

The inputs of position p are `inputs[starts[p] + offsets[term]]`, for each term of the kernel. A row of
weights is one vector: a panel of output channels. How an input picks its row is the method.

A position's sum depends on its own inputs alone, and never on its tile, its panel or its batch.
"""

from typing import NamedTuple

import numpy as np

from spikewise.ops.jit.pointers import (
    Bytes,
    Floats,
    Ints,
    at,
    cast,
    inline,
)
from spikewise.ops.synapse.dense import Pass, gather_dense
from spikewise.ops.synapse.events import gather_events, scatter_events
from spikewise.ops.synapse.tables import gather_bytes, gather_nibbles, scatter_bytes, scatter_nibbles

DENSE, BYTE_TABLE, NIBBLE_TABLE, EVENTS, COUNTED_EVENTS = range(5)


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
    positions: int
    sums: Floats
    """[position, panel]"""
    lanes: int
    """Of the panel, those that are channels."""
    tables: Floats
    """Scratch."""


@inline
def _pass(method: Method, first: int, rows: Rows, weights: Floats) -> Pass:
    offsets, terms = at(method.offsets, first), min(method.block, method.terms - first)
    weights = at(weights, first * method.term_rows * method.panel)
    return Pass(rows.starts, rows.positions, offsets, terms, weights, rows.sums, method.panel, first == 0)


@inline
def gather(method: Method, inputs: Bytes, rows: Rows, weights: Floats) -> None:
    for first in range(0, method.terms, method.block):
        work = _pass(method, first, rows, weights)
        if method.kind == DENSE:
            gather_dense(method.panel, cast(inputs, np.float32), work)
        elif method.kind == BYTE_TABLE:
            gather_bytes(inputs, work)
        elif method.kind == NIBBLE_TABLE:
            gather_nibbles(method.panel, inputs, work, rows.tables)
        else:
            gather_events(rows.lanes, method.kind == COUNTED_EVENTS, inputs, work)


@inline
def scatter(method: Method, inputs: Bytes, rows: Rows, weights: Floats) -> None:
    """The transpose of `gather`: add each position's sum, a gradient, to the weights that it used."""
    panel = method.panel
    if method.kind == DENSE:
        # The same sum as the forward pass, with terms and positions in each other's role.
        for first in range(0, rows.positions, method.block):
            some, grads = min(method.block, rows.positions - first), at(rows.sums, first * panel)
            work = Pass(
                method.offsets, method.terms, at(rows.starts, first), some, grads, weights, panel, False
            )
            gather_dense(panel, cast(inputs, np.float32), work)
        return
    for first in range(0, method.terms, method.block):
        work = _pass(method, first, rows, weights)
        if method.kind == BYTE_TABLE:
            scatter_bytes(inputs, work)
        elif method.kind == NIBBLE_TABLE:
            scatter_nibbles(panel, inputs, work, rows.tables)
        else:
            scatter_events(rows.lanes, inputs, work)
