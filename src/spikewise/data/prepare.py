"""Preparing many scans: in parallel, cached by content, and with one bad scan costing only itself."""

import json
import math
import os
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from threadpoolctl import threadpool_limits

from spikewise.data.cache import cache_file, cache_folder, hash_files, read_cached
from spikewise.data.grid import Shape, grid_affine, grid_shape
from spikewise.data.scans import load_scan, scan_files
from spikewise.data.standard_space import from_standard
from spikewise.errors import SpikewiseError
from spikewise.files import atomic_path, write_text
from spikewise.parallel.cluster import Cluster, active_cluster
from spikewise.progress import track

METHOD = 1  # raise it when a change to any step makes cached tensors wrong
# A task on a cluster starts a process and reads the list of all scans, which several scans then pay for.
_TASK_SCANS, _MAX_TASKS = 8, 1000


class ScanSettings(BaseModel):
    """`raw` scans are registered, masked and normalised; `standard` ones are only resampled."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    space: Literal["raw", "standard"] = "raw"
    voxel_size: float = Field(default=4.0, ge=1, le=16)

    @classmethod
    def from_options(cls, space: str | None, voxel_size: float | None) -> "ScanSettings":
        """From a command's options, of which None was not given."""
        given = {"space": space, "voxel_size": voxel_size}
        try:
            return cls.model_validate({key: value for key, value in given.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            option = str(problem["loc"][0]).replace("_", "-")
            raise SpikewiseError(f"--{option} {problem['input']}: {problem['msg']}.") from error

    @property
    def shape(self) -> Shape:
        return grid_shape(self.voxel_size)

    @property
    def affine(self) -> np.ndarray:
        return grid_affine(self.voxel_size)


@dataclass(frozen=True)
class PreparedScan:
    """One subject's scans on the standard grid. Facts about the source describe the first contrast."""

    file: Path  # float32 [contrasts, *shape] as .npy, with a background of exactly zero
    digest: str  # of the voxels, so a copy in another format or axis order has the same
    voxel_size: tuple[float, ...]
    to_scan: tuple[tuple[float, ...], ...]  # 4×4, from the template's millimetres to the scan's
    fit: float | None  # None in standard space, where nothing is registered
    poor_fit: bool
    skull_stripped: bool
    notes: tuple[str, ...]


_Rows = Generator[tuple[int, PreparedScan | SpikewiseError], None, None]


def prepare_scans(
    scans: Sequence[tuple[Path, ...]], settings: ScanSettings, jobs: int | None = None
) -> list[PreparedScan | SpikewiseError]:
    """Prepare each subject's tuple of contrasts, and return its result or its error, in input order."""
    cluster = active_cluster()
    results = _on_cluster(scans, settings, cluster) if cluster else _in_threads(scans, settings, jobs)
    with closing(results):
        by_row = dict(track(results, "Preparing scans", total=len(scans)))
    return [by_row[row] for row in range(len(scans))]


def _in_threads(scans: Sequence[tuple[Path, ...]], settings: ScanSettings, jobs: int | None) -> _Rows:
    # Threads suffice: the work is done by niimath's processes, zlib and array code, all outside the GIL.
    pool = ThreadPoolExecutor(jobs or _usable_cores())
    # BLAS rounds differently on several threads, and a registration would magnify that.
    with threadpool_limits(1, "blas"):
        try:
            yield from enumerate(pool.map(partial(_result_or_error, settings=settings), scans))
        finally:
            pool.shutdown(cancel_futures=True)


def _on_cluster(scans: Sequence[tuple[Path, ...]], settings: ScanSettings, cluster: Cluster) -> _Rows:
    size = max(_TASK_SCANS, math.ceil(len(scans) / _MAX_TASKS))
    parts = [scans[start : start + size] for start in range(0, len(scans), size)]
    for part, results in cluster.map(
        partial(prepare_scans, settings=settings, jobs=1), parts, cache_folder()
    ):
        yield from enumerate(results, part * size)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _result_or_error(paths: tuple[Path, ...], settings: ScanSettings) -> PreparedScan | SpikewiseError:
    try:
        return _prepare(paths, settings)
    except SpikewiseError as error:
        return SpikewiseError(str(error))  # without the traceback, whose frames hold the scan's voxels


def _prepare(paths: tuple[Path, ...], settings: ScanSettings) -> PreparedScan:
    record_file = cache_file("scans", METHOD, settings.model_dump(), [_content(path) for path in paths])
    file = record_file.with_suffix(".npy")
    record = read_cached(record_file)
    if record is None or not file.is_file() or hash_files([file]) != record["checksum"]:
        channels, record = _compute(paths, settings)
        with atomic_path(file) as partial_file:
            np.save(partial_file, channels)
            record["checksum"] = hash_files([partial_file])
        write_text(record_file, json.dumps(record))
    return PreparedScan(
        file=file,
        digest=record["digest"],
        voxel_size=tuple(record["voxel_size"]),
        to_scan=tuple(map(tuple, record["to_scan"])),
        fit=record["fit"],
        poor_fit=record["poor_fit"],
        skull_stripped=record["skull_stripped"],
        notes=tuple(record["notes"]),
    )


def _content(path: Path) -> str:
    try:
        return hash_files(scan_files(path))
    except OSError as error:
        raise SpikewiseError(f"{path} cannot be read ({error.strerror}). Check its permissions.") from error


def _compute(paths: tuple[Path, ...], settings: ScanSettings) -> tuple[np.ndarray, dict[str, Any]]:
    scans = [load_scan(path) for path in paths]
    if settings.space == "raw":
        from spikewise.data.raw_space import from_raw  # SciPy's import would slow down standard space

        result = from_raw(scans, settings.voxel_size)
    else:
        result = from_standard(scans, settings.voxel_size)
    return np.ascontiguousarray(result.channels, dtype=np.float32), {
        "digest": sha256("".join(scan.digest for scan in scans).encode()).hexdigest(),
        "voxel_size": scans[0].volume.voxel_size.round(4).tolist(),
        "to_scan": result.to_scan.tolist(),
        "fit": result.fit,
        "poor_fit": result.poor_fit,
        "skull_stripped": result.skull_stripped,
        "notes": [*(note for scan in scans for note in scan.notes), *result.notes],
    }
