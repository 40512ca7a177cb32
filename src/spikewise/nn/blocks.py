"""Ways to join layers. Every layer is called as `layer(inputs, state)`."""

from torch import Tensor, nn

from spikewise.nn.fire import State


class Chain(nn.Sequential):
    """Layers in a row. Once frozen, neighbours in a chain hand each other their spikes as bits."""

    def forward(self, inputs: Tensor, state: State | None = None) -> Tensor:
        for layer in self:
            inputs = layer(inputs, state)
        return inputs


class Residual(nn.Module):
    """inputs + branch(inputs), where the branch is a chain of layers."""

    def __init__(self, *layers: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.branch = Chain(*layers)
        self.shortcut = shortcut

    def forward(self, inputs: Tensor, state: State | None = None) -> Tensor:
        skipped = inputs if self.shortcut is None else self.shortcut(inputs, state)
        return skipped + self.branch(inputs, state)
