"""A layer of neurons."""

from typing import Any

from torch import Tensor, nn

from spikewise.nn.backends import Fusable
from spikewise.ops.neuron.reference import DEFAULT_NEURON, LIF, Neuron, Sigmoid, lif

State = dict[nn.Module, Tensor]
"""Each layer's membranes, batch first. Layers replace their entry; a missing one means rest."""


class Fire(Fusable):
    """Turns currents [T, B, ...] into spikes."""

    def __init__(self, neuron: Neuron = DEFAULT_NEURON) -> None:
        super().__init__()
        self.neuron: Any = neuron

    @property
    def is_built_in(self) -> bool:
        """Whether the kernels know this neuron. Any other neuron or surrogate runs as it is written."""
        return (
            type(self.neuron) is LIF and type(self.neuron.surrogate) is Sigmoid and self.neuron.threshold > 0
        )

    def forward(self, current: Tensor, state: State | None = None) -> Tensor:
        if state is None and self.is_built_in and self.runs_fused(current):
            from spikewise.ops.neuron.autograd import norm_fire_pool

            return norm_fire_pool(current, None, self.neuron, None, len(current))
        if state is None:
            return lif(current, None, self.neuron)[0]
        spikes, state[self] = lif(current, state.get(self), self.neuron)
        return spikes

    def extra_repr(self) -> str:
        return repr(self.neuron)
