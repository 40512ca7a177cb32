"""Any of our spiking models with SpikingJelly's layers in place of its leaves and neurons."""

import copy

from spikingjelly.activation_based import layer
from torch import Tensor, nn

from benchmarks.peers.neurons import spikingjelly_neuron
from benchmarks.peers.unit import Unit, convolution, spatial
from spikewise.nn import LIF, Fire, Leaf
from spikewise.nn.backends import Fusable


def swap_layers(model: nn.Module) -> nn.Module:
    """A copy that keeps the model's wiring and its plain PyTorch attention, and runs none of our kernels."""
    peer = copy.deepcopy(model)
    _swap_children(peer)
    return peer.train(model.training)


def _swap_children(parent: nn.Module) -> None:
    if isinstance(parent, Fusable):
        parent.fused = False
    for name, child in parent.named_children():
        if isinstance(child, Leaf):
            setattr(parent, name, _SwappedLeaf(child))
        elif isinstance(child, Fire):
            setattr(parent, name, _SwappedFire(child))
        else:
            _swap_children(child)


def _neuron_like(ours: LIF) -> nn.Module:
    return spikingjelly_neuron(ours.threshold, ours.tau)


class _SwappedFire(nn.Module):
    def __init__(self, fire: Fire) -> None:
        super().__init__()
        self.neuron = _neuron_like(fire.neuron)

    def forward(self, current: Tensor, state: None = None) -> Tensor:
        return self.neuron(current)


class _SwappedLeaf(nn.Module):
    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        shape, dims, biased = leaf.synapse, len(leaf.synapse.kernel), leaf.bias is not None
        channels = leaf.weight.shape[1] * shape.groups, len(leaf.weight)
        if dims:
            geometry = shape.kernel, shape.stride, shape.padding
            synapse = convolution(dims, *channels, *geometry, groups=shape.groups, bias=biased)
        else:
            synapse = layer.Linear(*channels, biased)
        neuron = None if leaf.neuron is None else _neuron_like(leaf.neuron)
        self.unit = Unit(synapse, neuron, _pool_like(leaf.pool, dims), norm=leaf.norm is not None)
        self.unit.load(leaf)

    def forward(self, inputs: Tensor, state: None = None, steps: int | None = None) -> Tensor:
        channel_axis = 2 if self.unit.dims else -1
        current = self.unit.current(inputs.movedim(-1, channel_axis))
        return self.unit.respond(current.expand(steps or -1, *current.shape[1:])).movedim(channel_axis, -1)


def _pool_like(pool: str | None, dims: int) -> nn.Module | None:
    if pool is None:
        return None
    if pool == "max":
        return spatial("MaxPool", dims, 3, 2, 1)
    return spatial("AvgPool", dims, 2, ceil_mode=True, divisor_override=1)
