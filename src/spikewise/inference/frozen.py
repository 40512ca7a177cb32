"""The layers that `freeze` swaps in. Between two of them, spikes may travel as packed bits (uint8)."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from spikewise.nn import Chain, Fire, Leaf, Residual, State, XnorAttention
from spikewise.nn.leaf import count_steps
from spikewise.ops import bits as packing
from spikewise.ops.attention.cpu import Scoring, attend
from spikewise.ops.channels import whole_groups, with_channels
from spikewise.ops.jit.buffers import empty
from spikewise.ops.neuron.cpu import Dynamics, fire
from spikewise.ops.norm.cpu import Lines
from spikewise.ops.pool.cpu import count_pool, max_pool
from spikewise.ops.pool.reference import pool
from spikewise.ops.synapse.cpu import Plan, checked_membrane


class Frozen(nn.Module):
    can_read_bits = can_write_bits = False
    reads_bits = writes_bits = False


class FrozenLeaf(Frozen):
    """A leaf with its norm folded into a scale and a shift, and its weights laid out for one kernel."""

    can_read_bits = True

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self.plan = Plan.of(leaf.synapse, leaf.weight.shape[1], leaf.weight.shape[0], leaf.fed_by)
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
        plan, steps = self.plan, count_steps(inputs, steps)
        compact = plan.compact(inputs if self.reads_bits else inputs.float())
        operands = compact, self.weights, self.scale, self.shift
        if self.neuron is None:
            current = with_channels(plan.respond(*operands, onto), plan.out_channels)
            current = current.expand(steps, *current.shape[1:])
            outputs = current if self.own_fire is None else self.own_fire(current, state)
            return outputs if self.pool is None else pool(outputs, self.pool)
        dynamics = Dynamics.of(self.neuron, steps)
        packed = self.writes_bits or self.pool is not None
        membrane = None if state is None else state.get(self)
        spikes, kept = plan.fire(*operands, dynamics, membrane, state is not None, packed, onto)
        if state is not None and kept is not None:
            state[self] = kept
        if self.pool == "count":
            return count_pool(spikes, plan.out_channels)
        if self.pool == "max":
            maxima = max_pool(spikes)
            return maxima if self.writes_bits else packing.unpack(maxima, plan.out_channels)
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
        current = with_channels(current.float(), whole_groups(channels))
        membrane = kept = None
        if state is not None:
            membrane = checked_membrane(state.get(self), current.shape[1:])
            state[self] = kept = empty(current.shape[1:])
        dynamics = Dynamics.of(self.neuron, current.shape[0])
        spikes = fire(Lines.of(current.shape), current, dynamics, None, membrane, kept, self.writes_bits)
        return spikes if self.writes_bits else with_channels(spikes, channels)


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
        if self.fire.writes_bits != self.writes_bits:
            self.fire.writes_bits = self.writes_bits
        return self.fire(current, state)


class FrozenResidual(Residual):
    """A residual whose last leaf does the adding."""

    def forward(self, inputs: Tensor, state: State | None = None) -> Tensor:
        skipped = inputs if self.shortcut is None else self.shortcut(inputs, state)
        *layers, last = self.branch
        for layer in layers:
            inputs = layer(inputs, state)
        plan: Any = last.plan
        shape = (*inputs.shape[:2], *plan.synapse.output_space(inputs.shape[2:-1]), plan.out_channels)
        if skipped.shape != shape or skipped.dtype != torch.float32:
            return skipped + last(inputs, state)
        return last(inputs, state, None, with_channels(skipped, plan.width))


def swap_layers(layer: nn.Module) -> nn.Module:
    """`layer` with whatever can run on packed spikes replaced, in place."""
    # Exact types: a subclass may do anything in its own forward.
    if type(layer) is Leaf:
        return FrozenLeaf(layer) if layer.synapse.groups == 1 and layer.suits_kernels else layer
    if type(layer) is Fire and layer.is_built_in:
        return FrozenFire(layer)
    if type(layer) is XnorAttention and layer.fire.is_built_in:
        return FrozenAttention(layer)
    for name, child in layer.named_children():
        setattr(layer, name, swap_layers(child))
    if type(layer) is Chain:
        for writer, reader in pairwise(layer):
            if isinstance(writer, Frozen) and isinstance(reader, Frozen):
                writer.writes_bits = reader.reads_bits = writer.can_write_bits and reader.can_read_bits
    if type(layer) is Residual and layer.branch and getattr(layer.branch[-1], "can_add", False):
        layer.__class__ = FrozenResidual
    return layer
