"""The official CIFAR-10 and CIFAR-100 downloads, binary or Python version, packed or unpacked."""

import pickletools
import re
import tarfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from spikewise.data.archives.blocks import Block, label_blocks, require_within
from spikewise.data.limits import MAX_PIECE_BYTES
from spikewise.errors import SpikewiseError

_SHAPE = (3, 32, 32)
_PIXELS = 3 * 32 * 32
_TEN = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
_HUNDRED = ("train", "test")
# The file of class names tells each version from the others.
_VERSIONS = {
    "batches.meta": _TEN,
    "batches.meta.txt": tuple(f"{name}.bin" for name in _TEN),
    "meta": _HUNDRED,
    "fine_label_names.txt": tuple(f"{name}.bin" for name in _HUNDRED),
}
_MAX_OPCODES = 2_000_000  # the largest official file has about 250,000
_MAX_MEMBERS = 100


def find(path: Path) -> list[Path]:
    """The download itself, its unpacked folder, or the one of them that a folder holds."""
    candidates = [path, *sorted(path.glob("cifar-10*"))]
    unpacked = [
        [folder / name for name in (names, *batches) if (folder / name).is_file()]
        for folder in candidates
        for names, batches in _VERSIONS.items()
        if (folder / names).is_file() and (folder / batches[0]).is_file()
    ]
    packed = [[file] for file in candidates if re.search(r"(?i)cifar.*\.(tar|tar\.gz|tgz)$", file.name)]
    found = unpacked or packed
    if len(found) > 1:
        raise SpikewiseError(f"{path} holds several CIFAR downloads. Give the folder or archive of one.")
    return found[0] if found else []


def read(files: list[Path]) -> Iterator[Block]:
    if len(files) > 1:
        require_within(files[0].parent, sum(file.stat().st_size for file in files), MAX_PIECE_BYTES)
        yield from _read_members({file.name: file.read_bytes for file in files}, files[0].parent)
        return
    with tarfile.open(files[0]) as archive:
        members = {}
        for member in islice(archive, _MAX_MEMBERS):
            require_within(files[0], member.offset_data + member.size, MAX_PIECE_BYTES)
            if member.isfile():
                members[PurePosixPath(member.name).name] = partial(_extract, archive, member)
        archive.fileobj.read(tarfile.RECORDSIZE * 2)  # gzip tests its checksum only at the end
        yield from _read_members(members, files[0])


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    stream = archive.extractfile(member)
    assert stream is not None  # only regular files are listed
    return stream.read()


def _read_members(members: Mapping[str, Callable[[], bytes]], source: Path) -> Iterator[Block]:
    version = next((names for names in _VERSIONS if names in members), None)
    missing = [name for name in _VERSIONS[version] if name not in members] if version else ["class names"]
    if version is None or missing:
        raise SpikewiseError(f"{source} lacks CIFAR's {', '.join(missing)}. Download it again.")
    binary, fine = version.endswith(".txt"), "" if "batches" in version else "fine_"
    meta = members[version]()
    names = meta.decode().split() if binary else _literals(meta)[0][f"{fine}label_names"]
    for name in _VERSIONS[version]:
        if binary:  # a record is the coarse label (in CIFAR-100), the label, then the pixels
            records = np.frombuffer(members[name](), np.uint8).reshape(-1, _PIXELS + 1 + bool(fine))
            labels, pixels = records[:, -_PIXELS - 1].tolist(), records[:, -_PIXELS:]
        else:
            lists, longest = _literals(members[name]())
            labels, pixels = lists[f"{fine}labels"], np.frombuffer(longest.encode("latin-1"), np.uint8)
        images, text = pixels.reshape(-1, *_SHAPE), [str(names[label]) for label in labels]
        split = "test" if name.startswith("test") else "train"
        yield from label_blocks(split, iter([images]), len(images), text, f"{source} ({name})")


def _literals(pickled: bytes) -> tuple[dict[Any, list[Any]], str]:
    """The lists of a pickled dictionary, and its longest string, which holds the pixels.

    The pickle is only disassembled, never loaded, so nothing in it can run.
    """
    lists: dict[Any, list[Any]] = {}
    current: list[Any] = []
    marked: list[Any] = []
    last, longest = None, ""
    for opcode, value, _ in islice(pickletools.genops(pickled), _MAX_OPCODES):
        if opcode.name in ("EMPTY_LIST", "LIST"):
            current = lists[last] = []
        elif opcode.name == "MARK":
            marked = []
        elif opcode.name in ("APPEND", "APPENDS"):
            current.extend([last] if opcode.name == "APPEND" else marked)
        elif re.search("INT|STRING|BYTES|UNICODE", opcode.name):
            last = value.decode("latin-1") if isinstance(value, bytes) else value
            marked.append(last)
            if isinstance(last, str) and len(last) > len(longest):
                longest = last
    return lists, longest
