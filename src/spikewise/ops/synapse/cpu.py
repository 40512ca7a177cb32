"""Choosing a method for a synapse, and laying out its weights and inputs for the kernels."""

import functools
import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from spikewise.errors import SpikewiseError
from spikewise.ops.bits import pack, unpack
from spikewise.ops.jit.buffers import ceil_div, empty, largest_divisor, split, with_channels
from spikewise.ops.jit.vectors import LANES
from spikewise.ops.neuron.cpu import Dynamics
from spikewise.ops.synapse import sums, tiles
from spikewise.ops.synapse.reference import FedBy, Synapse
from spikewise.ops.synapse.rows import rows_to_weight, weight_to_rows
from spikewise.ops.synapse.sums import BYTE_TABLE, COUNTED_EVENTS, DENSE, EVENTS, NIBBLE_TABLE, Inputs, Method
from spikewise.ops.synapse.tiles import Grid

# Measured crossovers. They depend on a layer's shape alone, never on the data.
WIDEST_BYTE_TABLE = 8
WIDEST_NIBBLE_TABLE = 64
NARROWEST_COUNTED_EVENTS = 128
LONGEST_LIST = {EVENTS: 192, COUNTED_EVENTS: 128}
BLOCK_FLOATS = {DENSE: 4096, BYTE_TABLE: 1 << 17, NIBBLE_TABLE: 6144, EVENTS: 6144, COUNTED_EVENTS: 6144}
TILE_ROWS = 384
GRADIENT_TASKS = 16
GRADIENT_FLOATS = 1 << 21
TABLE_BITS = {BYTE_TABLE: 8, NIBBLE_TABLE: 4}


@dataclass(frozen=True)
class Plan:
    """How one synapse without groups runs."""

    synapse: Synapse
    in_channels: int
    out_channels: int
    kind: int
    panel: int
    span: int
    """Input channels in one term of the sum."""

    @staticmethod
    @functools.cache
    def of(synapse: Synapse, in_channels: int, out_channels: int, fed_by: FedBy) -> "Plan":
        panels: tuple[int, ...]
        if fed_by == "spikes" and in_channels <= WIDEST_NIBBLE_TABLE:
            kind = BYTE_TABLE if in_channels <= WIDEST_BYTE_TABLE else NIBBLE_TABLE
            panels, span = (sums.TABLE_PANEL,), LANES
        elif fed_by == "spikes" or (fed_by == "counts" and in_channels >= NARROWEST_COUNTED_EVENTS):
            kind, panels = EVENTS if fed_by == "spikes" else COUNTED_EVENTS, sums.EVENT_PANELS
            span = LANES * largest_divisor(ceil_div(in_channels, LANES), LONGEST_LIST[kind] // LANES)
        else:
            kind, panels, span = DENSE, sums.DENSE_PANELS, 1
        panel = min(panels, key=lambda size: (-out_channels % size, -size))
        return Plan(synapse, in_channels, out_channels, kind, panel, span)

    @property
    def name(self) -> str:
        return ("dense", "byte table", "nibble table", "events", "counted events")[self.kind]

    @functools.cached_property
    def width(self) -> int:
        """Output channels, padded to whole panels."""
        return ceil_div(self.out_channels, self.panel) * self.panel

    @functools.cached_property
    def elements(self) -> int:
        """Terms that one input position holds."""
        return ceil_div(self.in_channels, self.span)

    def lay_out(self, weight: Tensor) -> Tensor:
        """PyTorch's weights as the rows, or the tables of their sums, that the method adds up."""
        rows = weight_to_rows(weight, self.elements * self.span, self.panel)
        if self.kind in TABLE_BITS:
            return _combine(_bit_patterns(self.kind), rows)
        return rows

    def gather_back(self, rows: Tensor) -> Tensor:
        """The transpose of `lay_out`, for gradients."""
        if self.kind in TABLE_BITS:
            rows = _combine(_bit_patterns(self.kind).T, rows.reshape(-1, self.panel))
        rows = rows.reshape(self.width // self.panel, -1, self.elements * self.span, self.panel)
        return rows_to_weight(rows, (self.out_channels, self.in_channels, *self.synapse.kernel))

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
            return with_channels(values, self.elements * self.span)
        if packed:
            return with_channels(inputs, ceil_div(self.in_channels, LANES))
        bits, binary = pack(inputs)
        if not binary:
            raise SpikewiseError(
                'A layer with fed_by="spikes" received values other than 0 and 1. '
                'Create it with fed_by="counts" or fed_by="values".'
            )
        return bits

    def respond(self, inputs: Tensor, weights: Tensor, scale: Tensor | None, shift: Tensor | None) -> Tensor:
        """The current, sum·scale + shift, [T, B, *space, width], for `compact` inputs."""
        grid, method, space = _geometry(self, inputs.shape[:-1])
        current = empty((len(inputs), *space, self.width))
        self._launch(
            tiles.Job(grid, method, self._spread(inputs), weights, scale, shift, Dynamics(0), current)
        )
        return current

    def fire(
        self,
        inputs: Tensor,
        weights: Tensor,
        scale: Tensor,
        shift: Tensor,
        dynamics: Dynamics,
        membrane: Tensor | None,
        keep_membrane: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """Packed spikes and the last membranes. The current never leaves the cache."""
        grid, method, space = _geometry(self, inputs.shape[:-1])
        bits = empty((dynamics.steps, *space, self.width // LANES), torch.uint8)
        kept = empty((*space, self.width)) if keep_membrane else None
        membrane = checked_membrane(membrane, (*space, self.width))
        spread = self._spread(inputs)
        self._launch(
            tiles.Job(grid, method, spread, weights, scale, shift, dynamics, None, bits, membrane, kept)
        )
        return bits, kept

    def weight_gradient(self, inputs: Tensor, grad: Tensor) -> Tensor:
        grid, method, _ = _geometry(self, inputs.shape[:-1])
        panels, floats = self.width // self.panel, method.terms * method.term_rows * self.panel
        shares = max(
            1, min(grid.tiles, ceil_div(GRADIENT_TASKS, panels), GRADIENT_FLOATS // (panels * floats))
        )
        partials = empty((panels, shares, floats + sums.TOGETHER * self.panel))
        grad = with_channels(grad, self.width)
        job = tiles.GradientJob(grid, method, self._spread(inputs), grad, partials, shares, partials.shape[2])
        tiles.attribute(panels * shares, job, grid.scratch(self.panel))
        return self.gather_back((partials.sum(1) if shares > 1 else partials[:, 0])[:, :floats])

    def _launch(self, job: tiles.Job) -> None:
        tiles.respond(self.width // self.panel * job.grid.tiles, job, job.grid.scratch(self.panel))

    def _spread(self, inputs: Tensor) -> Inputs:
        padded = _pad(inputs, self.synapse.padding)
        if self.kind not in (EVENTS, COUNTED_EVENTS):
            return Inputs(padded if self.kind != DENSE else padded.view(-1).view(torch.uint8))
        counts = padded if self.kind == COUNTED_EVENTS else None
        bits = padded if counts is None else pack(counts)[0]
        lists = bits.numel() * LANES // self.span
        lengths, events = empty((lists,), torch.uint8), empty((lists, self.span), torch.uint8)
        tasks, each = split(lists, self.span // LANES)
        tiles.list_events(tasks, tiles.ListJob(bits, lists, each, self.span, lengths, events))
        return Inputs(lengths, events, counts)


def checked_membrane(membrane: Tensor | None, shape: tuple[int, ...]) -> Tensor | None:
    if membrane is not None and membrane.shape != shape:
        raise SpikewiseError(
            f"The state holds membranes of shape {list(membrane.shape)} where {list(shape)} is needed. "
            "Index the state as you index the batch."
        )
    return None if membrane is None else membrane.contiguous()


@functools.cache
def _bit_patterns(kind: int) -> Tensor:
    """[row of a table, input channel]: 1 where the row includes that channel's weights."""
    rows = sums.BYTE_ROWS if kind == BYTE_TABLE else sums.NIBBLE_ROWS // 2
    return (torch.arange(rows)[:, None] >> torch.arange(TABLE_BITS[kind]) & 1).float()


def _combine(patterns: Tensor, rows: Tensor) -> Tensor:
    """Multiply each run of rows by `patterns`. Autocast leaves a product with `out` in float32."""
    runs = rows.view(-1, patterns.shape[1], rows.shape[-1])
    shape = (runs.shape[0], patterns.shape[0], runs.shape[2])
    return torch.bmm(patterns.expand(shape[0], -1, -1), runs, out=empty(shape))


def _pad(inputs: Tensor, padding: tuple[int, ...]) -> Tensor:
    if not any(padding):
        return inputs
    sizes = list(zip(inputs.shape[2:-1], padding, strict=True))
    shape = (*inputs.shape[:2], *(size + 2 * edge for size, edge in sizes), inputs.shape[-1])
    padded = empty((math.prod(shape) + tiles.SLACK,), inputs.dtype).zero_()[: -tiles.SLACK].view(shape)
    inside = padded[:, :, *(slice(edge, edge + size) for size, edge in sizes)]
    # Masking by a product leaves both 0.0 and -0.0. Adding 0 makes them one background, byte for byte.
    torch.add(inputs.detach(), 0, out=inside)
    return padded


@functools.lru_cache(maxsize=1024)
def _geometry(plan: Plan, shape: torch.Size) -> tuple[Grid, Method, tuple[int, ...]]:
    """For inputs [T, B, *space]: the grid, the method's offsets, and the output's [B, *space]."""
    synapse, frames = plan.synapse, shape[0]
    output = (shape[1], *synapse.output_space(shape[2:]))
    positions = math.prod(output)
    if synapse.kernel:
        padded = [size + 2 * edge for size, edge in zip(shape[2:], synapse.padding, strict=True)]
        padded_size, kernel, size = ((1, 1, *axes)[-3:] for axes in (padded, synapse.kernel, output[1:]))
    else:  # A linear map is a kernel of one along a single line of all positions.
        padded_size, kernel, size = (1, 1, positions), (1, 1, 1), (1, 1, positions)
    item, *strides = (plan.elements * math.prod(padded_size[axis:]) for axis in range(4))
    axes = [torch.arange(taps) * stride for taps, stride in zip(kernel, strides, strict=True)]
    offsets = torch.cartesian_prod(*axes, torch.arange(plan.elements)).sum(1)

    element_size, window = 4 if plan.kind == DENSE else 1, kernel[2] * plan.elements
    if (
        plan.kind in (EVENTS, COUNTED_EVENTS)
        or kernel[2] <= synapse.stride
        or window * element_size > tiles.WIDEST_WINDOW
    ):
        window = 0
    tile = ceil_div(positions, ceil_div(positions, max(1, TILE_ROWS // frames)))
    (depth, height, width), (z_stride, y_stride, x_stride) = size, (hop * synapse.stride for hop in strides)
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
        element_size,
        window,
        plan.width,
        tile,
        ceil_div(positions, tile),
    )
    term_rows = {BYTE_TABLE: sums.BYTE_ROWS, NIBBLE_TABLE: sums.NIBBLE_ROWS}.get(plan.kind, plan.span)
    block = max(1, BLOCK_FLOATS[plan.kind] // (term_rows * plan.panel))
    spare = functional.pad(offsets, (0, sums.TOGETHER))  # The dense gradient reads six terms at a time.
    return grid, Method(plan.kind, plan.panel, len(offsets), term_rows, block, spare), output
