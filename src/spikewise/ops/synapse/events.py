"""Each spike among 64 channels adds its row, and a larger count scales its row. Silence costs nothing.

Where most channels spike, the silent ones are taken from the sum of all rows instead.
"""

from typing import Any

import numpy as np

from spikewise.ops.jit import vectors
from spikewise.ops.jit.pointers import (
    Bytes,
    cast,
    count_ones,
    inline,
    load_word,
    lowest_one,
    prefetch,
    subroutine,
)
from spikewise.ops.jit.vectors import (
    add_to,
    differs,
    fma,
    for_lengths,
    load_like,
    store,
    zeros,
)
from spikewise.ops.synapse.dense import Pass

WORD_BITS = 64
EVENT_ROWS = WORD_BITS + 1
"""A row for each spike in a word, and then their sum."""
EVENT_PANELS = (32, 64, 128)


def event_panel_for(channels: int) -> int:
    """As wide as this machine's registers allow: the loops skip what a last panel lacks."""
    fitting = [panel for panel in EVENT_PANELS if panel <= vectors.REGISTER_FLOATS // 2]
    return next((panel for panel in fitting if panel >= channels), fitting[-1])


@inline
def _events(counted: bool, inputs: Bytes, work: Pass, position: int) -> tuple[int, int]:
    """Bits for the term's channels that hold 1, and for those that hold anything else but 0."""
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
    for position in range(work.positions):
        # Reading one position ahead lets the end of each loop be known before its additions are done.
        (ones, others), coming = coming, _events(counted, inputs, work, position + 1)
        if position * 32 < EVENT_ROWS * pitch:  # the next term's rows, two cache lines at a time
            prefetch(rows, EVENT_ROWS * pitch + position * 32)
            prefetch(rows, EVENT_ROWS * pitch + position * 32 + 16)
        total = zero if work.fresh else load_like(work.sums, position * pitch, zero)
        silent, added = ~(ones | others), np.float32(0)
        if count_ones(silent) + 1 < count_ones(ones):
            total, ones, added = total + load_like(rows, WORD_BITS * pitch, zero), 0, np.float32(1)
            while silent:
                total -= load_like(rows, lowest_one(silent) * pitch, zero)
                silent &= silent - 1
        while ones:
            total += load_like(rows, lowest_one(ones) * pitch, zero)
            ones &= ones - 1
        while others:
            channel, source = lowest_one(others), work.starts[position] + work.offsets[0]
            count = cast(inputs, np.float32)[source * WORD_BITS + channel] - added
            total = fma(load_like(rows, channel * pitch, zero), count, total)
            others &= others - 1
        store(work.sums, position * pitch, total)


@subroutine
def _back_to_events(zero: Any, inputs: Bytes, work: Pass) -> None:
    for position in range(work.positions):
        grad = load_like(work.sums, position * work.pitch, zero)
        ones, _ = _events(False, inputs, work, position)
        while ones:
            add_to(work.weights, lowest_one(ones) * work.pitch, grad)
            ones &= ones - 1


gather_events = for_lengths(EVENT_PANELS, _events_of)
scatter_events = for_lengths(EVENT_PANELS, _back_to_events)
