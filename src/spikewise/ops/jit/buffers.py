"""Memory for the kernels, and the sizes of their tasks."""

import math
import threading
import weakref
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

CPU = torch.device("cpu")
HUGE = 1 << 20
CACHE_LINE = 64
TASK_VECTORS = 4096
"""Elementwise work below this many vectors is not worth waking a thread for."""
MOST_TASKS = 64

_idle: list[np.ndarray] = []
_taking = threading.Lock()


def empty(shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
    size = math.prod(shape) * dtype.itemsize
    if size < HUGE:
        return torch.empty(shape, dtype=dtype, device=CPU)
    memory = _take(size)
    view = memory[-memory.ctypes.data % CACHE_LINE :]
    weakref.finalize(view, _idle.append, memory).atexit = False
    return torch.frombuffer(view, dtype=dtype, count=math.prod(shape)).resize_(shape)


def _take(size: int) -> np.ndarray:
    """Memory that a tensor of this size has left, or else new memory in exchange for as much idle memory.

    Touching fresh pages costs more than most kernels do, and each training step asks for the same sizes.
    """
    with _taking:
        for index, memory in enumerate(_idle):
            if len(memory) == size + CACHE_LINE:
                return _idle.pop(index)
        released = 0
        while _idle and released < size:
            released += len(_idle.pop(0))
    # NumPy asks Linux for huge pages, which are several times quicker to touch first than torch's.
    return np.empty(size + CACHE_LINE, np.uint8)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def largest_divisor(count: int, limit: int) -> int:
    return next(size for size in range(max(1, min(count, limit)), 0, -1) if count % size == 0)


def split(items: int, vectors_each: int) -> tuple[int, int]:
    """The number of tasks for elementwise work, and the items in each."""
    each = max(ceil_div(TASK_VECTORS, vectors_each), ceil_div(items, MOST_TASKS))
    return ceil_div(items, each), each
