"""The leaf: a synapse, batch norm, a neuron and a pool. It is the unit that kernels fuse."""

import math

import torch
from torch import Tensor, nn

from spikewise.errors import SpikewiseError
from spikewise.nn.backends import Fusable
from spikewise.nn.fire import Fire, State
from spikewise.nn.statistics import is_plain_norm
from spikewise.ops.neuron.reference import DEFAULT_NEURON, Neuron
from spikewise.ops.norm.sharing import sharing_of
from spikewise.ops.pool.reference import Pool, pool
from spikewise.ops.synapse.reference import FedBy, Synapse, transmit

LINEAR = Synapse()


def _channels_last(weight: Tensor) -> Tensor:
    """With one input channel, only the weight's layout can tell cuDNN to write channels last."""
    if weight.ndim not in (4, 5):
        return weight
    return weight.to(memory_format=torch.channels_last if weight.ndim == 4 else torch.channels_last_3d)


def count_steps(inputs: Tensor, steps: int | None) -> int:
    frames = inputs.shape[0]
    if steps and frames not in (1, steps):
        raise SpikewiseError(
            f"A layer was to run {steps} steps on an input of {frames}. Give it 1 or {steps}."
        )
    return steps or frames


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

    @property
    def suits_kernels(self) -> bool:
        """Kernels check no bounds. A leaf whose parts were replaced by others runs as plain PyTorch."""
        shape, bias = self.weight.shape, self.bias
        fits = shape[2:] == self.synapse.kernel and (bias is None or bias.shape == shape[:1])
        return fits and is_plain_norm(self.norm, shape[0])

    def forward(self, inputs: Tensor, state: State | None = None, steps: int | None = None) -> Tensor:
        """With `steps`, an input of one step stands for that many, and the synapse runs once."""
        weight, fire, norm, steps = self.weight, self.fire, self.norm, count_steps(inputs, steps)
        if self.runs_fused(inputs) and weight.dtype == torch.float32 and self.suits_kernels:
            # Numba is imported only where it runs.
            from spikewise.ops.neuron.autograd import norm_fire_pool
            from spikewise.ops.synapse.autograd import repeater, transmit_fused

            neuron = fire.neuron if state is None and fire is not None and fire.is_built_in else None
            padded = neuron is not None and norm is not None
            # Processes that share statistics must all sum the same current, whichever path each takes.
            bias, folded_bias = (None, self.bias) if padded and not sharing_of(norm) else (self.bias, None)
            current = transmit_fused(inputs, weight, bias, self.synapse, self.fed_by, padded)
            if neuron is not None:
                return norm_fire_pool(current, norm, neuron, self.pool, steps, folded_bias, repeater(current))
        elif self.runs_triton(inputs):
            current = transmit(inputs, _channels_last(weight), self.bias, self.synapse)
            in_float32 = self.suits_kernels and (norm is None or norm.weight.dtype == torch.float32)
            if fire is not None and in_float32:
                outputs = fire.try_triton(current, state, norm, self.pool, steps)
                if outputs is not None:
                    return outputs
        else:
            current = transmit(inputs, weight, self.bias, self.synapse)
        if norm is not None:
            current = norm(current.flatten(0, -2)).view(current.shape)
        current = current.expand(steps, *current.shape[1:])
        outputs = current if fire is None else fire(current, state)
        return outputs if self.pool is None else pool(outputs, self.pool)

    def extra_repr(self) -> str:
        return f"weight={tuple(self.weight.shape)}, {self.synapse}, fed_by={self.fed_by}, pool={self.pool}"
