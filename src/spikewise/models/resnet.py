"""ResNet (Hara et al. 2018 in 3D) and its spiking form, SEW-ResNet (Fang et al. 2021)."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor, nn

from spikewise.models.ann import Ann, layer_types
from spikewise.models.network import SpikingNetwork
from spikewise.models.readout import TokenMean, build_classifier
from spikewise.models.settings import Settings, SpikingSettings
from spikewise.nn import Chain, Leaf, Residual, Synapse
from spikewise.ops.pool.reference import Pool
from spikewise.ops.synapse.reference import FedBy

STAGE_BLOCKS = {10: (1, 1, 1, 1), 18: (2, 2, 2, 2), 34: (3, 4, 6, 3)}


@dataclass(frozen=True)
class ResNetSettings(Settings):
    width: int = 64
    """Of the first stage; each later one doubles it."""
    depth: int = 18

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_choice("depth", *STAGE_BLOCKS)

    def plan_blocks(self) -> Iterator[tuple[int, int, int]]:
        """Each block's input channels, output channels and stride."""
        channels = self.width
        for stage, count in enumerate(STAGE_BLOCKS[self.depth]):
            for index in range(count):
                yield channels, self.width << stage, 2 if stage and not index else 1
                channels = self.width << stage


@dataclass(frozen=True)
class SewSettings(SpikingSettings, ResNetSettings):
    pass


def build_sew_resnet(settings: SewSettings) -> SpikingNetwork:
    def leaf(
        channels: int, width: int, size: int, stride: int, fed_by: FedBy, pool: Pool | None = None
    ) -> Leaf:
        synapse = Synapse((size,) * settings.spatial_dims, stride)
        return Leaf(channels, width, synapse, fed_by=fed_by, neuron=settings.make_neuron(tau=None), pool=pool)

    stem = Chain(leaf(settings.in_channels, settings.width, 7, 2, "values", "max"))
    blocks = Chain()
    for channels, width, stride in settings.plan_blocks():
        fed_by: FedBy = "counts" if blocks else settings.spikes
        branch = leaf(channels, width, 3, stride, fed_by), leaf(width, width, 3, 1, settings.spikes)
        blocks.append(
            Residual(*branch, shortcut=leaf(channels, width, 1, stride, fed_by) if stride > 1 else None)
        )
    head = Chain(TokenMean(), build_classifier(8 * settings.width, settings.num_classes))
    return SpikingNetwork(settings, stem, blocks, head)


class BasicBlock(nn.Module):
    def __init__(self, dims: int, channels: int, width: int, stride: int) -> None:
        super().__init__()
        conv, norm, _ = layer_types(dims)
        self.branch = nn.Sequential(
            conv(channels, width, 3, stride, 1, bias=False),
            norm(width),
            nn.ReLU(inplace=True),
            conv(width, width, 3, 1, 1, bias=False),
            norm(width),
        )
        projection = (conv(channels, width, 1, stride, bias=False), norm(width)) if stride > 1 else ()
        self.shortcut = nn.Sequential(*projection)

    def forward(self, maps: Tensor) -> Tensor:
        return (self.branch(maps) + self.shortcut(maps)).relu_()


def build_resnet(settings: ResNetSettings) -> Ann:
    conv, norm, max_pool = layer_types(settings.spatial_dims)
    features = nn.Sequential(
        conv(settings.in_channels, settings.width, 7, 2, 3, bias=False),
        norm(settings.width),
        nn.ReLU(inplace=True),
        max_pool(3, 2, 1),
        *(BasicBlock(settings.spatial_dims, *plan) for plan in settings.plan_blocks()),
    )
    return Ann(settings, features, nn.Linear(8 * settings.width, settings.num_classes))
