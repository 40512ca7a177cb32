"""A layer of neurons."""

from typing import Any

import torch
from torch import Tensor, nn

from spikewise.nn.backends import Fusable
from spikewise.ops.cuda.guard import try_leaf
from spikewise.ops.neuron.reference import DEFAULT_NEURON, LIF, Neuron, Sigmoid, lif
from spikewise.ops.pool.reference import Pool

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
        if (spikes := self.try_triton(current, state)) is not None:
            return spikes
        if state is None:
            return lif(current, None, self.neuron)[0]
        spikes, state[self] = lif(current, state.get(self), self.neuron)
        return spikes

    def try_triton(
        self,
        current: Tensor,
        state: State | None,
        norm: nn.Module | None = None,
        pool: Pool | None = None,
        steps: int | None = None,
    ) -> Tensor | None:
        """These neurons between a norm and a pool, or None if the GPU's kernels do not apply."""
        if not (self.runs_triton(current) and self.is_built_in):
            return None
        membrane = None if state is None else state.get(self)
        if state is not None and membrane is None:
            membrane = current.new_zeros(current.shape[1:], dtype=torch.float32)
        result = try_leaf(current, norm, self.neuron, pool, steps or len(current), membrane)
        if result is None:
            return None
        if state is not None and result[1] is not None:
            state[self] = result[1]
        return result[0]

    def extra_repr(self) -> str:
        return repr(self.neuron)
