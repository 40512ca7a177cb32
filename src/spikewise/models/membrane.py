"""Transformers whose residuals carry membrane input: the Spike-driven Transformer and the α-XNOR "Swin"."""

from dataclasses import dataclass

from torch import nn

from spikewise.models.network import SpikingNetwork
from spikewise.models.readout import TokenMean, build_classifier
from spikewise.models.transformer import (
    AttentionSettings,
    BlockSettings,
    StemSettings,
    build_stem,
)
from spikewise.nn import Chain, Fire, Leaf, MaskAttention, Residual, Synapse


@dataclass(frozen=True)
class SwinSettings(AttentionSettings):
    """Stages at 1/4 to 1/32 with 1/4, 1/2, 1 and 1/2 of `width`. The third has `depth` blocks."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("width", self.width % (2 * self.heads) == 0, f"a multiple of {2 * self.heads} (2·heads)")


def build_attention_block(settings: BlockSettings, width: int, attention: nn.Module) -> Chain:
    hidden, neuron = width * settings.mlp_ratio, settings.make_neuron
    attend = Residual(
        Fire(neuron()),
        Leaf(width, 3 * width, fed_by=settings.spikes, bias=settings.qkv_bias, neuron=neuron()),
        attention,
        Leaf(width, width, fed_by=settings.spikes, bias=True, neuron=None),
    )
    mix = Residual(
        Fire(neuron()),
        Leaf(width, hidden, fed_by=settings.spikes, bias=True, neuron=neuron()),
        Leaf(hidden, width, fed_by=settings.spikes, bias=True, neuron=None),
    )
    return Chain(attend, mix)


def build_convolution_block(settings: BlockSettings, width: int) -> Chain:
    wide, hidden, neuron = 2 * width, width * settings.mlp_ratio, settings.make_neuron
    depthwise, local = (
        Synapse((7,) * settings.spatial_dims, groups=wide),
        Synapse((3,) * settings.spatial_dims),
    )
    separable = Residual(
        Fire(neuron()),
        Leaf(width, wide, fed_by=settings.spikes, neuron=neuron()),
        Leaf(wide, wide, depthwise, fed_by=settings.spikes, norm=False, neuron=None),
        Leaf(wide, width, neuron=None),
    )
    mix = Residual(
        Fire(neuron()),
        Leaf(width, hidden, local, fed_by=settings.spikes, neuron=neuron()),
        Leaf(hidden, width, local, fed_by=settings.spikes, neuron=None),
    )
    return Chain(separable, mix)


def build_head(settings: BlockSettings, width: int) -> Chain:
    classifier = build_classifier(width, settings.num_classes, settings.spikes)
    return Chain(TokenMean(), Fire(settings.make_neuron()), classifier)


def build_spike_driven(settings: StemSettings) -> SpikingNetwork:
    stem, width = build_stem(settings, last_fires=False), settings.width
    position = Leaf(width, width, Synapse((3,) * settings.spatial_dims), fed_by=settings.spikes, neuron=None)
    blocks = Chain(Residual(Fire(settings.make_neuron()), position))
    for _ in range(settings.depth):
        attention = MaskAttention(settings.make_neuron(settings.attention_threshold))
        blocks.append(build_attention_block(settings, width, attention))
    return SpikingNetwork(settings, stem, blocks, build_head(settings, width))


def build_swin(settings: SwinSettings) -> SpikingNetwork:
    dims, half = settings.spatial_dims, settings.width // 2
    channels = max(1, half // 2)
    stem = Chain(Leaf(settings.in_channels, channels, Synapse((7,) * dims, stride=4), neuron=None))
    blocks = Chain(*(build_convolution_block(settings, channels) for _ in range(2)))
    for width, depth, attends in ((half, 2, False), (settings.width, settings.depth, True), (half, 2, True)):
        halve = Leaf(channels, width, Synapse((3,) * dims, stride=2), fed_by=settings.spikes, neuron=None)
        blocks.append(Chain(Fire(settings.make_neuron()), halve))
        for _ in range(depth):
            if attends:
                blocks.append(build_attention_block(settings, width, settings.make_attention(width)))
            else:
                blocks.append(build_convolution_block(settings, width))
        channels = width
    return SpikingNetwork(settings, stem, blocks, build_head(settings, channels))
