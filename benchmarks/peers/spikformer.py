"""VT-SNN and Spikformer, written from their definitions with SpikingJelly's layers.

Only weights come from our models, so this build is also the tests' independent oracle.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from spikingjelly.activation_based import functional, layer
from torch import Tensor, nn

from benchmarks.peers.neurons import spikingjelly_neuron
from benchmarks.peers.unit import Unit, convolution, spatial
from spikewise.nn import Leaf, XnorAttention

MakeNeuron = Callable[[float], nn.Module]
"""Builds a layer of neurons with the given threshold."""


@dataclass(frozen=True)
class Design:
    dims: int
    channels: int
    width: int
    depth: int
    heads: int
    pooled_stages: tuple[int, ...]
    qkv_bias: bool
    attention_threshold: float
    alpha: float | None
    """None is the dot product, scaled by 0.125."""
    steps: int = 4


_CIFAR = Design(2, 3, 384, 4, 12, pooled_stages=(3, 4), qkv_bias=True, attention_threshold=0.5, alpha=None)
DESIGNS = {
    "vt-snn": Design(3, 1, 64, 8, 8, (1, 2, 3, 4), qkv_bias=False, attention_threshold=1.0, alpha=None),
    "spikformer": _CIFAR,
    "xnor-vit-4-384": replace(_CIFAR, alpha=0.3),
}


class Attention(nn.Module):
    def __init__(self, design: Design, neuron: MakeNeuron) -> None:
        super().__init__()
        self.heads, self.alpha = design.heads, design.alpha
        self.neuron = neuron(design.attention_threshold)
        self.register_buffer("rates", torch.zeros(3))

    def forward(self, qkv: Tensor) -> Tensor:
        *leading, tokens, width = qkv.shape
        q, k, v = (
            part.reshape(*leading, tokens, self.heads, -1).transpose(-2, -3) for part in qkv.chunk(3, -1)
        )
        pairs = k.transpose(-1, -2) @ v
        current = q @ (0.125 * pairs) if self.alpha is None else self._xnor(q, k, v, pairs)
        return self.neuron(current.transpose(-2, -3).reshape(*leading, tokens, width // 3))

    def _xnor(self, q: Tensor, k: Tensor, v: Tensor, pairs: Tensor) -> Tensor:
        alpha, (tokens, dim) = self.alpha, q.shape[-2:]
        f_q, f_k, f_v = [part.detach().mean() for part in (q, k, v)] if self.training else self.rates
        p = f_q * f_k + alpha * (1 - f_q) * (1 - f_k)
        gain = torch.rsqrt(tokens * f_v * dim * p * (1 - p))
        values = v.sum(-2, keepdim=True)
        # Every term that does not depend on the query is gathered into small matrices first.
        per_spike = gain * ((1 + alpha) * pairs - alpha * values)
        constant = gain * (dim * (alpha - p) * values - alpha * pairs.sum(-2, keepdim=True))
        return q @ per_spike + constant


class Block(nn.Module):
    def __init__(self, design: Design, neuron: MakeNeuron) -> None:
        super().__init__()
        width = design.width

        def linear(inputs: int, outputs: int, bias: bool = True) -> Unit:
            return Unit(layer.Linear(inputs, outputs, bias), neuron(1.0))

        qkv = linear(width, 3 * width, design.qkv_bias)
        self.attend = nn.Sequential(qkv, Attention(design, neuron), linear(width, width))
        self.mix = nn.Sequential(linear(width, 4 * width), linear(4 * width, width))

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.attend(tokens)
        return tokens + self.mix(tokens)


class Spikformer(nn.Module):
    def __init__(self, design: Design, classes: int, neuron: MakeNeuron) -> None:
        super().__init__()
        self.design = design

        def stage(inputs: int, outputs: int, pooled: bool) -> Unit:
            pool = spatial("MaxPool", design.dims, 3, 2, 1) if pooled else None
            return Unit(convolution(design.dims, inputs, outputs, 3, 1, 1, bias=False), neuron(1.0), pool)

        widths = [design.channels, *(design.width // share for share in (8, 4, 2, 1))]
        stages = [stage(widths[at - 1], widths[at], at in design.pooled_stages) for at in (1, 2, 3, 4)]
        self.first, self.stem = stages[0], nn.Sequential(*stages[1:])
        self.position = stage(design.width, design.width, pooled=False)
        self.blocks = nn.Sequential(*(Block(design, neuron) for _ in range(design.depth)))
        self.head = Unit(layer.Linear(design.width, classes), None, norm=False)

    def forward(self, images: Tensor) -> Tensor:
        if self.first.synapse.step_mode == "s":
            current = self.first.current(images)
            return torch.stack([self._classify(current) for _ in range(self.design.steps)])
        current = self.first.current(images[None])
        return self._classify(current.expand(self.design.steps, *current.shape[1:]))

    def _classify(self, first_current: Tensor) -> Tensor:
        maps = self.stem(self.first.respond(first_current))
        tokens = (maps + self.position(maps)).flatten(-self.design.dims).transpose(-1, -2)
        return self.head(self.blocks(tokens).mean(-2))


def build_peer(
    design: Design, ours: nn.Module, neuron: MakeNeuron = spikingjelly_neuron, step_mode: str = "m"
) -> Spikformer:
    """The design with the weights of `ours`, whose layers must come in the same order."""
    peer = Spikformer(design, ours.settings.num_classes, neuron)
    functional.set_step_mode(peer, step_mode)
    for unit, leaf in zip(layers_of(peer, Unit), layers_of(ours, Leaf), strict=True):
        unit.load(leaf)
    for theirs, attention in zip(layers_of(peer, Attention), layers_of(ours, XnorAttention), strict=True):
        theirs.rates.copy_(attention.rates)
    return peer.train(ours.training)


def layers_of(network: nn.Module, kind: type) -> list[nn.Module]:
    return [module for module in network.modules() if isinstance(module, kind)]
