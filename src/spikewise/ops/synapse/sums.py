"""The synapse's inner loops. Each adds up rows of weights for a tile of output positions.

The inputs of position p are `inputs[starts[p] + offsets[term]]`, for each term of the kernel. A row of
weights is one vector: a panel of output channels. How an input picks its row is the method:

- DENSE: a real number scales its row.
- BYTE_TABLE, NIBBLE_TABLE: eight or four spikes pick one precomputed sum of rows, at any firing rate.
- EVENTS: a list names the channels that spiked, and each adds its row. Silence costs nothing.
- COUNTED_EVENTS: the same, with each row scaled by the channel's count.

A position's terms are always added in one order, so its sum cannot depend on its tile or its batch.
"""

from typing import Any, NamedTuple

import numpy as np

from spikewise.ops.jit.pointers import Bytes, Floats, Ints, at, cast, given, inline, signed, subroutine
from spikewise.ops.jit.vectors import add_to, fma, length, load_like, store, zeros

DENSE, BYTE_TABLE, NIBBLE_TABLE, EVENTS, COUNTED_EVENTS = range(5)
TOGETHER = 6
"""Positions that the dense and table loops carry at once, so that no addition waits for the last."""
TABLE_PANEL = 16
BYTE_ROWS, NIBBLE_ROWS = 257, 32
"""For each byte of input. The spare 257th keeps the tables' busiest rows out of one cache set."""
DENSE_PANELS = (8, 16)
EVENT_PANELS = (32, 64)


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


class Inputs(NamedTuple):
    elements: Bytes
    """Padded real values or packed spikes. For the event methods, the length of each list."""
    events: Bytes = None
    counts: Floats = None


@inline
def _add_scaled(total: Any, inputs: Any, offset: int, weights: Floats, term: int) -> Any:
    return fma(load_like(weights, term * length(total), total), cast(inputs, np.float32)[offset], total)


@inline
def _byte_row(inputs: Bytes, offset: int) -> int:
    return signed(inputs[offset]) * TABLE_PANEL


@inline
def _nibble_rows(inputs: Bytes, offset: int) -> tuple[int, int]:
    byte = signed(inputs[offset])
    return (byte & 15) * TABLE_PANEL, (byte & 240) + 16 * TABLE_PANEL


@inline
def _add_byte(total: Any, inputs: Bytes, offset: int, weights: Floats, term: int) -> Any:
    return total + load_like(at(weights, term * BYTE_ROWS * TABLE_PANEL), _byte_row(inputs, offset), total)


@inline
def _add_nibbles(total: Any, inputs: Bytes, offset: int, weights: Floats, term: int) -> Any:
    table, (low, high) = at(weights, term * NIBBLE_ROWS * TABLE_PANEL), _nibble_rows(inputs, offset)
    return total + load_like(table, low, total) + load_like(table, high, total)


def _six_at_once(add: Any) -> Any:
    @subroutine
    def gather(
        zero: Any,
        inputs: Any,
        starts: Ints,
        count: int,
        offsets: Ints,
        terms: range,
        weights: Floats,
        sums: Floats,
    ) -> None:
        panel = length(zero)
        for first in range(0, count, TOGETHER):
            in0, in1, in2 = (
                at(inputs, starts[first]),
                at(inputs, starts[first + 1]),
                at(inputs, starts[first + 2]),
            )
            in3, in4, in5 = (
                at(inputs, starts[first + 3]),
                at(inputs, starts[first + 4]),
                at(inputs, starts[first + 5]),
            )
            sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = zero
            for term in range(terms.start, terms.stop):
                offset = offsets[term]
                sum0, sum1 = add(sum0, in0, offset, weights, term), add(sum1, in1, offset, weights, term)
                sum2, sum3 = add(sum2, in2, offset, weights, term), add(sum3, in3, offset, weights, term)
                sum4, sum5 = add(sum4, in4, offset, weights, term), add(sum5, in5, offset, weights, term)
            totals = at(sums, first * panel)
            add_to(totals, 0, sum0)
            add_to(totals, panel, sum1)
            add_to(totals, 2 * panel, sum2)
            add_to(totals, 3 * panel, sum3)
            add_to(totals, 4 * panel, sum4)
            add_to(totals, 5 * panel, sum5)

    return gather


_gather_scaled, _gather_bytes, _gather_nibbles = map(_six_at_once, (_add_scaled, _add_byte, _add_nibbles))


@inline
def _gather_dense(
    panel: int,
    inputs: Bytes,
    starts: Ints,
    count: int,
    offsets: Ints,
    terms: range,
    weights: Floats,
    sums: Floats,
) -> None:
    if panel == 8:
        _gather_scaled(zeros(8), cast(inputs, np.float32), starts, count, offsets, terms, weights, sums)
    else:
        _gather_scaled(zeros(16), cast(inputs, np.float32), starts, count, offsets, terms, weights, sums)


@subroutine
def _gather_events(
    zero: Any,
    method: Method,
    inputs: Inputs,
    starts: Ints,
    count: int,
    terms: range,
    weights: Floats,
    sums: Floats,
) -> None:
    panel, span = length(zero), method.term_rows
    for position in range(count):
        total = load_like(sums, position * panel, zero)
        for term in range(terms.start, terms.stop):
            source = starts[position] + method.offsets[term]
            events, rows = at(inputs.events, source * span), at(weights, term * span * panel)
            if given(inputs.counts):
                counts = at(inputs.counts, source * span)
                for event in range(inputs.elements[source]):
                    channel = signed(events[event])
                    total = fma(load_like(rows, channel * panel, zero), counts[channel], total)
            else:
                for event in range(inputs.elements[source]):
                    total += load_like(rows, signed(events[event]) * panel, zero)
        store(sums, position * panel, total)


@inline
def gather(method: Method, inputs: Inputs, starts: Ints, count: int, weights: Floats, sums: Floats) -> None:
    """Add the response of `count` positions to `sums` [position, panel]."""
    for first in range(0, method.terms, method.block):
        terms = range(first, min(first + method.block, method.terms))
        if method.kind == DENSE:
            _gather_dense(method.panel, inputs.elements, starts, count, method.offsets, terms, weights, sums)
        elif method.kind == BYTE_TABLE:
            _gather_bytes(
                zeros(TABLE_PANEL), inputs.elements, starts, count, method.offsets, terms, weights, sums
            )
        elif method.kind == NIBBLE_TABLE:
            _gather_nibbles(
                zeros(TABLE_PANEL), inputs.elements, starts, count, method.offsets, terms, weights, sums
            )
        elif method.panel == 32:
            _gather_events(zeros(32), method, inputs, starts, count, terms, weights, sums)
        else:
            _gather_events(zeros(64), method, inputs, starts, count, terms, weights, sums)


@subroutine
def _scatter_table(
    method: Method, inputs: Bytes, starts: Ints, count: int, terms: range, grads: Floats, weights: Floats
) -> None:
    for position in range(count):
        grad, source = (
            load_like(grads, position * TABLE_PANEL, zeros(TABLE_PANEL)),
            at(inputs, starts[position]),
        )
        for term in range(terms.start, terms.stop):
            table = at(weights, term * method.term_rows * TABLE_PANEL)
            if method.kind == BYTE_TABLE:
                add_to(table, _byte_row(source, method.offsets[term]), grad)
            else:
                low, high = _nibble_rows(source, method.offsets[term])
                add_to(table, low, grad)
                add_to(table, high, grad)


@subroutine
def _scatter_events(
    zero: Any,
    method: Method,
    inputs: Inputs,
    starts: Ints,
    count: int,
    terms: range,
    grads: Floats,
    weights: Floats,
) -> None:
    panel, span = length(zero), method.term_rows
    for position in range(count):
        grad = load_like(grads, position * panel, zero)
        for term in range(terms.start, terms.stop):
            source = starts[position] + method.offsets[term]
            events, rows = at(inputs.events, source * span), at(weights, term * span * panel)
            for event in range(inputs.elements[source]):
                add_to(rows, signed(events[event]) * panel, grad)


@inline
def scatter(method: Method, inputs: Inputs, starts: Ints, count: int, grads: Floats, weights: Floats) -> None:
    """The transpose of `gather`: add each position's gradient to the rows of `weights` that it used."""
    if method.kind == DENSE:
        # The same sum as the forward pass, with terms and positions in each other's role.
        _gather_dense(
            method.panel, inputs.elements, method.offsets, method.terms, starts, range(count), grads, weights
        )
        return
    for first in range(0, method.terms, method.block):
        terms = range(first, min(first + method.block, method.terms))
        if method.kind != EVENTS:
            _scatter_table(method, inputs.elements, starts, count, terms, grads, weights)
        elif method.panel == 32:
            _scatter_events(zeros(32), method, inputs, starts, count, terms, grads, weights)
        else:
            _scatter_events(zeros(64), method, inputs, starts, count, terms, grads, weights)
