"""MedMNIST's layout: `train_images`, `train_labels` and the same for `val` and `test`, in one `.npz`."""

import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from spikewise.data.archives.blocks import Block, label_blocks, read_rows, require_within
from spikewise.data.limits import MAX_PIECE_BYTES, MAX_ROWS
from spikewise.errors import SpikewiseError

_PREFIXES = {"train": "train_", "val": "val_", "test": "test_", "": ""}


def find(path: Path) -> list[Path]:
    return [path] if path.suffix.lower() == ".npz" and path.is_file() else []


def read(files: list[Path]) -> Iterator[Block]:
    (path,) = files
    with zipfile.ZipFile(path) as archive:
        arrays = [name.removesuffix(".npy") for name in archive.namelist()]
        splits = [split for split, prefix in _PREFIXES.items() if f"{prefix}images" in arrays]
        if not splits:
            raise SpikewiseError(
                f"{path} holds {', '.join(arrays) or 'nothing'}, but no train_images. Name the arrays as "
                "MedMNIST does: train_images, train_labels, val_images, val_labels, test_images, test_labels."
            )
        names = _load(archive, "class_names", path).astype(str).tolist() if "class_names" in arrays else []
        for split in splits:
            images, labels = (f"{_PREFIXES[split]}{part}" for part in ("images", "labels"))
            where = f"{path} ({images})"
            with archive.open(f"{images}.npy") as stream:
                shape, column_major, dtype = _header(stream, where)
                if shape[:1] == (0,):
                    continue
                if dtype.kind not in "buif" or len(shape) not in (3, 4, 5):
                    raise SpikewiseError(
                        f"{where} holds {dtype} of shape {shape}. Save numbers of shape (N, H, W), "
                        "(N, H, W, 3), (N, D, H, W) or (N, D, H, W, channels)."
                    )
                rows = (
                    [_load(archive, images, path)] if column_major else read_rows(stream, shape, dtype, where)
                )
                text = _label_text(_load(archive, labels, path), names, path) if labels in arrays else []
                yield from label_blocks(split, map(channels_first, rows), shape[0], text, where)


def _header(stream: IO[bytes], where: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    first_version = npy.read_magic(stream) == (1, 0)
    shape, column_major, dtype = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(
        stream
    )
    if dtype.hasobject:
        raise SpikewiseError(f"{where} holds pickled objects, which are never loaded. Save plain arrays.")
    return shape, column_major, dtype


def _load(archive: zipfile.ZipFile, name: str, path: Path) -> np.ndarray:
    where = f"{path} ({name})"
    with archive.open(f"{name}.npy") as stream:
        shape, _, dtype = _header(stream, where)
        require_within(where, math.prod(shape[:1]), MAX_ROWS, "rows")
        require_within(where, math.prod(shape) * dtype.itemsize, MAX_PIECE_BYTES)
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)


def channels_first(images: np.ndarray) -> np.ndarray:
    """An axis of 1 or 3 (up to 4 in a volume) at either end of a sample holds its channels."""
    channel_counts = {3: (), 4: (1, 3), 5: (1, 2, 3, 4)}[images.ndim]
    if images.shape[-1] in channel_counts:
        return np.moveaxis(images, -1, 1)
    return images if images.shape[1] in channel_counts or images.ndim == 5 else images[:, None]


def _label_text(labels: np.ndarray, names: list[str], path: Path) -> list[str]:
    labels = labels.reshape(len(labels), -1)
    if labels.shape[1] > 1:
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()):
            raise SpikewiseError(
                f"{path} is multi-label: each image has {labels.shape[1]} labels, but a model predicts one "
                "class. Save one of the label columns in an .npz of its own."
            )
        labels = labels.argmax(axis=1)
    labels = labels.ravel()
    if labels.dtype.kind in "SU":
        return labels.astype(str).tolist()
    if not np.isfinite(labels).all() or (labels % 1).any():
        raise SpikewiseError(f"{path} has continuous labels, not classes. Save whole numbers or names.")
    numbers = labels.astype(np.int64).tolist()
    if names and not 0 <= min(numbers) <= max(numbers) < len(names):
        raise SpikewiseError(f"{path} has labels outside its {len(names)} class_names. Name every class.")
    return [names[number] if names else str(number) for number in numbers]
