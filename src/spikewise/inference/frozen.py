"""The layers that `freeze` swaps in. Between two of them, spikes may travel as packed bits (uint8)."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from spikewise.nn import Chain, Fire, Leaf, Residual, State, XnorAttention
from spikewise.ops import bits as packing
from spikewise.ops.attention.cpu import Scoring, attend
from spikewise.ops.jit.buffers import ceil_div, empty, with_channels
from spikewise.ops.jit.vectors import LANES
from spikewise.ops.neuron.cpu import Dynamics, fire
from spikewise.ops.pool.cpu import count_pool, max_pool
from spikewise.ops.pool.reference import pool
from spikewise.ops.synapse.cpu import Plan, checked_membrane


class Frozen(nn.Module):
    can_read_bits = can_write_bits = False
    reads_bits = writes_bits = False

    def emit(self, bits: Tensor, channels: int) -> Tensor:
        return bits if self.writes_bits else packing.unpack(bits, channels)


class FrozenLeaf(Frozen):
    """A leaf with its norm folded into a scale and a shift, and its weights laid out for one kernel."""

    can_read_bits = True

    def __init__(self, leaf: Leaf, crowded: bool) -> None:
        super().__init__()
        self.plan = Plan.of(leaf.synapse, leaf.weight.shape[1], leaf.weight.shape[0], leaf.fed_by, crowded)
        self.weights = self.plan.lay_out(leaf.weight)
        self.scale, self.shift = (with_channels(part.float(), self.plan.width) for part in _fold_norm(leaf))
        self.pool = leaf.pool
        built_in = leaf.fire is not None and leaf.fire.is_built_in
        self.neuron: Any = leaf.neuron if built_in else None
        self.own_fire = None if built_in else leaf.fire
        self.can_write_bits = built_in and self.pool != "count"

    def forward(
        self, inputs: Tensor, state: State | None = None, steps: int | None = None, onto: Tensor | None = None
    ) -> Tensor:
        """A leaf that `can_add` adds its outputs to `onto` as it writes them."""
        plan = self.plan
        compact = plan.compact(inputs if self.reads_bits else inputs.float())
        operands = compact, self.weights, self.scale, self.shift
        if self.neuron is None:
            current = with_channels(plan.respond(*operands, onto), plan.out_channels)
            current = current.expand(steps or -1, *current.shape[1:])
            outputs = current if self.own_fire is None else self.own_fire(current, state)
            return outputs if self.pool is None else pool(outputs, self.pool)
        dynamics = Dynamics.of(self.neuron, steps or inputs.shape[0])
        packed = self.writes_bits or self.pool is not None
        membrane = None if state is None else state.get(self)
        spikes, kept = plan.fire(*operands, dynamics, membrane, state is not None, packed, onto)
        if state is not None and kept is not None:
            state[self] = kept
        if self.pool == "count":
            return count_pool(spikes, plan.out_channels)
        if self.pool == "max":
            return self.emit(max_pool(spikes), plan.out_channels)
        return spikes if packed else with_channels(spikes, plan.out_channels)

    @property
    def can_add(self) -> bool:
        return self.pool is None and self.own_fire is None

    def extra_repr(self) -> str:
        plan = self.plan
        return (
            f"{plan.in_channels}, {plan.out_channels}, {plan.synapse}, method={plan.name}, pool={self.pool}"
        )


def _fold_norm(leaf: Leaf) -> tuple[Tensor, Tensor]:
    scale = leaf.weight.new_ones(len(leaf.weight))
    shift = torch.zeros_like(scale) if leaf.bias is None else leaf.bias.detach()
    norm: Any = leaf.norm
    if norm is not None:
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        shift = norm.bias + (shift - norm.running_mean) * scale
    return scale, shift


class FrozenFire(Frozen):
    can_write_bits = True

    def __init__(self, layer: Fire) -> None:
        super().__init__()
        self.neuron = layer.neuron

    def forward(self, current: Tensor, state: State | None = None) -> Tensor:
        channels = current.shape[-1]
        current = with_channels(current.float(), ceil_div(channels, LANES) * LANES)
        membrane = kept = None
        if state is not None:
            membrane = checked_membrane(state.get(self), current.shape[1:])
            state[self] = kept = empty(current.shape[1:])
        return self.emit(
            fire(current, Dynamics.of(self.neuron, len(current)), None, membrane, kept), channels
        )


class FrozenAttention(Frozen):
    can_read_bits = can_write_bits = True

    def __init__(self, attention: XnorAttention) -> None:
        super().__init__()
        self.attention = attention
        self.fire = FrozenFire(attention.fire)
        self.scorings: dict[int, Scoring] = {}

    def _scoring(self, tokens: int) -> Scoring:
        if tokens not in self.scorings:
            layer = self.attention
            self.scorings[tokens] = Scoring(
                layer.heads, layer.dim, layer.alpha, *map(float, layer.affine(tokens))
            )
        return self.scorings[tokens]

    def forward(self, qkv: Tensor, state: State | None = None) -> Tensor:
        if self.reads_bits:
            current = attend(qkv, self._scoring(math.prod(qkv.shape[2:-1])))
        else:
            current = self.attention.current(qkv)
        self.fire.writes_bits = self.writes_bits
        return self.fire(current, state)


class FrozenResidual(Residual):
    """A residual whose last leaf does the adding."""

    def forward(self, inputs: Tensor, state: State | None = None) -> Tensor:
        skipped = inputs if self.shortcut is None else self.shortcut(inputs, state)
        *layers, last = self.branch
        for layer in layers:
            inputs = layer(inputs, state)
        plan = last.plan
        shape = (*inputs.shape[:2], *plan.synapse.output_space(inputs.shape[2:-1]), plan.out_channels)
        if skipped.shape != shape or skipped.dtype != torch.float32:
            return skipped + last(inputs, state)
        return last(inputs, state, None, with_channels(skipped, plan.width))


def swap_layers(model: nn.Module) -> nn.Module:
    """`model` with whatever can run on packed spikes replaced, in place."""
    leaves = [layer for layer in model.modules() if isinstance(layer, Leaf)]
    return _swap(model, {leaf for before, leaf in pairwise(leaves) if before.pool == "max" and before.fire})


def _swap(layer: nn.Module, crowded: set[Leaf]) -> nn.Module:
    # Exact types: a subclass may do anything in its own forward.
    if type(layer) is Leaf:
        return FrozenLeaf(layer, layer in crowded) if layer.synapse.groups == 1 else layer
    if type(layer) is Fire and layer.is_built_in:
        return FrozenFire(layer)
    if type(layer) is XnorAttention and layer.fire.is_built_in:
        return FrozenAttention(layer)
    for name, child in layer.named_children():
        setattr(layer, name, _swap(child, crowded))
    if type(layer) is Chain:
        for writer, reader in pairwise(layer):
            if isinstance(writer, Frozen) and isinstance(reader, Frozen):
                writer.writes_bits = reader.reads_bits = writer.can_write_bits and reader.can_read_bits
    if type(layer) is Residual and layer.branch and getattr(layer.branch[-1], "can_add", False):
        layer.__class__ = FrozenResidual
    return layer
