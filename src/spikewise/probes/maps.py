"""Where in an image a model fires, and where it finds evidence for a class."""

import copy
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn

from spikewise.data.samples import Samples
from spikewise.errors import SpikewiseError
from spikewise.inference.frozen import Frozen
from spikewise.nn import Fire, Leaf

POINTS = 4
_VALUES_AT_ONCE = 2**20
_BLURS_PER_SIDE = 56  # a standard deviation of 4 mm on the standard grid


class Mapper:
    """Maps [B, *space] of still images [B, C, *space], over all steps. It works on its own copy of `model`.

    Evidence is measured against `reference` [C, *space], which should be the mean training sample.
    """

    def __init__(self, model: nn.Module, reference: Tensor) -> None:
        if any(isinstance(layer, Frozen) for layer in model.modules()):
            raise SpikewiseError("A frozen model has no gradients. Map the model that it was frozen from.")
        # Without gradients to the weights, the backward pass does half the work.
        self.model = copy.deepcopy(model).cpu().eval().requires_grad_(False)
        self.reference = reference

    @torch.enable_grad()
    def evidence(self, images: Tensor, classes: Tensor, points: int = POINTS) -> np.ndarray:
        """What each voxel's departure from the reference adds to the log-odds of its image's class.

        These are integrated gradients (Sundararajan et al. 2017) at `points` midpoints, slightly blurred.
        """
        departures, slopes = images - self.reference, torch.zeros_like(images)
        for point in range(points):
            between = (self.reference + departures * ((point + 0.5) / points)).requires_grad_()
            slopes += torch.autograd.grad(log_odds(self.model(between), classes).sum(), between)[0]
        space = images.shape[2:]
        blur = [0, *[max(1, max(space) / _BLURS_PER_SIDE)] * len(space)]
        return ndimage.gaussian_filter((slopes * departures).sum(1).detach().numpy() / points, blur)

    @torch.no_grad()
    def spikes(self, images: Tensor) -> np.ndarray | None:
        """The spikes of all layers, each shared among the voxels under its neuron. None for an ANN."""
        layers = list(self.model.modules())
        leaves = [layer for layer in layers if isinstance(layer, Leaf) and layer.fire is not None]
        owned = {leaf.fire for leaf in leaves}
        firing = [*leaves, *(layer for layer in layers if isinstance(layer, Fire) and layer not in owned)]
        total = torch.zeros_like(images[:, 0])

        def add(layer: Any, arguments: tuple[Any, ...], options: dict[str, Any], spikes: Tensor) -> None:
            if isinstance(layer, Leaf) and layer.pool:  # its kernel never shows the spikes before the pool
                unpooled = copy.copy(layer)
                unpooled.pool = None
                spikes = unpooled.forward(*arguments, **options)
            total.add_(_spread(spikes.sum(0).sum(-1), total.shape[1:]))

        with ExitStack() as hooks:
            for layer in firing:
                hooks.enter_context(layer.register_forward_hook(add, with_kwargs=True))
            self.model(images)
        return total.numpy() if firing else None


def log_odds(step_logits: Tensor, classes: Tensor) -> Tensor:
    """Of each sample's class against all others, from the mean of its logits [T, B, K] over all steps."""
    logits = step_logits.mean(0)
    chosen = nn.functional.one_hot(classes.long(), logits.shape[1]).bool()
    return logits[chosen] - logits.masked_fill(chosen, -torch.inf).logsumexp(1)


def mean_sample(samples: Samples, indices: np.ndarray) -> Tensor:
    """The reference for a model that was trained on `indices`."""
    total = np.zeros(samples.shape)
    size = max(1, _VALUES_AT_ONCE // total.size)
    for start in range(0, len(indices), size):
        total += samples.batch(indices[start : start + size]).sum(0)
    return torch.from_numpy(total / len(indices)).float()


def _spread(counts: Tensor, space: Sequence[int]) -> Tensor:
    """[B, *cells] -> [B, *space] with the same sum. Neurons that have no position cover everything."""
    if counts.ndim != 1 + len(space):
        counts = counts.reshape(len(counts), -1).sum(1).view(-1, *[1] * len(space))
    for axis, length in enumerate(space, start=1):
        # Pools and strides halve and round up, so every cell but the last is a power of two wide.
        width = 1 << ((length - 1) // counts.shape[axis]).bit_length()
        cell = torch.arange(length) // width
        counts = (counts.movedim(axis, -1)[..., cell] / cell.bincount()[cell]).movedim(-1, axis)
    return counts
