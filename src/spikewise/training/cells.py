"""Fitting the level code and its read-out by position, which need no gradients."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spikewise.data.samples import Samples
from spikewise.models.levels import set_levels
from spikewise.nn import refresh_statistics
from spikewise.training.margin import fit_margin

MOST_SAMPLES = 2048  # the Gram matrix costs their square
_LEVEL_VOXELS = 2**22
_BATCH, _BLOCK = 4, 128
_SPREAD_FLOOR = 0.1  # of the largest spread: cells that barely vary are not blown up


def has_cells(model: nn.Module) -> bool:
    return getattr(model, "early_head", None) is not None


def fitting_bytes(model: Any, count: int) -> int:
    """What `fit_cells` holds at its peak: three blocks of features, one of them twice while it is joined."""
    return 4 * min(count, _BLOCK) * model.early_head[1].weight[0].nbytes


def fit_levels(model: Any, samples: Samples, indices: np.ndarray) -> None:
    count = min(len(indices), max(4, _LEVEL_VOXELS // math.prod(samples.shape)))
    chosen = indices[np.linspace(0, len(indices) - 1, count).astype(int)]
    set_levels(model.stem[0], torch.from_numpy(samples.batch(chosen)))


@torch.no_grad()
def fit_cells(
    model: Any,
    samples: Samples,
    labels: np.ndarray,
    groups: np.ndarray,
    indices: np.ndarray,
    initial: Mapping[str, Tensor] | None = None,
) -> None:
    """Fit the early head of a model on the CPU to the samples `indices`.

    If the `initial` weights hold such a head, from another cohort, its logits count as much as all cells.
    """
    earlier = (initial or {}).get("early_head.1.weight")
    departures, classifier = model.early_head
    indices = _take_turns(indices, labels)[:MOST_SAMPLES]
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(indices), _BLOCK)]

    def encode(rows: np.ndarray) -> Iterator[Tensor]:
        for start in range(0, len(rows), _BATCH):
            yield model.encode(torch.from_numpy(samples.batch(rows[start : start + _BATCH])))

    def counts(block: slice) -> Iterator[Tensor]:
        return (departures(spikes).mean(0) for spikes in encode(indices[block]))

    def smoothed(block: slice) -> Tensor:
        return torch.cat([_smooth(part, departures.space) for part in counts(block)])

    refresh_statistics(departures, encode(indices))
    departures.eval()
    first = smoothed(blocks[0])
    scales = _scales(first.view(len(first), math.prod(departures.space), -1))
    first *= scales

    def features(block: slice) -> Tensor:
        """Encoded again whenever it is needed, so that memory does not grow with the cohort."""
        return first if block is blocks[0] else smoothed(block).mul_(scales)

    gram = np.zeros((len(indices), len(indices)))
    for number, block in enumerate(blocks):
        own = features(block)
        for other in blocks[number:]:
            gram[block, other] = own @ (own if other is block else features(other)).T
            gram[other, block] = gram[block, other].T
    if earlier is not None:
        advice = torch.cat([part @ earlier.T for part in counts(slice(None))])
        trust = np.trace(gram) / (float(advice.square().sum()) or 1)
        gram += trust * (advice @ advice.T).numpy()

    coefficients, bias = fit_margin(gram, labels[indices], groups[indices], len(classifier.weight))
    mix = torch.from_numpy(coefficients).float()
    weight = _smooth(sum(mix[block].T @ features(block) for block in blocks) * scales, departures.space, True)
    classifier.weight.copy_(weight if earlier is None else weight + trust * mix.T @ advice @ earlier)
    classifier.bias.copy_(torch.from_numpy(bias))


def _take_turns(indices: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Shuffled, with the classes in turn, so that any first few stand for them all."""
    shuffled, turn = np.random.default_rng(0).permutation(indices), np.zeros(len(indices), int)
    for label in np.unique(labels[shuffled]):
        members = labels[shuffled] == label
        turn[members] = np.arange(members.sum())
    return shuffled[np.argsort(turn, kind="stable")]


def _scales(counts: Tensor) -> Tensor:
    """From [N, cells, C]. Unscaled, the ventricles' large variance would drown the cortex.

    A cell that few scans mark at all, as with lesions, is not raised by its small spread.
    """
    spread = counts.std(0)
    marked = (counts > counts.amin(0)).any(2).float().mean(0)
    return (marked[:, None].sqrt() / (spread + _SPREAD_FLOOR * spread.max()).clamp(min=1e-12)).flatten()


def _smooth(features: Tensor, cells: tuple[int, ...], back: bool = False) -> Tensor:
    """Add each cell's next neighbour along every axis, or with `back` its transpose, the previous one.

    Weights then vary smoothly, as effects do, and a registration that is a little off matters less.
    """
    maps = features.reshape(len(features), *cells, -1)
    for axis, size in enumerate(cells, start=1):
        summed = maps.clone()
        summed.narrow(axis, int(back), size - 1).add_(maps.narrow(axis, int(not back), size - 1))
        maps = summed
    return maps.flatten(1)
