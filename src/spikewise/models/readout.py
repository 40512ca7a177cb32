"""From spikes to logits: by their mean over tokens, or by a weight for each position."""

import math

import torch
from torch import Tensor, nn

from spikewise.errors import SpikewiseError
from spikewise.models.settings import SpikingSettings
from spikewise.nn import Chain, Leaf, State
from spikewise.nn.statistics import Tracker
from spikewise.ops.synapse.reference import FedBy

GAIN = 8.0


class TokenMean(nn.Module):
    """[T, B, *space, C] -> [T, B, C]."""

    def forward(self, inputs: Tensor, state: State | None = None) -> Tensor:
        return inputs.flatten(2, -2).mean(2)


class Departures(Tracker):
    """[T, B, *space, C] -> [T, B, cells·C]: how far each cell's count is from its mean at that step.

    Registered scans are much alike. Left in, what they share would swamp the gradient of what they do not.
    """

    means: Tensor

    def __init__(self, space: tuple[int, ...], channels: int, steps: int) -> None:
        super().__init__()
        self.space, self.features = space, math.prod(space) * channels
        self.register_buffer("means", torch.zeros(steps, 1, self.features))

    def forward(self, inputs: Tensor, state: State | None = None) -> Tensor:
        if inputs.shape[2:-1] != self.space:
            raise SpikewiseError(
                f"The images give a grid of {list(inputs.shape[2:-1])} cells, but the model reads "
                f"{list(self.space)}. Resize them to its input_shape."
            )
        counts = inputs.flatten(2).to(self.means.dtype)
        # The count of steps done stays on the device, so that neither a GPU nor an exporter waits for it.
        steps = torch.arange(counts.shape[0], device=counts.device)
        if state is not None:
            done = state[self] if self in state else steps.new_zeros(counts.shape[1])
            steps, state[self] = steps + done[:1], done + counts.shape[0]
        steps = steps.clamp(max=len(self.means) - 1)
        if self.training:
            mean = self.mean_over_devices(counts.mean(1, keepdim=True), counts.shape[1])
            self.track(self.means, self.means.index_put((steps,), mean.detach()))
        elif state is None and counts.shape[0] == len(self.means):
            mean = self.means
        else:
            mean = self.means.index_select(0, steps)
        # With this scale, one learning rate moves the logits alike for any number of cells.
        return (counts - mean).mul_(GAIN / math.sqrt(counts.shape[2]))


def build_classifier(features: int, classes: int, fed_by: FedBy = "values") -> Leaf:
    return Leaf(features, classes, fed_by=fed_by, bias=True, norm=False, neuron=None)


def build_positional(space: tuple[int, ...], channels: int, settings: SpikingSettings) -> Chain:
    departures = Departures(space, channels, settings.steps)
    return Chain(departures, build_classifier(departures.features, settings.num_classes))
