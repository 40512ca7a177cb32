"""Whether an input is like those that a model was trained on.

The checks read the input, not the network, which can be sure of itself on noise. So they can be set on all
the training samples, where the network's own outputs would leave only a few validation samples to go by.
"""

import math
from collections.abc import Callable, Iterable
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, avg_pool3d

CHECKS = (
    "its values are far lower or higher",
    "it has signal in far more places",
    "it is far noisier",
    "it does not line up with their average",
    "its contrast looks inverted",
)
_CELLS_PER_SIDE = 32
_TINY = 1e-12
# For each check: whether a low and whether a high value counts, and the least spread that is believed.
# Without that, a cohort from one scanner would make every other scanner's images unfamiliar.
_SIDES = torch.tensor([[True, False, False, True, True], [True, True, True, False, False]])
_LEAST_SPREAD = torch.tensor([0.15, 0.05, 0.1, 0.1, 0.25])
_TAIL = 0.025


class Familiarity(nn.Module):
    """[B, C, *space] -> bool [B, len(CHECKS)]: the checks that an input fails in any of its channels."""

    average: Tensor  # [C, cells]
    core: Tensor  # [C, cells], 1 where the training samples have hardly any background
    polarity: Tensor  # [C, signs], the weights that best tell the training samples from their negatives
    limits: Tensor  # [low and high, C, checks]

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        channels, *space = shape
        self.cell = [min(size, math.ceil(max(space) / _CELLS_PER_SIDE)) for size in space]
        cells = math.prod(size // width for size, width in zip(space, self.cell, strict=True))
        self.register_buffer("average", torch.zeros(channels, cells))
        self.register_buffer("core", torch.zeros(channels, cells))
        self.register_buffer("polarity", torch.zeros(channels, 4))
        self.register_buffer("limits", torch.zeros(2, channels, len(CHECKS)))

    def forward(self, images: Tensor) -> Tensor:
        values = self._checked(*self._measure(images, self.average))
        return ~((values >= self.limits[0]) & (values <= self.limits[1])).all(1)

    def learn(self, batches: Callable[[], Iterable[Tensor]]) -> Self:
        """Set the limits from the training samples, which `batches` gives anew at each call."""
        count, total, filled = 0, torch.zeros_like(self.average), torch.zeros_like(self.core)
        for images in batches():
            count += len(images)
            total += self._cells(images).sum(0)
            filled += self._cells((images != 0).float()).sum(0)
        self.average = total / count
        # A mask's edge would match the average's, whatever lay inside it.
        self.core = (filled / count >= 0.97).float()
        # Filled in place: small results kept between large temporaries would stop the heap from being reused.
        plain, signs, done = torch.empty(count, len(total), 3), torch.empty(count, len(total), 4), 0
        for images in batches():
            # Each sample meets the average of the others, as a new one would.
            others, rows = (total - self._cells(images)) / max(1, count - 1), slice(done, done + len(images))
            (plain[rows], signs[rows]), done = self._measure(images, others), rows.stop
        # A negative has the opposite signs, so this is the least-squares classifier of the two.
        moments = torch.einsum("nci,ncj->cij", signs, signs) / count
        self.polarity = torch.linalg.solve(moments + torch.eye(4) * 0.2 / count, signs.mean(0))
        self.limits = _limits(self._checked(plain, signs))
        return self

    def _cells(self, images: Tensor) -> Tensor:
        return (avg_pool3d if len(self.cell) == 3 else avg_pool2d)(images, self.cell).flatten(2)

    def _measure(self, images: Tensor, average: Tensor) -> tuple[Tensor, Tensor]:
        """Three measures of each channel, and four more whose sign flips with its contrast."""
        values, cells = images.flatten(2), self._cells(images)
        centred = images - values.mean(2).view(*images.shape[:2], *[1] * len(self.cell))
        # What each voxel has over its two neighbours along the longest axis.
        axis = max(range(2, images.ndim), key=lambda axis: images.shape[axis])
        places = torch.arange(images.shape[axis])
        before, after = (
            centred.index_select(axis, (places + by).clamp(0, images.shape[axis] - 1)) for by in (-1, 1)
        )
        detail, centred = (centred - (before + after) / 2).flatten(2), centred.flatten(2)
        # White noise scores 1, and so does a blank.
        roughness = (detail.square().mean(2) + _TINY) / (1.5 * centred.square().mean(2) + _TINY)
        # The root tames the long tail of lesion sizes.
        plain = [values.abs().mean(2).sqrt(), (cells != 0).float().mean(2), roughness]
        signs = [
            _cosine(self._in_core(cells), self._in_core(average)),
            _cosine(centred, centred.abs()),
            _cosine(detail, detail.abs()),
            _cosine(centred, detail.abs()),
        ]
        return torch.stack(plain, 2), torch.stack(signs, 2)

    def _checked(self, plain: Tensor, signs: Tensor) -> Tensor:
        return torch.cat([plain, signs[..., :1], (signs * self.polarity).sum(2, keepdim=True)], 2)

    def _in_core(self, cells: Tensor) -> Tensor:
        mean = (cells * self.core).sum(-1, keepdim=True) / self.core.sum(-1, keepdim=True).clamp(min=1)
        return (cells - mean) * self.core


def _cosine(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(-1) / (first.square().sum(-1) * second.square().sum(-1) + _TINY).sqrt()


def _limits(values: Tensor) -> Tensor:
    """Fences beyond the bulk of `values` [N, C, checks], which a few bad training samples do not move."""
    low, median, high = values.quantile(torch.tensor([_TAIL, 0.5, 1 - _TAIL]), dim=0)
    least = _LEAST_SPREAD.expand_as(median).clone()
    least[:, 0] *= median[:, 0] + _TINY  # the one measure that has a unit
    spreads = torch.stack([-(median - low).maximum(least), (high - median).maximum(least)])
    spreads = torch.where(_SIDES[:, None], spreads, spreads.sign() * torch.inf)
    # Few samples understate their spread, and all checks together may fail only a few training samples.
    worst = ((values[:, None] - median) / spreads).flatten(1).amax(1)
    return median + spreads * max(1.4 + 20 / len(values), float(worst.quantile(1 - _TAIL)))
