"""Cutting samples into batches, and bringing them to the device ahead of need."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from spikewise.data.samples import Samples
from spikewise.training.devices import current_device

T = TypeVar("T")
R = TypeVar("R")

# Batches that are read at once, each by a thread, unless they would hold more values than this.
_MAX_AHEAD = 8
_VALUES_AHEAD = 2**28


def batch_count(samples: int, batch_size: int) -> int:
    """Batches in an epoch. None is left with one sample, from which batch norm can take no statistics."""
    return max(1, min(math.ceil(samples / batch_size), samples // 2))


def split_batches(indices: np.ndarray, batch_size: int) -> list[np.ndarray]:
    """Batches whose sizes differ by at most one, so that no sample weighs more for being left over."""
    return np.array_split(indices, batch_count(len(indices), batch_size))


def load_batches(samples: Samples, batches: Sequence[np.ndarray], device: torch.device) -> Iterator[Tensor]:
    """Each batch on `device`, in order. Threads read ahead for a GPU; a CPU has no cores to spare for it."""

    def read(indices: np.ndarray) -> Tensor:
        images = torch.from_numpy(samples.batch(indices))
        with current_device(device):
            return images.pin_memory() if device.type == "cuda" else images

    if device.type == "cpu":
        return map(read, batches)
    values = math.prod(samples.shape) * max(map(len, batches))
    ready = read_ahead(read, batches, max(1, min(_MAX_AHEAD, _VALUES_AHEAD // values)))
    return (_send(images, device) for images in ready)


def read_ahead(read: Callable[[T], R], items: Iterable[T], ahead: int) -> Iterator[R]:
    """`map`, with threads working on the `ahead` items after the one in use."""
    threads, waiting = ThreadPoolExecutor(ahead), deque[Future[R]]()
    try:
        for item in items:
            waiting.append(threads.submit(read, item))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        threads.shutdown(cancel_futures=True)


def _send(images: Tensor, device: torch.device) -> Tensor:
    """On CUDA the copy has a stream of its own, so it runs while the GPU still works on the last batch."""
    if device.type != "cuda":
        return images.to(device)
    copying, computing = _copy_stream(device), torch.cuda.current_stream(device)
    with torch.cuda.stream(copying):
        images = images.to(device, non_blocking=True)
    computing.wait_stream(copying)
    images.record_stream(computing)
    return images


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
