"""What the two conventional baselines share, and SFCN (Peng et al. 2021)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from spikewise.models.network import check_images
from spikewise.models.settings import Settings


def layer_types(dims: int) -> tuple[Any, ...]:
    """PyTorch's convolution, batch norm and max pool for `dims` axes of space."""
    return tuple(getattr(nn, f"{name}{dims}d") for name in ("Conv", "BatchNorm", "MaxPool"))


class Ann(nn.Module):
    """Feature maps, their mean over space and a head, called as a spiking model of one step is."""

    steps = 1

    def __init__(self, settings: Settings, features: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.settings, self.features, self.head = settings, features, head
        self.layout = torch.channels_last_3d if settings.spatial_dims == 3 else torch.channels_last

    def forward(self, images: Tensor) -> Tensor:
        check_images(images, self.settings)
        maps = self.features(images.to(memory_format=self.layout))
        return self.head(maps.flatten(2).mean(2))[None]


@dataclass(frozen=True)
class SfcnSettings(Settings):
    width: int = 32
    """Of the first layer; the others have 2, 4, 8, 8 and 2 times as many channels."""


class Halve(nn.Module):
    """A max pool of 2 that leaves an axis of length 1 alone, so that small images pass."""

    def forward(self, maps: Tensor) -> Tensor:
        window = [min(2, length) for length in maps.shape[2:]]
        return getattr(nn.functional, f"max_pool{len(window)}d")(maps, window)


def build_sfcn(settings: SfcnSettings) -> Ann:
    conv, norm, _ = layer_types(settings.spatial_dims)
    features, channels = nn.Sequential(), settings.in_channels
    for width in (settings.width * factor for factor in (1, 2, 4, 8, 8)):
        features.extend([conv(channels, width, 3, padding=1), norm(width), Halve(), nn.ReLU()])
        channels = width
    width = 2 * settings.width
    features.extend([conv(channels, width, 1), norm(width), nn.ReLU()])
    return Ann(settings, features, nn.Sequential(nn.Dropout(0.5), nn.Linear(width, settings.num_classes)))
