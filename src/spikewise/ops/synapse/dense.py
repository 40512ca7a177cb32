"""Sums in which every input has a row to add, and the first such method: a real number scales its row."""

from typing import Any, NamedTuple

from spikewise.ops.jit import vectors
from spikewise.ops.jit.buffers import ceil_div
from spikewise.ops.jit.pointers import (
    Floats,
    Ints,
    at,
    inline,
    subroutine,
)
from spikewise.ops.jit.vectors import (
    LANES,
    fma,
    for_lengths,
    load,
    load_like,
    store,
    zeros,
)

TOGETHER = 6
"""Positions that are carried at once, so that no addition waits for the last."""
DENSE_PANELS = (8, 16, 32, 64)
PANEL_COST = 16
"""Finding a panel's rows takes as long as adding this many more channels."""


def panel_for(channels: int, panels: tuple[int, ...]) -> int:
    """The quickest of those that leave this machine registers for `TOGETHER` sums."""
    fitting = (panel for panel in panels if panel <= vectors.REGISTER_FLOATS // 8)
    return min(fitting, key=lambda panel: ceil_div(channels, panel) * (panel + PANEL_COST))


class Pass(NamedTuple):
    """A run of terms, for some positions. `offsets` and `weights` start at its first term."""

    starts: Ints
    positions: int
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


def six_at_once(add: Any) -> Any:
    """A pass in which `add` adds one term to one position's sum."""

    @subroutine
    def gather(zero: Any, inputs: Any, work: Pass) -> None:
        pitch, weights = work.pitch, work.weights
        for position in range(0, work.positions, TOGETHER):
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


gather_dense = for_lengths(DENSE_PANELS, six_at_once(_add_scaled))


@inline
def sum_rows(matrix: Floats, rows: int, size: int, total: Floats) -> None:
    for lane in range(0, size, LANES):
        running = zeros(LANES)
        for row in range(rows):
            running += load(matrix, row * size + lane)
        store(total, lane, running)
