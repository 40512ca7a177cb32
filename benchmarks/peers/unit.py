"""A synapse, batch norm, neuron and pool from SpikingJelly's layers: the counterpart of our leaf."""

from typing import Any

import torch
from spikingjelly.activation_based import layer
from torch import Tensor, nn
from torch.nn.utils import fusion

from spikewise.nn import Leaf

_CHANNELS_LAST = {2: torch.channels_last, 3: torch.channels_last_3d}


def spatial(name: str, dims: int, *arguments: Any, **keywords: Any) -> nn.Module:
    """SpikingJelly's multi-step layer for `dims` axes of space, such as Conv3d."""
    return getattr(layer, f"{name}{dims}d")(*arguments, step_mode="m", **keywords)


def convolution(dims: int, *arguments: Any, **keywords: Any) -> nn.Module:
    return spatial("Conv", dims, *arguments, **keywords).to(memory_format=_CHANNELS_LAST[dims])


class Unit(nn.Module):
    """A convolution takes [T, B, C, *space] and a linear map [T, B, ..., C]. In single steps T is absent."""

    def __init__(
        self, synapse: nn.Module, neuron: nn.Module | None, pool: nn.Module | None = None, norm: bool = True
    ) -> None:
        super().__init__()
        self.synapse, self.neuron, self.pool = synapse, neuron, pool
        width, self.dims = len(synapse.weight), synapse.weight.ndim - 2
        self.norm = spatial("BatchNorm", self.dims or 1, width) if norm else None

    def forward(self, inputs: Tensor) -> Tensor:
        return self.respond(self.current(inputs))

    def current(self, inputs: Tensor) -> Tensor:
        current = self.synapse(inputs)
        if self.norm is None:
            return current
        return self.norm(current) if self.dims else self.norm(current.flatten(1, -2)).view_as(current)

    def respond(self, current: Tensor) -> Tensor:
        if self.neuron is None:
            outputs = current
        elif self.dims and self.synapse.step_mode == "m":
            # The neuron's output follows its input's axes, so this view keeps channels last in memory.
            outputs = self.neuron(current.movedim(2, -1)).movedim(-1, 2)
        else:
            outputs = self.neuron(current)
        return outputs if self.pool is None else self.pool(outputs)

    def load(self, leaf: Leaf) -> None:
        """Take the leaf's weights. A shape that differs, or a bias or norm on one side only, is an error."""
        self.synapse.load_state_dict(dict(leaf.named_parameters(recurse=False)))
        if self.norm is not None or leaf.norm is not None:
            self.norm.load_state_dict(leaf.norm.state_dict())
            self.norm.eps = leaf.norm.eps

    def fold_norm(self) -> None:
        if self.norm is not None:
            fuse = fusion.fuse_conv_bn_eval if self.dims else fusion.fuse_linear_bn_eval
            self.synapse, self.norm = fuse(self.synapse, self.norm), None


def for_inference(network: nn.Module) -> nn.Module:
    for unit in [unit for unit in network.eval().modules() if isinstance(unit, Unit)]:
        unit.fold_norm()
    return network.requires_grad_(False)
