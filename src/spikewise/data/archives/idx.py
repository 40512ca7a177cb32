"""MNIST's IDX files, gzipped or not: also Fashion-MNIST, KMNIST and EMNIST."""

import gzip
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

import numpy as np

from spikewise.data.archives.blocks import Block, label_blocks, read_rows
from spikewise.errors import SpikewiseError

_NAME = re.compile(r"(?:\w.*)?(train|t10k|test)-(images|labels)[-.]idx[13]-ubyte(?:\.gz)?", re.IGNORECASE)
_UNSIGNED_BYTES = b"\0\0\x08"


def find(path: Path) -> list[Path]:
    """The files of a folder, or those beside a file, as images and labels for each split in turn."""
    if not (path.is_dir() or _NAME.fullmatch(path.name)):
        return []
    folder = path if path.is_dir() else path.parent
    found: dict[tuple[bool, str], Path] = {}
    for file in sorted([*folder.glob("*-ubyte*"), *folder.glob("raw/*-ubyte*")]):
        if (match := _NAME.fullmatch(file.name)) and file.is_file():
            first = found.setdefault((match[1].lower() != "train", match[2].lower()), file)
            if first.name != file.name.removesuffix(".gz") and first != file:
                raise SpikewiseError(f"{folder} holds {first.name} and {file.name}. Keep one data set in it.")
    for (is_test, part), file in found.items():
        other = "labels" if part == "images" else "images"
        if (is_test, other) not in found:
            raise SpikewiseError(
                f"{file} has no file of {other} beside it. Put all four files in one folder."
            )
    return [found[key] for key in sorted(found)]


def read(files: list[Path]) -> Iterator[Block]:
    for images, labels in zip(files[::2], files[1::2], strict=True):
        split = "train" if "train-images" in images.name.lower() else "test"
        with _open(labels) as stream:
            rows = read_rows(stream, _shape(stream, 1, labels), np.dtype(np.uint8), labels)
            text = [str(label) for block in rows for label in block.tolist()]
        with _open(images) as stream:
            count, *space = _shape(stream, 3, images)
            rows = read_rows(stream, (count, 1, *space), np.dtype(np.uint8), images)
            yield from label_blocks(split, rows, count, text, images)


def _open(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


def _shape(stream: IO[bytes], dimensions: int, path: Path) -> tuple[int, ...]:
    header = stream.read(4 + 4 * dimensions)
    if len(header) < 4 + 4 * dimensions or header[:4] != _UNSIGNED_BYTES + bytes([dimensions]):
        raise SpikewiseError(f"{path} does not begin as an IDX file of bytes does. Download it again.")
    return struct.unpack(f">{dimensions}I", header[4:])
