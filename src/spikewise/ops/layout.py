"""Activations are [T, B, *space, C]. PyTorch's convolutions and pools want [N, C, *space]."""

from torch import Tensor


def to_channels_first(activations: Tensor) -> Tensor:
    return activations.flatten(0, 1).movedim(-1, 1)


def to_channels_last(maps: Tensor, steps: int) -> Tensor:
    return maps.movedim(1, -1).unflatten(0, (steps, -1))
