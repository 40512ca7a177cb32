"""Between PyTorch's weights [out, in, *kernel] and the kernels' rows [panel, tap, row, channel of the panel].

A strided copy does the same, but several times slower: its strides all fall into the same cache sets.
"""

from typing import Any, NamedTuple

from torch import Tensor

from spikewise.ops.channels import whole_groups
from spikewise.ops.jit.buffers import ceil_div, empty
from spikewise.ops.jit.launch import kernel
from spikewise.ops.jit.pointers import Floats, at, inline
from spikewise.ops.jit.vectors import LANES, add_to, clear, load, store, zeros
from spikewise.ops.synapse.dense import sum_rows
from spikewise.ops.synapse.events import EVENT_ROWS, WORD_BITS
from spikewise.ops.synapse.tables import BYTE_PANEL, BYTE_ROWS, fill_table, fold_table

RUN = WORD_BITS
"""The fewest neighbouring weights that a task takes from each output channel."""


class Layout(NamedTuple):
    out_channels: int
    in_channels: int
    taps: int
    padded_in: int
    panel: int
    span: int
    """Input channels in a term."""
    term_rows: int

    @property
    def floats(self) -> int:
        """In a panel."""
        return self.taps * self.padded_in // self.span * self.term_rows * self.panel


class Job(NamedTuple):
    layout: Layout
    weight: Floats
    rows: Floats
    each: int
    """Input channels in a task."""
    shares: int
    floats: int
    """In each share of a panel."""


class Part(NamedTuple):
    """A task's weights. It holds them in its scratch as [input channel, tap, output channel]."""

    first: int
    stop: int
    outputs: int
    entries: int
    """Of each output channel."""
    weight: Floats
    rows: Floats


@inline
def _part(job: Job, task: int) -> Part:
    layout = job.layout
    panel, index = divmod(task, (layout.padded_in + job.each - 1) // job.each)
    first, stop = index * job.each, min((index + 1) * job.each, layout.padded_in)
    outputs = min(layout.panel, layout.out_channels - panel * layout.panel)
    entries = (min(stop, layout.in_channels) - first) * layout.taps
    weight = at(job.weight, (panel * layout.panel * layout.in_channels + first) * layout.taps)
    return Part(first, stop, outputs, entries, weight, at(job.rows, panel * job.shares * job.floats))


@inline
def _places(layout: Layout, part: Part, tap: int, channel: int, scratch: Floats) -> tuple[Floats, Floats]:
    """A channel's weights in the scratch, and its row or table."""
    term, row = divmod(tap * layout.padded_in + channel, layout.span)
    held = at(scratch, ((channel - part.first) * layout.taps + tap) * layout.panel)
    return held, at(part.rows, (term * layout.term_rows + row) * layout.panel)


@inline
def _transpose(layout: Layout, part: Part, scratch: Floats, to_scratch: bool) -> None:
    for first in range(0, part.entries, RUN):  # in runs, whose lines of the scratch stay in the nearest cache
        for output in range(part.outputs):
            weight = at(part.weight, output * layout.in_channels * layout.taps)
            for entry in range(first, min(first + RUN, part.entries)):
                if to_scratch:
                    scratch[entry * layout.panel + output] = weight[entry]
                else:
                    weight[entry] = scratch[entry * layout.panel + output]


@kernel(Job)
def _to_rows(task: int, jobs: Any, scratch: Floats) -> None:
    layout, part = jobs[0].layout, _part(jobs[0], task)
    panel, hop = layout.panel, layout.taps * layout.panel
    clear(scratch, (part.stop - part.first) * hop)
    _transpose(layout, part, scratch, True)
    for tap in range(layout.taps):
        for channel in range(part.first, part.stop, LANES if layout.term_rows == BYTE_ROWS else 1):
            held, rows = _places(layout, part, tap, channel, scratch)
            if layout.term_rows == BYTE_ROWS:
                fill_table(zeros(BYTE_PANEL), LANES, held, hop, rows)
            else:
                for lane in range(0, panel, LANES):
                    store(rows, lane, load(held, lane))
        if layout.term_rows == EVENT_ROWS:
            rows = _places(layout, part, tap, part.first, scratch)[1]
            sum_rows(rows, WORD_BITS, panel, at(rows, WORD_BITS * panel))


@kernel(Job)
def _to_weight(task: int, jobs: Any, scratch: Floats) -> None:
    job, layout, part = jobs[0], jobs[0].layout, _part(jobs[0], task)
    panel, hop = layout.panel, layout.taps * layout.panel
    clear(scratch, (part.stop - part.first) * hop)
    for share in range(job.shares):
        for tap in range(layout.taps):
            for channel in range(part.first, part.stop, LANES if layout.term_rows == BYTE_ROWS else 1):
                held, rows = _places(layout, part, tap, channel, scratch)
                if layout.term_rows == BYTE_ROWS:
                    fold_table(zeros(BYTE_PANEL), LANES, held, hop, at(rows, share * job.floats))
                else:
                    for lane in range(0, panel, LANES):
                        add_to(held, lane, load(rows, share * job.floats + lane))
    _transpose(layout, part, scratch, False)


def _run(work: Any, layout: Layout, weight: Tensor, rows: Tensor) -> None:
    panels, shares, floats = rows.shape
    each = max(layout.span, whole_groups(ceil_div(RUN, layout.taps)))
    job = Job(layout, weight, rows, each, shares, floats)
    work(panels * ceil_div(layout.padded_in, each), job, each * layout.taps * layout.panel)


def weight_to_rows(weight: Tensor, layout: Layout) -> Tensor:
    panels = ceil_div(layout.out_channels, layout.panel)
    rows = empty((panels, 1, layout.floats))
    _run(_to_rows, layout, weight.float().contiguous(), rows)
    return rows


def rows_to_weight(partials: Tensor, layout: Layout, taps: tuple[int, ...]) -> Tensor:
    """The transpose of `weight_to_rows`, summed over the shares of [panel, share, floats]. It spoils them."""
    weight = empty((layout.out_channels, layout.in_channels, *taps))
    _run(_to_weight, layout, weight, partials)
    return weight
