"""What each kind of layer costs on event-driven hardware. docs/probes.md states the rules."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from spikewise.nn import Leaf, XnorAttention
from spikewise.ops.synapse.reference import transmit


class Operations(NamedTuple):
    """Whole numbers for each step and sample, [T, B]."""

    additions: Tensor
    multiply_adds: Tensor


def count_leaf(leaf: Leaf, inputs: Tensor, after_neurons: bool) -> Operations:
    """An addition for each spike and outgoing weight, or a multiply-add for each weight and output position.

    Behind a layer of neurons, whole numbers are spikes or their counts even if `fed_by` does not say so.
    """
    spiking = torch.full(inputs.shape[:2], leaf.fed_by != "values", device=inputs.device)
    if after_neurons and leaf.fed_by == "values":
        spiking = (inputs == inputs.round().abs()).flatten(2).all(-1)
    positions = math.prod(leaf.synapse.output_space(inputs.shape[2:-1]))
    multiply_adds = ~spiking * (positions * leaf.weight.numel())
    if not spiking.any():
        return Operations(torch.zeros_like(multiply_adds), multiply_adds)
    # A kernel of ones counts the spikes in each window, so that borders and strides are exact.
    ones = torch.ones(1, 1, *leaf.synapse.kernel, device=inputs.device)
    spikes = inputs.sum(-1, keepdim=True, dtype=ones.dtype)
    arrivals = _total(transmit(spikes, ones, None, replace(leaf.synapse, groups=1)))
    return Operations(spiking * arrivals * (len(leaf.weight) // leaf.synapse.groups), multiply_adds)


def count_xnor_attention(attention: XnorAttention, qkv: Tensor) -> Operations:
    """The linear form, k·((1 + α)·q − α)·(KᵀV) + (k·α·(d − |q|) + b)·Σv, with k folded into the neuron."""
    heads, dim = attention.heads, attention.dim
    q, k, v = qkv.flatten(2, -2).unflatten(-1, (3, heads, dim)).sum(-1, dtype=torch.float32).unbind(3)
    outputs = q.shape[2] * heads * dim
    additions = _total(k * v) + _total(q) * dim
    multiply_adds = torch.zeros_like(additions)
    if attention.alpha or attention.gain is None:  # Σv, and its multiple in every output
        additions += _total(v)
        multiply_adds += outputs
    if attention.alpha:  # |q|, the column sums of KᵀV, and their multiple in every output
        additions += _total(q) + heads * dim**2
        multiply_adds += outputs
    return Operations(additions, multiply_adds)


def count_mask_attention(qkv: Tensor) -> Operations:
    """An addition wherever K and V both spike. Masking Q is free."""
    _, k, v = qkv.chunk(3, dim=-1)
    additions = _total(k * v)
    return Operations(additions, torch.zeros_like(additions))


def _total(counts: Tensor) -> Tensor:
    # In integers: one scan's sum is past the 2²⁴ up to which float32 counts exactly.
    return counts.round().flatten(2).sum(-1, dtype=torch.int64)
