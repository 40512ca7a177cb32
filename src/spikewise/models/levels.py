"""A fixed first stage that marks which intensity levels each voxel reaches.

Counted in cells, its spikes are tissue fractions or lesion loads. A small cohort cannot learn better filters.
"""

import torch
from torch import Tensor

from spikewise.nn import Leaf, Synapse
from spikewise.ops.neuron.reference import Neuron
from spikewise.ops.synapse.reference import transmit

_FIRES_AT_ONCE = 2.001  # the least current that fires in the first step, and a margin for rounding
_SPAN = 0.05  # voxels up to this share below a level fire in later steps


def build_levels(channels: int, width: int, synapse: Synapse, neuron: Neuron) -> Leaf:
    """`width` levels for each channel. Until `set_levels`, they are spread evenly from 0 to 1."""
    leaf = Leaf(channels, width * channels, synapse, bias=True, norm=False, neuron=neuron, pool="count")
    if not leaf.weight.is_meta:  # Arithmetic there imports PyTorch's compiler, which takes over a second.
        _place(leaf, _shares(leaf))
    return leaf.requires_grad_(False)


def set_levels(leaf: Leaf, images: Tensor) -> None:
    """Move the levels to the quantiles of `images` [B, C, *space], leaving out their background."""
    levels, filters = _shares(leaf), _filters(leaf)
    for row, share in enumerate(levels.tolist()):
        seen = transmit(images.movedim(1, -1)[None], filters[row, None], None, leaf.synapse)
        if len(values := seen[seen != 0]):
            levels[row] = values.kthvalue(1 + int(share * len(values))).values
    _place(leaf, levels)


def _shares(leaf: Leaf) -> Tensor:
    width = len(leaf.weight) // leaf.weight.shape[1]
    return (torch.arange(len(leaf.weight)) % width + 0.5) / width


def _filters(leaf: Leaf) -> Tensor:
    """Levels look in turn at the mean of a neighbourhood, which widens a small lesion, and at one voxel."""
    filters = torch.zeros_like(leaf.weight).flatten(2)
    rows, channels, taps = filters.shape
    for channel, own in enumerate(filters.split(rows // channels)):
        own[0::2, channel], own[1::2, channel, taps // 2] = 1 / taps, 1
    return filters.view_as(leaf.weight)


@torch.no_grad()
def _place(leaf: Leaf, levels: Tensor) -> None:
    assert leaf.bias is not None
    gains = 1 / (_SPAN * levels.abs())
    leaf.weight.copy_(_filters(leaf) * gains.view(-1, *[1] * (leaf.weight.ndim - 1)))
    leaf.bias.copy_(_FIRES_AT_ONCE - gains * levels)
