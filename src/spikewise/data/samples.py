"""A cohort's samples, checked once and then read from disk a batch at a time."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np

from spikewise.data.archives import Archive
from spikewise.data.cache import cache_file
from spikewise.data.cohort import Cohort
from spikewise.data.findings import Findings
from spikewise.data.images import read_image
from spikewise.data.prepare import PreparedScan, ScanSettings, prepare_scans
from spikewise.data.preprocessing import Preprocessing, value_range
from spikewise.data.stores import ArrayFiles, ImageFiles, Indices, PackedRows, Store, array_digest
from spikewise.errors import SpikewiseError
from spikewise.progress import track

T = TypeVar("T")
R = TypeVar("R")

DEFAULT_MAX_SIDE = 224
MAX_PACKED_BYTES = 4 * 2**30  # images that would take more of the cache are decoded for each batch
_TASK_ITEMS = 64
_PACK_METHOD = 1  # raise it when a change to resizing makes cached images wrong


@dataclass(frozen=True)
class Samples:
    preprocessing: Preprocessing
    store: Store
    digests: list[str]  # of each sample's content, equal for copies
    notes: tuple[str, ...] = ()
    scans: tuple[PreparedScan, ...] = ()  # empty for images and arrays

    def __len__(self) -> int:
        return len(self.digests)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.preprocessing.shape

    @property
    def fingerprint(self) -> str:
        """One hash of every sample, in order, and of how they are prepared."""
        return hashlib.sha256(
            "".join([self.preprocessing.model_dump_json(exclude_none=True), *self.digests]).encode()
        ).hexdigest()

    def batch(self, indices: Indices) -> np.ndarray:
        """float32 `[B, C, *space]`."""
        return self.preprocessing.scale(self.store.read(indices))


def load_samples(
    cohort: Cohort,
    scan_settings: ScanSettings,
    *,
    image_size: int | None = None,
    jobs: int | None = None,
    preprocessing: Preprocessing | None = None,
) -> Samples:
    """Open every sample, with a finished model's `preprocessing` if given. One error lists the bad ones."""
    findings = Findings()
    samples, _ = survey_samples(cohort, scan_settings, findings, image_size, jobs, preprocessing)
    findings.raise_problems()
    return pack_images(samples, jobs)


def survey_samples(
    cohort: Cohort,
    scan_settings: ScanSettings,
    findings: Findings,
    image_size: int | None = None,
    jobs: int | None = None,
    preprocessing: Preprocessing | None = None,
) -> tuple[Samples, list[int]]:
    """The usable samples and their rows in the cohort. What is wrong with the rest goes into `findings`."""
    if cohort.archive:
        return _arrays(cohort.archive, image_size, preprocessing), list(range(len(cohort)))
    if preprocessing:
        preprocessing.require_kind(cohort.kind, cohort.origins[0])
        if max(1, len(cohort.channels)) != max(1, len(preprocessing.channels)):
            raise SpikewiseError(
                f"The model was trained on {', '.join(preprocessing.channels) or 'one contrast'}. "
                "Name as many contrasts with --channels, in the same order."
            )
    if cohort.kind == "images":
        return _images(cohort, findings, image_size, jobs, preprocessing)
    settings = preprocessing.scans if preprocessing else scan_settings
    shape = (max(1, len(cohort.channels)), *settings.shape)
    preprocessing = preprocessing or Preprocessing(
        kind="scans", shape=shape, scans=settings, channels=cohort.channels
    )
    results = prepare_scans([tuple(map(Path, files)) for files in cohort.files], settings, jobs)
    scans = {row: preprocessing.judge_scale(scan) for row, scan in _usable(results, cohort, findings).items()}
    store = ArrayFiles([scan.file for scan in scans.values()], shape)
    digests = [scan.digest for scan in scans.values()]
    samples = Samples(preprocessing, store, digests, _scan_notes(scans, cohort), tuple(scans.values()))
    return samples, list(scans)


def _usable(results: Iterable[R | SpikewiseError], cohort: Cohort, findings: Findings) -> dict[int, R]:
    usable = {}
    for row, result in enumerate(results):
        if isinstance(result, SpikewiseError):
            findings.add_problem(cohort.origins[row], str(result))
        else:
            usable[row] = result
    return usable


def _scan_notes(scans: dict[int, PreparedScan], cohort: Cohort) -> tuple[str, ...]:
    notes = [f"{cohort.names[row]}: {note}" for row, scan in scans.items() for note in scan.notes]
    stripped = [cohort.names[row] for row, scan in scans.items() if scan.skull_stripped]
    whole = [cohort.names[row] for row, scan in scans.items() if not scan.skull_stripped]
    if stripped and whole:
        kind, fewer = ("skull-stripped", stripped) if len(stripped) <= len(whole) else ("with a skull", whole)
        notes.append(
            "The cohort mixes skull-stripped and whole heads, which a model can learn instead of the label. "
            f"These {len(fewer)} are {kind}: {'; '.join(fewer)}"
        )
    return tuple(notes)


def _arrays(archive: Archive, image_size: int | None, preprocessing: Preprocessing | None) -> Samples:
    channels, *space = archive.rows.shape
    shape = (channels, *([image_size] * len(space) if image_size else space))
    preprocessing = preprocessing or Preprocessing(
        kind="arrays", shape=shape, value_range=value_range(archive)
    )
    return Samples(preprocessing, preprocessing.adapt(archive, "The archive"), archive.digests)


def _images(
    cohort: Cohort,
    findings: Findings,
    image_size: int | None,
    jobs: int | None,
    preprocessing: Preprocessing | None,
) -> tuple[Samples, list[int]]:
    found = _usable(_in_threads(_inspect, cohort.files, "Reading images", jobs), cohort, findings)
    shapes = [shape for shape, _ in found.values()] or [(1, 1, 1)]
    preprocessing = preprocessing or Preprocessing(kind="images", shape=_common_shape(shapes, image_size))
    height, width = preprocessing.shape[1:]
    resized = sum(shape[1:] != (height, width) for shape in shapes)
    notes = (f"{resized:,} images are resized to {width} x {height} pixels.",) if resized else ()
    store = ImageFiles([cohort.files[row][0] for row in found], preprocessing.shape)
    return Samples(preprocessing, store, [digest for _, digest in found.values()], notes), list(found)


def _inspect(files: tuple[str, ...]) -> tuple[tuple[int, ...], str] | SpikewiseError:
    try:
        pixels = read_image(Path(files[0]))
    except SpikewiseError as error:
        return SpikewiseError(str(error))  # without the traceback, whose frames hold the pixels
    return pixels.shape, array_digest(pixels)


def _common_shape(shapes: list[tuple[int, ...]], side: int | None) -> tuple[int, ...]:
    """Colour if any image has it. One size is kept, up to a limit; mixed sizes become a typical square."""
    channels, sizes = max(shape[0] for shape in shapes), {shape[1:] for shape in shapes}
    if side is None and len(sizes) == 1:
        size = sizes.pop()
        factor = min(1, DEFAULT_MAX_SIDE / max(size))
        return channels, *(max(1, round(length * factor)) for length in size)
    side = side or min(DEFAULT_MAX_SIDE, int(np.median([min(shape[1:]) for shape in shapes])))
    return channels, side, side


def pack_images(samples: Samples, jobs: int | None) -> Samples:
    """Decode and resize once: for small images that costs as much as training on them."""
    if isinstance(samples.store, PackedRows | ArrayFiles):
        return samples
    rows = PackedRows(
        cache_file("images", _PACK_METHOD, samples.fingerprint).with_suffix(".rows"), samples.shape, "uint16"
    )
    if len(samples) * rows.row_bytes > MAX_PACKED_BYTES:
        return samples
    if not rows.holds(len(samples)):
        rows.write(
            _in_threads(samples.store.read, [[row] for row in range(len(samples))], "Resizing images", jobs)
        )
    return replace(samples, store=rows)


def _in_threads(
    function: Callable[[T], R], items: list[T], description: str, jobs: int | None
) -> Iterator[R]:
    """Map in order. A task is several items, as handing over one costs more than decoding a small image."""
    from joblib import Parallel, delayed

    def run(start: int) -> list[R]:
        return [function(item) for item in items[start : start + _TASK_ITEMS]]

    tasks = map(delayed(run), range(0, len(items), _TASK_ITEMS))
    results = Parallel(jobs or -1, backend="threading", return_as="generator")(tasks)
    return track(chain.from_iterable(results), description, len(items))
