"""Transformers whose residuals add spikes: VT-SNN, Spikformer and the α-XNOR ViT."""

from dataclasses import dataclass

from torch import nn

from spikewise.models.levels import build_levels
from spikewise.models.network import SpikingNetwork
from spikewise.models.readout import TokenMean, build_classifier, build_positional
from spikewise.models.settings import MAX_DEPTH, SpikingSettings
from spikewise.nn import Chain, Fire, Leaf, Residual, Synapse, XnorAttention
from spikewise.ops.pool.reference import pooled_space
from spikewise.ops.synapse.reference import FedBy

DOT_PRODUCT_GAIN = 0.125
STEM_STAGES = 4


@dataclass(frozen=True)
class BlockSettings(SpikingSettings):
    width: int = 64
    depth: int = 8
    heads: int = 8
    mlp_ratio: int = 4
    qkv_bias: bool = False
    attention_threshold: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("width", self.width % self.heads == 0, f"a multiple of heads ({self.heads})")
        self.require("depth", self.depth <= MAX_DEPTH, f"at most {MAX_DEPTH}")
        self.require("attention_threshold", self.attention_threshold > 0, "a number above 0")


@dataclass(frozen=True)
class AttentionSettings(BlockSettings):
    attention: str = "xnor"
    """"xnor" takes k and b from the firing rates; "dot" is 0.125·QKᵀV and ignores alpha."""
    alpha: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_choice("attention", "xnor", "dot")
        self.require("alpha", 0 <= self.alpha <= 1, "a number from 0 to 1")

    def make_attention(self, width: int) -> XnorAttention:
        alpha, gain = (0.0, DOT_PRODUCT_GAIN) if self.attention == "dot" else (self.alpha, None)
        return XnorAttention(width, self.heads, alpha, gain, self.make_neuron(self.attention_threshold))


@dataclass(frozen=True)
class StemSettings(BlockSettings):
    pools: tuple[str, ...] = ("max",) * STEM_STAGES
    """What follows each stage of the stem: "max", "count" or "none"."""

    def __post_init__(self) -> None:
        super().__post_init__()
        known = isinstance(self.pools, tuple) and all(pool in ("max", "count", "none") for pool in self.pools)
        self.require("pools", known and 2 <= len(self.pools) <= 12, '2 to 12 of "max", "count" and "none"')

    def fed_after(self, pool: str) -> FedBy:
        return "counts" if pool == "count" else self.spikes


@dataclass(frozen=True)
class TransformerSettings(AttentionSettings, StemSettings):
    wiring: str = "release"
    """"printed" follows VT-SNN's equations: a neuron before the blocks and none after the projection."""
    readout: str = "mean"
    """"positional" gives each token its own weights."""
    norm_gain: float = 1.0
    """Batch norm's first scale. At 1, a current must be two deviations high to fire in the first step."""
    cell: int = 2
    """The side, in voxels, of the cells in which the first stage's spikes are counted."""
    levels: bool = False
    """Fix the first stage to a code of intensity levels, and also read its counts by position."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_choice("wiring", "release", "printed")
        self.require_choice("readout", "mean", "positional")
        self.require("norm_gain", self.norm_gain > 0, "a number above 0")
        if self.readout == "positional" or self.levels:
            self.require("input_shape", self.input_shape is not None, "the images' size for this readout")
        self.require_choice("cell", 2, 4, 8, 16)
        if self.levels or self.cell > 2:
            self.require("pools", self.pools[0] == "count", '"count" first, for levels or a larger cell')

    @property
    def halvings(self) -> int:
        return self.cell.bit_length() - 2


def build_stem(settings: StemSettings, last_fires: bool = True, levels: bool = False) -> Chain:
    """Stages of convolution, norm, neuron and pool. The last four double in width up to the model's."""
    synapse = Synapse((3,) * settings.spatial_dims)
    stem, channels = Chain(), settings.in_channels
    fed_by: FedBy = "values"
    for remaining, pool in zip(reversed(range(len(settings.pools))), settings.pools, strict=True):
        width = max(1, settings.width >> min(remaining, STEM_STAGES - 1))
        neuron = settings.make_neuron() if remaining or last_fires else None
        kind = None if pool == "none" else pool
        if levels and not stem:
            leaf = build_levels(channels, width, synapse, settings.make_neuron())
        else:
            leaf = Leaf(channels, width, synapse, fed_by=fed_by, neuron=neuron, pool=kind)  # type: ignore[arg-type]
        stem.append(leaf)
        channels, fed_by = len(leaf.weight), settings.fed_after(pool)
    return stem


def build_block(settings: TransformerSettings) -> Chain:
    width, hidden, neuron = settings.width, settings.width * settings.mlp_ratio, settings.make_neuron
    printed = settings.wiring == "printed"
    stream: FedBy = "values" if printed else "counts"
    attend = Residual(
        Leaf(width, 3 * width, fed_by=stream, bias=settings.qkv_bias, neuron=neuron()),
        settings.make_attention(width),
        Leaf(width, width, fed_by=settings.spikes, bias=True, neuron=None if printed else neuron()),
    )
    mix = Residual(
        Leaf(width, hidden, fed_by=stream, bias=True, neuron=neuron()),
        Leaf(hidden, width, fed_by=settings.spikes, bias=True, neuron=neuron()),
    )
    return Chain(attend, mix)


def build_heads(settings: TransformerSettings, first_width: int) -> tuple[Chain, Chain | None]:
    spaces = [settings.input_shape or ()]
    for pool in ("count",) * settings.halvings + settings.pools:
        spaces.append(spaces[-1] if pool == "none" else pooled_space(spaces[-1]))
    if settings.readout == "mean":
        head = Chain(TokenMean(), build_classifier(settings.width, settings.num_classes))
    else:
        head = build_positional(spaces[-1], settings.width, settings)
    cells = spaces[1 + settings.halvings]
    return head, build_positional(cells, first_width, settings) if settings.levels else None


def build_transformer(settings: TransformerSettings) -> SpikingNetwork:
    stem = build_stem(settings, levels=settings.levels)
    width, synapse = settings.width, Synapse((3,) * settings.spatial_dims)
    position = Leaf(
        width, width, synapse, fed_by=settings.fed_after(settings.pools[-1]), neuron=settings.make_neuron()
    )
    blocks = Chain(Residual(position))
    if settings.wiring == "printed":
        blocks.append(Fire(settings.make_neuron()))
    blocks.extend(build_block(settings) for _ in range(settings.depth))
    for layer in (*stem.modules(), *blocks.modules()):
        if isinstance(layer, nn.BatchNorm1d):
            nn.init.constant_(layer.weight, settings.norm_gain)
    heads = build_heads(settings, len(stem[0].get_parameter("weight")))
    return SpikingNetwork(settings, stem, blocks, *heads, settings.halvings)
