"""Cutting samples into batches."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from spikewise.data.samples import Samples


def batch_count(samples: int, batch_size: int) -> int:
    """Batches in an epoch. None is left with one sample, from which batch norm can take no statistics."""
    return max(1, min(math.ceil(samples / batch_size), samples // 2))


def split_batches(indices: np.ndarray, batch_size: int) -> list[np.ndarray]:
    """Batches whose sizes differ by at most one, so that no sample weighs more for being left over."""
    return np.array_split(indices, batch_count(len(indices), batch_size))


def load_batches(samples: Samples, batches: Iterable[np.ndarray], device: torch.device) -> Iterator[Tensor]:
    for indices in batches:
        yield torch.from_numpy(samples.batch(indices)).to(device)
