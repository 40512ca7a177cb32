"""RandAugment (Cubuk et al., 2020) for batches of 2D images with values from 0 to 1.

An operation takes images [B, C, H, W] and signed levels [B, 1, 1, 1], where 0 is mildest and ±1 strongest.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, avg_pool2d, grid_sample

_LEVEL_SPREAD = 0.05
_LUMA = (0.299, 0.587, 0.114)


def rand_augment(images: Tensor, magnitude: float) -> Tensor:
    """Give half of the images one random operation each, at about `magnitude` out of 10."""
    count, device = len(images), images.device
    levels = (magnitude / 10 + _LEVEL_SPREAD * torch.randn(count, device=device)).clamp(0, 1)
    levels = torch.where(torch.rand(count, device=device) < 0.5, levels, -levels).view(-1, 1, 1, 1)
    choices = torch.randint(2 * len(OPERATIONS), (count,))
    result = images.clone()
    for index, operation in enumerate(OPERATIONS.values()):
        chosen = (choices == index).nonzero().flatten().to(device, non_blocking=True)
        if len(chosen):
            result[chosen] = operation(images[chosen], levels[chosen]).clamp(0, 1)
    return result


def warp(images: Tensor, matrices: Tensor, outside: str = "zeros") -> Tensor:
    """Resample through `matrices` [B, 2, 3], which map output to input (x, y), each from -1 to 1."""
    grid = affine_grid(matrices, list(images.shape), align_corners=False)
    return grid_sample(images, grid, padding_mode=outside, align_corners=False)


def _move(images: Tensor, entries: dict[tuple[int, int], Tensor]) -> Tensor:
    """Warp by the identity with some entries replaced, filling with mid grey."""
    matrices = torch.eye(2, 3, device=images.device).repeat(len(images), 1, 1)
    for (row, column), values in entries.items():
        matrices[:, row, column] = values.flatten()
    aspect = images.shape[2] / images.shape[3]  # so that angles hold in pixels
    matrices[:, 0, 1] *= aspect
    matrices[:, 1, 0] /= aspect
    return warp(images - 0.5, matrices) + 0.5


def _rotate(images: Tensor, levels: Tensor) -> Tensor:
    angle = levels * math.radians(30)
    cos, sin = angle.cos(), angle.sin()
    return _move(images, {(0, 0): cos, (0, 1): -sin, (1, 0): sin, (1, 1): cos})


def _auto_contrast(images: Tensor, levels: Tensor) -> Tensor:
    low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    return torch.where(high > low, (images - low) / (high - low), images)


def _equalize(images: Tensor, levels: Tensor) -> Tensor:
    values = (images.flatten(2) * 255).round().clamp(0, 255).long()
    counts = images.new_zeros(*values.shape[:2], 256).scatter_add_(
        2, values, torch.ones_like(images.flatten(2))
    )
    darker = (counts.cumsum(2) - counts).gather(2, values).view_as(images)
    most = darker.amax((2, 3), keepdim=True)
    return torch.where(most > 0, darker / most, images)


def _posterize(images: Tensor, levels: Tensor) -> Tensor:
    step = 2 ** (4 + (4 * levels.abs()).floor()).clamp(max=7)
    return ((images * 255).round() / step).floor() * step / 255


def _grey(images: Tensor) -> Tensor:
    if images.shape[1] != len(_LUMA):
        return images.mean(1, keepdim=True)
    red, green, blue = (share * colour for share, colour in zip(_LUMA, images.split(1, 1), strict=True))
    return red + green + blue


def _smooth(images: Tensor) -> Tensor:
    smooth = images.clone()
    smooth[..., 1:-1, 1:-1] = (9 * avg_pool2d(images, 3, stride=1) + 4 * images[..., 1:-1, 1:-1]) / 13
    return smooth


def _away_from(plain: Callable[[Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    """The operation that moves images away from their `plain` version, or towards it at a negative level."""
    return lambda images, levels: images + 0.9 * levels * (images - plain(images))


OPERATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "auto_contrast": _auto_contrast,
    "equalize": _equalize,
    "invert": lambda images, levels: 1 - images,
    "posterize": _posterize,
    "solarize": lambda images, levels: torch.where(images > 1 - levels.abs(), 1 - images, images),
    "solarize_add": lambda images, levels: images + (images < 0.5) * levels.abs() * 110 / 255,
    "colour": _away_from(_grey),
    "contrast": _away_from(lambda images: _grey(images).mean((2, 3), keepdim=True)),
    "brightness": _away_from(torch.zeros_like),
    "sharpness": _away_from(_smooth),
    "rotate": _rotate,
    "shear_x": lambda images, levels: _move(images, {(0, 1): 0.3 * levels}),
    "shear_y": lambda images, levels: _move(images, {(1, 0): 0.3 * levels}),
    "translate_x": lambda images, levels: _move(images, {(0, 2): 0.9 * levels}),
    "translate_y": lambda images, levels: _move(images, {(1, 2): 0.9 * levels}),
}
