"""Where samples wait on disk. A store reads only the rows asked for, so memory follows the batch."""

import hashlib
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from spikewise.data.images import fit_pixels, read_image
from spikewise.files import atomic_path

Indices = Sequence[int] | np.ndarray


def array_digest(array: np.ndarray) -> str:
    return hashlib.sha256(repr(array.shape).encode() + array.tobytes()).hexdigest()[:32]


class Store(Protocol):
    def read(self, indices: Indices) -> np.ndarray:
        """The samples `[B, C, *space]`, in the type that they are stored in."""
        ...


@dataclass(frozen=True)
class PackedRows:
    """Samples of one shape, end to end in one file."""

    file: Path
    shape: tuple[int, ...]
    dtype: str

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def holds(self, count: int) -> bool:
        return self.file.is_file() and self.file.stat().st_size == count * self.row_bytes

    def read(self, indices: Indices) -> np.ndarray:
        rows = np.empty((len(indices), *self.shape), self.dtype)
        size = self.row_bytes
        # Plain reads: a memory map would keep every page that an epoch touches resident.
        with self.file.open("rb", buffering=0) as file:
            for row, index in zip(rows, indices, strict=True):
                file.seek(int(index) * size)
                if file.readinto(row.data) != size:
                    raise IndexError(f"{self.file} has no row {index}")
        return rows

    def write(self, blocks: Iterable[np.ndarray]) -> None:
        with atomic_path(self.file) as partial, partial.open("wb") as file:
            for block in blocks:
                file.write(np.ascontiguousarray(block, self.dtype).data)


@dataclass(frozen=True)
class ArrayFiles:
    """One row-major float32 `.npy` file for each sample."""

    files: Sequence[Path]
    shape: tuple[int, ...]

    def read(self, indices: Indices) -> np.ndarray:
        rows = np.empty((len(indices), *self.shape), np.float32)
        for row, index in zip(rows, indices, strict=True):
            # Straight into the batch, past the header: np.load and np.stack would allocate it twice.
            with self.files[index].open("rb") as file:
                file.seek(-row.nbytes, os.SEEK_END)
                file.readinto(row.data)
        return rows


@dataclass(frozen=True)
class Resized:
    """Another store's 2D pixels, brought to a shape."""

    source: Store
    shape: tuple[int, ...]

    def read(self, indices: Indices) -> np.ndarray:
        return np.stack([fit_pixels(pixels, self.shape) for pixels in self.source.read(indices)])


@dataclass(frozen=True)
class ImageFiles:
    """Images that are decoded for each batch."""

    files: Sequence[str]
    shape: tuple[int, ...]

    def read(self, indices: Indices) -> np.ndarray:
        return np.stack([fit_pixels(read_image(Path(self.files[index])), self.shape) for index in indices])
