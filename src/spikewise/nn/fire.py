"""A layer of neurons."""

from torch import Tensor, nn

from spikewise.nn.backends import Fusable
from spikewise.ops.neuron.reference import DEFAULT_NEURON, Neuron, lif

State = dict[nn.Module, Tensor]
"""Each layer's membranes, batch first. Layers replace their entry; a missing one means rest."""


class Fire(Fusable):
    """Turns currents [T, B, ...] into spikes."""

    def __init__(self, neuron: Neuron = DEFAULT_NEURON) -> None:
        super().__init__()
        self.neuron = neuron

    def forward(self, current: Tensor, state: State | None = None) -> Tensor:
        if state is None:
            return lif(current, None, self.neuron)[0]
        spikes, state[self] = lif(current, state.get(self), self.neuron)
        return spikes

    def extra_repr(self) -> str:
        return repr(self.neuron)
