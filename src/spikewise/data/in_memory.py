"""Samples that a program hands over: paths, nibabel images or arrays."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel.spatialimages import SpatialImage

from spikewise.data.archives import Archive, unpack_archive
from spikewise.data.archives.blocks import Block
from spikewise.data.archives.npz import channels_first
from spikewise.data.cohort import Cohort
from spikewise.data.findings import Findings
from spikewise.data.listing import file_kind
from spikewise.data.prepare import ScanSettings
from spikewise.data.preprocessing import Preprocessing
from spikewise.data.samples import Samples, survey_samples
from spikewise.data.stores import ImageFiles, PackedRows
from spikewise.errors import SpikewiseError

_BLOCK_VALUES = 2**21
_WANTED = (
    "Give a list of paths or of nibabel images, or an array (not a sparse one) of shape (N, H, W), "
    "(N, H, W, 3), (N, D, H, W) or (N, channels, D, H, W)."
)


def open_given(
    given: Any,
    scratch: Path,
    scan_settings: ScanSettings,
    image_size: int | None = None,
    jobs: int | None = None,
    preprocessing: Preprocessing | None = None,
) -> tuple[Samples, list[str]]:
    """The samples and their names. They last as long as `scratch`; only prepared scans enter the cache."""
    cohort, findings = _list(given, scratch), Findings()
    samples, _ = survey_samples(cohort, scan_settings, findings, image_size, jobs, preprocessing)
    findings.raise_problems()
    if isinstance(samples.store, ImageFiles) and preprocessing is None:  # training reads each many times
        rows = PackedRows(scratch / "pixels", samples.shape, "uint16")
        rows.write(samples.store.read([row]) for row in range(len(samples)))
        samples = replace(samples, store=rows)
    return samples, cohort.names


def _list(given: Any, scratch: Path) -> Cohort:
    try:
        items = np.asarray(given)
    except ValueError:
        raise SpikewiseError("The samples of X differ in shape. Bring them to one.") from None
    if not (items.ndim and items.size):
        raise SpikewiseError(f"X ({type(given).__name__}) lists no samples. {_WANTED}")
    names = [f"X[{row}]" for row in range(len(items))]
    if items.ndim > 2 or not all(isinstance(item, str | os.PathLike | SpatialImage) for item in items.flat):
        return _unlabelled(names, [], _archive(items, scratch))
    files = []
    for row, contrasts in enumerate(items.reshape(len(items), -1)):
        files.append(tuple(_file(item, scratch / f"{row}-{at}") for at, item in enumerate(contrasts)))
        if not Path(files[row][0]).is_relative_to(scratch):
            names[row] = files[row][0]
    kinds = {file_kind((file,)) for sample in files for file in sample}
    if "images" in kinds and (len(kinds) > 1 or len(files[0]) > 1):
        raise SpikewiseError("X mixes 2D images with other files. Give scans, or one image for each sample.")
    return _unlabelled(names, files, None)


def _unlabelled(names: list[str], files: list[tuple[str, ...]], archive: Archive | None) -> Cohort:
    contrasts = len(files[0]) if files else 1
    return Cohort(
        kind=file_kind(files[0]) if files else "arrays",
        names=names,
        labels=np.zeros(len(names), np.int64),
        classes=(),
        positive=None,
        subjects=None,
        split=None,
        folds=None,
        table=pd.DataFrame(),
        notes=(),
        origins=names,
        files=files,
        channels=tuple(f"contrast{at + 1}" for at in range(contrasts)) if contrasts > 1 else (),
        archive=archive,
    )


def _archive(images: np.ndarray, scratch: Path) -> Archive:
    if images.dtype == object and images.ndim > 2:
        images = images.astype(np.float32)
    if images.dtype.kind not in "buif" or images.ndim not in (3, 4, 5):
        raise SpikewiseError(f"X holds {images.dtype} of shape {images.shape}. {_WANTED}")
    parts = np.array_split(channels_first(images), min(len(images), 1 + images.size // _BLOCK_VALUES))
    return unpack_archive(Path("X"), scratch / "rows", (Block("", part, []) for part in parts))


def _file(item: Any, stem: Path) -> str:
    """A file with this content, so that an image in memory gets every check that a file gets."""
    if not isinstance(item, SpatialImage):
        return os.fspath(item)
    image: Any = item
    if _is_as_stored(image):
        return image.get_filename()
    # A copy, because saving an image changes the file that it belongs to.
    copy = type(image)(image.get_fdata(caching="unchanged"), image.affine, image.header)
    copy.set_data_dtype(np.float32)
    copy.to_filename(stem.with_suffix(copy.valid_exts[0]))
    return copy.get_filename()


def _is_as_stored(image: Any) -> bool:
    file = image.get_filename()
    if image.in_memory or file is None or getattr(image.dataobj, "file_like", None) != file:
        return False
    stored: Any = nib.load(file)
    return stored.header == image.header and np.array_equal(stored.affine, image.affine)
