"""Augmentation of whole batches [B, C, *space], on their device, from torch's global generator."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from spikewise.errors import SpikewiseError
from spikewise.training.rand_augment import rand_augment, warp
from spikewise.training.recipe import Recipe


def require_applicable(recipe: Recipe, spatial_dims: int) -> None:
    if spatial_dims != 2 and (recipe.min_crop_area < 1 or recipe.rand_augment_ops):
        raise SpikewiseError(
            "min_crop_area and rand_augment_ops apply to 2D images, but these are volumes. "
            "Remove them from the settings, and use max_shift and contrast_jitter."
        )


def augment(images: Tensor, targets: Tensor, recipe: Recipe, epoch: int) -> tuple[Tensor, Tensor]:
    """Vary each sample as the recipe says. `targets` are class shares [B, K]; epochs count from 1."""
    require_applicable(recipe, images.ndim - 2)
    if recipe.min_crop_area < 1:
        images = crop(images, recipe.min_crop_area)
    if recipe.max_shift:
        images = shift(images, recipe.max_shift)
    if recipe.flip:
        images = flip(images)
    for _ in range(recipe.rand_augment_ops):
        images = rand_augment(images, recipe.rand_augment_magnitude)
    if recipe.contrast_jitter:
        images = jitter_contrast(images, recipe.contrast_jitter)
    if recipe.erasing:
        images = erase(images, recipe.erasing)
    if recipe.mixup and epoch <= recipe.mixup_end_epoch:
        images, targets = mixup(images, targets, recipe.mixup)
    return images, targets


def shift(images: Tensor, limit: int) -> Tensor:
    """Move each sample by up to `limit` whole voxels along each axis, filling with zeros."""
    space = images.shape[2:]
    windows = pad(images, [limit] * 2 * len(space))
    for axis, size in enumerate(space, start=2):
        windows = windows.unfold(axis, size, 1)
    offsets = torch.randint(2 * limit + 1, (len(space), len(images)), device=images.device)
    return windows.movedim(1, 1 + len(space))[(torch.arange(len(images), device=images.device), *offsets)]


def flip(images: Tensor) -> Tensor:
    """Swap left and right in half of the samples: the first axis of a volume (RAS), the last of an image."""
    mirrored = images.flip(2 if images.ndim == 5 else -1)
    return torch.where(_uniform(images, 0, 1) < 0.5, mirrored, images)


def jitter_contrast(images: Tensor, strength: float) -> Tensor:
    """Scale and bend each sample's intensities. Zero stays exactly zero, and brighter stays brighter."""
    peak = images.abs().amax(tuple(range(1, images.ndim)), keepdim=True).clamp(min=1e-12)
    gain, bend = _uniform(images, 1 - strength, 1 + strength), _uniform(images, -strength, strength)
    return torch.addcmul(gain, images, bend / peak).mul_(images)


def crop(images: Tensor, min_area: float) -> Tensor:
    """Enlarge a random part of each 2D image, of aspect 3/4 to 4/3, to the full size."""
    area = _uniform(images, min_area, 1).flatten()
    aspect = _uniform(images, math.log(3 / 4), math.log(4 / 3)).flatten().exp()
    sides = torch.stack([area * aspect, area / aspect], dim=1).sqrt().clamp(max=1)
    centre = (1 - sides) * (2 * torch.rand_like(sides) - 1)
    return warp(images, torch.cat([sides.diag_embed(), centre[..., None]], dim=2), outside="border")


def erase(images: Tensor, probability: float) -> Tensor:
    """With `probability`, set a box of 2% to a third of a sample to zero (Zhong et al., 2020)."""
    space = images.shape[2:]
    stretch = torch.stack([_uniform(images, math.log(0.3), -math.log(0.3)) / 2 for _ in space])
    sides = (_uniform(images, 0.02, 1 / 3) ** (1 / len(space)) * (stretch - stretch.mean(0)).exp()).clamp(
        max=1
    )
    box = _uniform(images, 0, 1) < probability
    for axis, (size, side) in enumerate(zip(space, sides, strict=True)):
        start = _uniform(images, 0, 1) * (1 - side)
        position = (torch.arange(size, device=images.device) + 0.5) / size
        position = position.view(-1, *[1] * (len(space) - 1 - axis))
        box = box & (position >= start) & (position < start + side)
    return images.masked_fill(box, 0)


def mixup(images: Tensor, targets: Tensor, alpha: float) -> tuple[Tensor, Tensor]:
    """Blend each sample and its target with its neighbour's, in a share drawn from Beta(alpha, alpha)."""
    share = torch.distributions.Beta(alpha, alpha).sample().item()
    return images.lerp(images.roll(1, 0), share), targets.lerp(targets.roll(1, 0), share)


def _uniform(images: Tensor, low: float, high: float) -> Tensor:
    """One random number for each sample, shaped to broadcast over it."""
    return images.new_empty(len(images), *[1] * (images.ndim - 1)).uniform_(low, high)
