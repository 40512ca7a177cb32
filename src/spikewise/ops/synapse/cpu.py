"""Choosing a method for a synapse, and laying out its weights and inputs for the kernels."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from spikewise.errors import SpikewiseError
from spikewise.ops.bits import pack, unpack
from spikewise.ops.channels import whole_groups, with_channels
from spikewise.ops.jit.buffers import CPU, ceil_div, empty
from spikewise.ops.jit.vectors import LANES
from spikewise.ops.neuron.cpu import Dynamics
from spikewise.ops.synapse import kernels, rows, tiles
from spikewise.ops.synapse.border import bordered_bytes
from spikewise.ops.synapse.dense import DENSE_PANELS, TOGETHER, panel_for
from spikewise.ops.synapse.events import EVENT_PANELS, EVENT_ROWS, WORD_BITS, event_panel_for
from spikewise.ops.synapse.reference import FedBy, Synapse
from spikewise.ops.synapse.sums import BYTE_TABLE, COUNTED_EVENTS, DENSE, EVENTS, NIBBLE_TABLE, Method
from spikewise.ops.synapse.tables import BYTE_PANEL, BYTE_ROWS, NIBBLE_FLOATS, NIBBLE_PANELS, NIBBLE_ROWS
from spikewise.ops.synapse.tiles import Grid


class Kind(NamedTuple):
    name: str
    panels: tuple[int, ...]
    span: int
    """Input channels in one term of the sum."""
    term_rows: int
    block_floats: int
    """The weights that a tile uses at one time. With 0, it takes one term."""


KINDS = {
    DENSE: Kind("dense", DENSE_PANELS, 1, 1, 4096),
    BYTE_TABLE: Kind("byte table", (BYTE_PANEL,), LANES, BYTE_ROWS, 1 << 17),
    NIBBLE_TABLE: Kind("nibble table", NIBBLE_PANELS, LANES, LANES, NIBBLE_FLOATS * LANES // NIBBLE_ROWS),
    EVENTS: Kind("events", EVENT_PANELS, WORD_BITS, EVENT_ROWS, 0),
    COUNTED_EVENTS: Kind("counted events", EVENT_PANELS, WORD_BITS, EVENT_ROWS, 0),
}
# Measured crossovers. They depend on a layer's shape alone, never on the data.
WIDEST_BYTE_TABLE = 8
WIDEST_NIBBLE_TABLE = 32
NARROWEST_COUNTED_EVENTS = 64
TILE_ROWS, FEWEST_SPLIT_ROWS = 384, 96
SHARED_FLOATS = 1 << 16
"""Weights of which every thread can keep a copy in its own cache."""
GRADIENT_TASKS = 16
GRADIENT_FLOATS = 1 << 21
NO_NEURON = Dynamics(0)


@dataclass(frozen=True, eq=False)
class Plan:
    """How one synapse without groups runs."""

    synapse: Synapse
    in_channels: int
    out_channels: int
    kind: int

    @staticmethod
    @functools.cache
    def of(synapse: Synapse, in_channels: int, out_channels: int, fed_by: FedBy) -> "Plan":
        if fed_by == "spikes" and in_channels <= WIDEST_NIBBLE_TABLE:
            kind = BYTE_TABLE if in_channels <= WIDEST_BYTE_TABLE else NIBBLE_TABLE
        elif fed_by == "spikes":
            kind = EVENTS
        else:
            kind = COUNTED_EVENTS if fed_by == "counts" and in_channels >= NARROWEST_COUNTED_EVENTS else DENSE
        return Plan(synapse, in_channels, out_channels, kind)

    @property
    def name(self) -> str:
        return KINDS[self.kind].name

    @functools.cached_property
    def panel(self) -> int:
        if self.kind in (EVENTS, COUNTED_EVENTS):
            return event_panel_for(self.out_channels)
        return panel_for(self.out_channels, KINDS[self.kind].panels)

    @functools.cached_property
    def panels(self) -> int:
        return ceil_div(self.out_channels, self.panel)

    @functools.cached_property
    def width(self) -> int:
        """Output channels, padded to whole bytes of spikes."""
        return whole_groups(self.out_channels)

    @functools.cached_property
    def elements(self) -> int:
        """Terms that one input position holds."""
        return ceil_div(self.in_channels, KINDS[self.kind].span)

    @functools.cached_property
    def layout(self) -> rows.Layout:
        kind, taps = KINDS[self.kind], math.prod(self.synapse.kernel)
        sizes = self.out_channels, self.in_channels, taps, self.elements * kind.span
        return rows.Layout(*sizes, self.panel, kind.span, kind.term_rows)

    def lay_out(self, weight: Tensor) -> Tensor:
        """PyTorch's weights as the rows, or the tables of their sums, that the method adds up."""
        return rows.weight_to_rows(weight, self.layout)

    def compact(self, inputs: Tensor) -> Tensor:
        """The inputs in the form that the method reads: packed bits, or float32. Either may come in."""
        packed = inputs.dtype == torch.uint8
        dims = len(self.synapse.kernel)
        if (not packed and inputs.shape[-1] != self.in_channels) or (dims and inputs.ndim != dims + 3):
            raise SpikewiseError(
                f"A layer takes [steps, batch, {'space, ' * dims}{self.in_channels}], but received "
                f"{list(inputs.shape)}. Put the channels last."
            )
        if self.kind in (DENSE, COUNTED_EVENTS):
            values = unpack(inputs, self.in_channels) if packed else inputs.float()
            return with_channels(values, self.layout.padded_in)
        return with_channels(inputs if packed else packed_spikes(inputs), self.layout.padded_in // LANES)

    def respond(
        self,
        inputs: Tensor,
        weights: Tensor,
        scale: Tensor | None = None,
        shift: Tensor | None = None,
        onto: Tensor | None = None,
        out: Tensor | None = None,
    ) -> Tensor:
        """The current, sum·scale + shift + onto, [T, B, *space, width], for `compact` inputs."""
        grid, method, space = _geometry(self, inputs.shape[:-1])
        current = empty((inputs.shape[0], *space, self.width)) if out is None else out
        operands = grid, method, self._padded(inputs), weights, scale, shift
        self._launch(kernels.Job(*operands, NO_NEURON, current, onto))
        return current

    def fire(
        self,
        inputs: Tensor,
        weights: Tensor,
        scale: Tensor,
        shift: Tensor,
        dynamics: Dynamics,
        membrane: Tensor | None = None,
        keep_membrane: bool = False,
        packed: bool = True,
        onto: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Spikes, `packed` or added `onto` floats, and the last membranes. The current stays in the cache."""
        grid, method, space = _geometry(self, inputs.shape[:-1])
        if packed:
            spikes = empty((dynamics.steps, *space, self.width // LANES), torch.uint8)
        else:
            spikes = empty((dynamics.steps, *space, self.width))
        kept = empty((*space, self.width)) if keep_membrane else None
        membrane = checked_membrane(membrane, (*space, self.width))
        operands = grid, method, self._padded(inputs), weights, scale, shift, dynamics
        values, bits = (None, spikes) if packed else (spikes, None)
        self._launch(kernels.Job(*operands, values, onto, bits, membrane, kept))
        return spikes, kept

    def weight_gradient(self, inputs: Tensor, grad: Tensor) -> Tensor:
        grid, method, _ = _geometry(self, inputs.shape[:-1])
        floats = self.layout.floats + TOGETHER * self.panel
        # Each share has sums of its own to clear and to add up, which only a long run of positions repays.
        repaid = grid.frames * grid.positions // (64 * method.term_rows)
        wanted = ceil_div(GRADIENT_TASKS, self.panels)
        shares = max(1, min(grid.tiles, wanted, repaid, GRADIENT_FLOATS // (self.panels * floats)))
        shares += shares * self.panels % 2 if shares < grid.tiles else 0
        partials = empty((self.panels, shares, floats))
        grad = with_channels(grad, self.width)
        job = kernels.GradientJob(grid, method, self._padded(inputs), grad, partials, shares, floats)
        kernels.attribute(self.panels * shares, job, grid.scratch(self.panel))
        return rows.rows_to_weight(partials, self.layout, self.synapse.kernel)

    def _launch(self, job: kernels.Job) -> None:
        grid = job.grid
        kernels.respond(self.panels // grid.panels_each * grid.tiles, job, grid.scratch(self.panel))

    def _padded(self, inputs: Tensor) -> Tensor:
        return bordered_bytes(inputs, self.synapse.padding)


def packed_spikes(inputs: Tensor) -> Tensor:
    bits, binary = pack(inputs)
    if not binary:
        raise SpikewiseError(
            'A layer with fed_by="spikes" received values other than 0 and 1. '
            'Create it with fed_by="counts" or fed_by="values".'
        )
    return bits


def checked_membrane(membrane: Tensor | None, shape: tuple[int, ...]) -> Tensor | None:
    if membrane is not None and membrane.shape != shape:
        raise SpikewiseError(
            f"The state holds membranes of shape {list(membrane.shape)} where {list(shape)} is needed. "
            "Index the state as you index the batch."
        )
    return None if membrane is None else membrane.contiguous()


@functools.lru_cache(maxsize=1024)
def _geometry(plan: Plan, shape: torch.Size) -> tuple[Grid, Method, tuple[int, ...]]:
    """For inputs [T, B, *space]: the grid, the method's offsets, and the output's [B, *space]."""
    synapse, frames = plan.synapse, shape[0]
    stride = synapse.stride if synapse.kernel else 1
    output = (shape[1], *synapse.output_space(shape[2:]))
    positions = math.prod(output)
    if synapse.kernel:
        padded = [size + 2 * edge for size, edge in zip(shape[2:], synapse.padding, strict=True)]
        padded_size, kernel, size = ((1, 1, *axes)[-3:] for axes in (padded, synapse.kernel, output[1:]))
    else:  # A linear map is a kernel of one along a single line of all positions.
        padded_size, kernel, size = (1, 1, positions), (1, 1, 1), (1, 1, positions)
    item, *strides = (plan.elements * math.prod(padded_size[axis:]) for axis in range(4))
    axes = [torch.arange(taps, device=CPU) * hop for taps, hop in zip(kernel, strides, strict=True)]
    offsets = torch.cartesian_prod(*axes, torch.arange(plan.elements, device=CPU)).sum(1)

    window = kernel[2] * plan.elements
    if plan.kind in (EVENTS, COUNTED_EVENTS) or kernel[2] <= stride or window > tiles.WIDEST_WINDOW:
        window = 0
    count = ceil_div(positions, max(1, TILE_ROWS // frames))
    # Threads that write neighbouring panels of the same positions would fight over cache lines.
    few_weights = plan.panels * plan.layout.floats <= SHARED_FLOATS
    panels_each = plan.panels if few_weights else 1
    if frames * positions >= FEWEST_SPLIT_ROWS:
        count += count * (plan.panels // panels_each) % 2  # an even number of tasks
    tile = ceil_div(positions, count)
    (depth, height, width), (z_stride, y_stride, x_stride) = size, (hop * stride for hop in strides)
    grid = Grid(
        frames,
        positions,
        depth,
        height,
        width,
        item * shape[1] if synapse.kernel else item,
        item,
        z_stride,
        y_stride,
        x_stride,
        window,
        plan.width,
        tile,
        ceil_div(positions, tile),
        panels_each,
    )
    term_rows = KINDS[plan.kind].term_rows
    block = max(1, KINDS[plan.kind].block_floats // (term_rows * plan.panel))
    spare = functional.pad(offsets, (0, TOGETHER))  # The dense gradient reads six terms at a time.
    return grid, Method(plan.kind, plan.panel, len(offsets), term_rows, block, spare), output
