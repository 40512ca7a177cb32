"""The unlabelled inputs of `predict`: scans, images, folders, tables and archives."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spikewise.data import bids
from spikewise.data.archives import Archive, open_archive
from spikewise.data.findings import Findings
from spikewise.data.folders import absence, missing_files, readable, walk
from spikewise.data.images import is_image
from spikewise.data.listing import file_kind
from spikewise.data.prepare import PreparedScan, prepare_scans
from spikewise.data.preprocessing import Preprocessing
from spikewise.data.sources import list_source
from spikewise.data.stores import ImageFiles
from spikewise.data.tables import is_table
from spikewise.errors import SpikewiseError
from spikewise.progress import note, track


class Input(NamedTuple):
    """A model's input `[C, *space]`, or None with the reason. A doubtful one must not be called `ok`."""

    name: str
    array: np.ndarray | None
    message: str = ""
    doubtful: bool = False


class _Entry(NamedTuple):
    name: str
    source: tuple[str, ...] | Archive | SpikewiseError


def load_inputs(
    inputs: Sequence[Path], preprocessing: Preprocessing, jobs: int | None = None, doing: str = "Reading"
) -> Iterator[Input]:
    """Yield each sample of `inputs` in order, under a bar called `doing`. A bad one costs no other."""
    entries = [entry for path in inputs for entry in _expand(path, preprocessing)]
    scans = [tuple(map(Path, source)) for _, source in entries if isinstance(source, tuple)]
    prepared = iter(prepare_scans(scans, preprocessing.scans, jobs) if preprocessing.kind == "scans" else ())
    total = sum(len(source.splits) if isinstance(source, Archive) else 1 for _, source in entries)
    for item in track(_load(entries, prepared, preprocessing), doing, total):
        yield item._replace(name=readable(item.name), message=readable(item.message))


def _load(
    entries: list[_Entry], prepared: Iterator[PreparedScan | SpikewiseError], preprocessing: Preprocessing
) -> Iterator[Input]:
    for name, source in entries:
        try:
            if isinstance(source, SpikewiseError):
                yield Input(name, None, str(source))
            elif isinstance(source, Archive):
                store = preprocessing.adapt(source, name)
                for row, sample in enumerate(source.names):
                    yield Input(f"{name}:{sample}", preprocessing.scale(store.read([row]))[0])
            elif preprocessing.kind == "scans":
                yield _from_scan(name, next(prepared), preprocessing)
            else:
                yield Input(name, preprocessing.scale(ImageFiles(source, preprocessing.shape).read([0]))[0])
        except SpikewiseError as error:
            yield Input(name, None, str(error))


def _from_scan(name: str, scan: PreparedScan | SpikewiseError, preprocessing: Preprocessing) -> Input:
    if isinstance(scan, SpikewiseError):
        return Input(name, None, str(scan))
    scan = preprocessing.judge_scale(scan)
    return Input(name, np.load(scan.file), "; ".join(scan.notes), scan.poor_fit)


def _expand(path: Path, preprocessing: Preprocessing) -> list[_Entry]:
    try:
        if cause := absence(path):
            raise SpikewiseError(cause)
        if archive := open_archive(path):
            return [_Entry(str(path), archive)]
        return [_checked(name, files, preprocessing) for name, files in _list(path, preprocessing)]
    except SpikewiseError as error:
        return [_Entry(str(path), error)]
    except PermissionError as error:
        return [_Entry(str(path), SpikewiseError(f"{error.filename} cannot be read. Check its permissions."))]


def _list(path: Path, preprocessing: Preprocessing) -> list[tuple[str, tuple[str, ...]]]:
    if bids.is_bids(path) or (is_table(path) and not path.is_dir()):
        findings = Findings()
        listing = list_source(path, findings, channels=preprocessing.channels)
        for text in findings.notes:
            note(text)
        names = [files[0] for files in listing.files] if path.is_dir() else listing.names
        return [
            (name or origin, f) for name, origin, f in zip(names, listing.origins, listing.files, strict=True)
        ]
    if not path.is_dir():
        return [(str(path), (str(path),))]
    # A folder of scans often holds pictures of them too, which are no inputs.
    wants_images = preprocessing.kind != "scans"
    files = [str(file) for file in walk(path) if is_image(file) == wants_images]
    if not files:
        raise SpikewiseError(f"{path} holds no {'images' if wants_images else 'scans'}. Check the path.")
    return [(file, (file,)) for file in files]


def _checked(name: str, files: tuple[str, ...], preprocessing: Preprocessing) -> _Entry:
    try:
        if causes := missing_files(files):
            raise SpikewiseError(f"{name}: {' '.join(causes)}")
        preprocessing.require_kind(file_kind(files), name)
        if len(files) < len(preprocessing.channels):
            raise SpikewiseError(
                f"{name}: the model needs the contrasts {', '.join(preprocessing.channels)} together. "
                "Give a table with a column of paths for each, or a BIDS folder."
            )
    except SpikewiseError as error:
        return _Entry(name, error)
    return _Entry(name, files)
