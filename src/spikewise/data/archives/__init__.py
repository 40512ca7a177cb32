"""Data sets that come as arrays. Each is unpacked once into the cache, and streamed from there."""

import json
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np

from spikewise.data.archives import cifar, idx, npz
from spikewise.data.archives.blocks import Block
from spikewise.data.cache import cache_file, hash_files, read_cached
from spikewise.data.stores import PackedRows, array_digest
from spikewise.errors import SpikewiseError
from spikewise.files import write_text
from spikewise.progress import track

_METHOD = 1  # raise it when a change to a reader makes cached rows wrong
# What the libraries raise on damaged or foreign bytes.
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    RuntimeError,  # an unknown zip version or method, or a password
    OSError,
    EOFError,
    LookupError,
    TypeError,
    ValueError,
)


@dataclass
class Archive:
    """An unpacked data set. `ranges` holds the lowest and highest value of each split."""

    rows: PackedRows
    splits: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)
    ranges: dict[str, list[float]] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        starts = {split: self.splits.index(split) for split in self.ranges}
        return [f"{split}/{at - starts[split]}".lstrip("/") for at, split in enumerate(self.splits)]


def open_archive(path: Path) -> Archive | None:
    """The data set at `path`, or None if that is no archive."""
    for layout in (npz, idx, cifar):
        if files := layout.find(path):
            index = cache_file("arrays", _METHOD, [file.name for file in files], hash_files(files))
            file = index.with_suffix(".rows")
            if record := read_cached(index):
                rows = PackedRows(file, tuple(record.pop("shape")), record.pop("dtype"))
                if rows.holds(len(record["splits"])):
                    return Archive(rows, **record)
            archive = unpack_archive(path, file, _refusing_damage(path, layout.read(files)))
            record = vars(archive) | {"shape": archive.rows.shape, "dtype": archive.rows.dtype}
            del record["rows"]
            write_text(index, json.dumps(record))
            return archive
    return None


def _refusing_damage(path: Path, blocks: Iterator[Block]) -> Iterator[Block]:
    try:
        yield from blocks
    except SpikewiseError:
        raise
    except _DAMAGE as error:
        raise SpikewiseError(
            f"{path} is damaged or not what its name says ({error}). Download or save it again."
        ) from None


def unpack_archive(path: Path, file: Path, blocks: Iterator[Block]) -> Archive:
    first = next(blocks, None)
    if first is None:
        raise SpikewiseError(f"{path} holds no images. Save it again with some.")
    rows = PackedRows(file, first.images.shape[1:], first.images.dtype.name)
    archive = Archive(rows)

    def record(block: Block) -> np.ndarray:
        split, images, labels = block
        if (images.shape[1:], images.dtype.name) != (rows.shape, rows.dtype):
            raise SpikewiseError(
                f"{path}: the {split} images are {images.dtype} {images.shape[1:]}, but the first are "
                f"{rows.dtype} {rows.shape}. Save all with one type and shape."
            )
        low, high = float(images.min()), float(images.max())
        if not np.isfinite([low, high]).all():
            raise SpikewiseError(f"{path} holds NaN or infinite values. Replace them, and save it again.")
        lowest, highest = archive.ranges.get(split, (low, high))
        archive.ranges[split] = [min(low, lowest), max(high, highest)]
        archive.splits += [split] * len(images)
        archive.labels += labels or [""] * len(images)
        archive.digests += map(array_digest, images)
        return images

    rows.write(map(record, track(chain([first], blocks), f"Unpacking {path.name}")))
    return archive
