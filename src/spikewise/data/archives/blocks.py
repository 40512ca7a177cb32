"""What every archive format is read into."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from spikewise.data.limits import MAX_ARCHIVE_BYTES, MAX_PIECE_BYTES, MAX_ROWS
from spikewise.errors import SpikewiseError

_BLOCK_BYTES = 2**23


class Block(NamedTuple):
    """Consecutive samples `[N, C, *space]` of one split. The labels are empty if the archive has none."""

    split: str
    images: np.ndarray
    labels: list[str]


def require_within(where: Path | str, found: int, limit: int, unit: str = "bytes") -> None:
    if found > limit:
        raise SpikewiseError(
            f"{where} unpacks to {found:,} {unit}, more than the limit of {limit:,}. "
            "It may be damaged; if not, use a part of it, or a folder per class."
        )


def read_rows(
    stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype, where: Path | str
) -> Iterator[np.ndarray]:
    """Yield a row-major array a few rows at a time, refusing an outsized one from its declared shape."""
    if not shape or min(shape) < 1:
        raise SpikewiseError(f"{where} is empty (shape {shape}). Remove it, or save it again.")
    size = math.prod(shape[1:]) * dtype.itemsize
    require_within(where, shape[0], MAX_ROWS, "rows")
    require_within(where, shape[0] * size, MAX_ARCHIVE_BYTES)
    require_within(f"Each sample of {where}", size, MAX_PIECE_BYTES)
    step = max(1, _BLOCK_BYTES // size)
    for start in range(0, shape[0], step):
        count = min(step, shape[0] - start)
        data = stream.read(count * size)
        if len(data) < count * size:
            raise EOFError("it ends early")
        yield np.frombuffer(data, dtype).reshape(count, *shape[1:])
    if stream.read(1):  # reaching the end is also what makes gzip and zip test their checksums
        raise ValueError("it holds more than its header declares")


def label_blocks(
    split: str, images: Iterator[np.ndarray], count: int, labels: list[str], where: Path | str
) -> Iterator[Block]:
    if labels and len(labels) != count:
        raise SpikewiseError(f"{where} has {count:,} images but {len(labels):,} labels. Give each one label.")
    start = 0
    for block in images:
        yield Block(split, block, labels[start : start + len(block)])
        start += len(block)
