"""The spiking neuron and its surrogate gradient."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Surrogate = Callable[[Tensor], Tensor]
"""Maps the membrane's excess over the threshold to the slope that stands in for a spike's."""

Neuron = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""One step: (current, membrane) -> (spikes, membrane)."""


@dataclass(frozen=True)
class Sigmoid:
    """The slope of σ(a·u): a·σ(a·u)·(1 − σ(a·u))."""

    sharpness: float = 4.0

    def __call__(self, excess: Tensor) -> Tensor:
        smooth = torch.sigmoid(self.sharpness * excess)
        return self.sharpness * smooth * (1 - smooth)


class _Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, excess: Tensor, surrogate: Surrogate) -> Tensor:
        ctx.save_for_backward(excess)
        ctx.surrogate = surrogate
        return (excess >= 0).to(excess.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad * ctx.surrogate(*ctx.saved_tensors), None


def spike(excess: Tensor, surrogate: Surrogate) -> Tensor:
    """1 where `excess` >= 0 and else 0, with the surrogate's slope as its gradient."""
    return _Spike.apply(excess, surrogate)


@dataclass(frozen=True)
class LIF:
    """The leaky integrate-and-fire neuron. `tau=None` gives the non-leaky form, h = v + x."""

    tau: float | None = 2.0
    threshold: float = 1.0
    surrogate: Surrogate = Sigmoid()

    def __call__(self, current: Tensor, membrane: Tensor) -> tuple[Tensor, Tensor]:
        """Advance one step: h = v + (x − v)/τ, fire where h >= threshold, reset to zero."""
        charged = membrane + (current if self.tau is None else (current - membrane) * (1 / self.tau))
        spikes = spike(charged - self.threshold, self.surrogate)
        return spikes, charged * (1 - spikes.detach())


DEFAULT_NEURON = LIF()


def lif(
    current: Tensor, membrane: Tensor | None = None, neuron: Neuron = DEFAULT_NEURON
) -> tuple[Tensor, Tensor]:
    """Run a neuron over `current` [T, ...]. Returns the spikes [T, ...] and the last membrane [...]."""
    current = current.to(torch.promote_types(current.dtype, torch.float32))
    if membrane is None:
        membrane = torch.zeros_like(current[0])
    train = []
    for step in current:
        spikes, membrane = neuron(step, membrane)
        train.append(spikes)
    return torch.stack(train), membrane
