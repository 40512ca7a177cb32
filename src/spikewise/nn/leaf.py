"""The leaf: a synapse, batch norm, a neuron and a pool. It is the unit that kernels fuse."""

import math

import torch
from torch import Tensor, nn

from spikewise.nn.backends import Fusable
from spikewise.nn.fire import Fire, State
from spikewise.nn.statistics import is_plain_norm
from spikewise.ops.neuron.reference import DEFAULT_NEURON, Neuron
from spikewise.ops.pool.reference import Pool, pool
from spikewise.ops.synapse.reference import FedBy, Synapse, transmit

LINEAR = Synapse()


def _channels_last(weight: Tensor) -> Tensor:
    """With one input channel, only the weight's layout can tell cuDNN to write channels last."""
    if weight.ndim not in (4, 5):
        return weight
    return weight.to(memory_format=torch.channels_last if weight.ndim == 4 else torch.channels_last_3d)


class Leaf(Fusable):
    """[T, B, *space, in] -> [T, B, *space, out]. Everything after the synapse is optional.

    `fed_by` is a promise about the input that lets the kernels skip work. Batch norm pools its
    statistics over steps, batch and space.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        synapse: Synapse = LINEAR,
        *,
        fed_by: FedBy = "values",
        bias: bool = False,
        norm: bool = True,
        neuron: Neuron | None = DEFAULT_NEURON,
        pool: Pool | None = None,
    ) -> None:
        super().__init__()
        self.synapse, self.fed_by, self.pool = synapse, fed_by, pool
        shape = (out_channels, in_channels // synapse.groups, *synapse.kernel)
        bound = math.prod(shape[1:]) ** -0.5
        self.weight = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(out_channels).uniform_(-bound, bound)) if bias else None
        self.norm = nn.BatchNorm1d(out_channels) if norm else None
        self.fire = None if neuron is None else Fire(neuron)

    @property
    def neuron(self) -> Neuron | None:
        return None if self.fire is None else self.fire.neuron

    def forward(self, inputs: Tensor, state: State | None = None, steps: int | None = None) -> Tensor:
        """With `steps`, an input of one step stands for that many, and the synapse runs once."""
        weight = self.weight
        if self.runs_fused(inputs) and weight.dtype == torch.float32:
            # Numba is imported only where it runs.
            from spikewise.ops.neuron.autograd import norm_fire_pool
            from spikewise.ops.synapse.autograd import repeater, transmit_fused

            fire, norm, synapse = self.fire, self.norm, self.synapse
            fusable = state is None and fire is not None and fire.is_built_in and is_plain_norm(norm)
            into_norm = fusable and norm is not None
            bias, moved_bias = (None, self.bias) if into_norm else (self.bias, None)
            current = transmit_fused(inputs, weight, bias, synapse, self.fed_by, padded=into_norm)
            if fusable and fire is not None:
                steps = steps or current.shape[0]
                return norm_fire_pool(
                    current, norm, fire.neuron, self.pool, steps, moved_bias, repeater(current)
                )
        elif self.runs_triton(inputs):
            current = transmit(inputs, _channels_last(weight), self.bias, self.synapse)
            if self.fire is not None and is_plain_norm(self.norm):
                outputs = self.fire.try_triton(current, state, self.norm, self.pool, steps)
                if outputs is not None:
                    return outputs
        else:
            current = transmit(inputs, weight, self.bias, self.synapse)
        if self.norm is not None:
            current = self.norm(current.flatten(0, -2)).view(current.shape)
        current = current.expand(steps or -1, *current.shape[1:])
        outputs = current if self.fire is None else self.fire(current, state)
        return outputs if self.pool is None else pool(outputs, self.pool)

    def extra_repr(self) -> str:
        return f"weight={tuple(self.weight.shape)}, {self.synapse}, fed_by={self.fed_by}, pool={self.pool}"
