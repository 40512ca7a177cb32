"""The files that `spikewise prepare` writes for each scan."""

import gzip
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

from spikewise.data.folders import walk
from spikewise.data.grid import Volume
from spikewise.data.pictures import draw_prepared
from spikewise.data.prepare import PreparedScan, ScanSettings, prepare_scans
from spikewise.data.scans import is_scan, load_scan, scan_name, to_image
from spikewise.data.template import load_template
from spikewise.errors import SpikewiseError
from spikewise.files import atomic_path
from spikewise.progress import track

ENDINGS = (".nii.gz", "_mask.nii.gz", ".png")


def find_scans(inputs: Sequence[Path], out: Path) -> list[Path]:
    """The inputs, with each folder replaced by the scans under it, except for earlier outputs."""
    paths = []
    for path in inputs:
        found = [scan for scan in walk(path, may_be_series=True) if is_scan(scan)] if path.is_dir() else []
        if found and out.is_dir() and not out.samefile(path):
            found = [scan for scan in found if not out.samefile(scan.parent)]
        paths += found or [path]
    return list(dict.fromkeys(paths))


def export_scans(
    paths: Sequence[Path], out: Path, settings: ScanSettings, jobs: int | None = None
) -> Iterator[tuple[Path, PreparedScan | SpikewiseError]]:
    """Prepare the scans and write their files. Yields each scan's path with its result or its error."""
    out.mkdir(parents=True, exist_ok=True)
    results = prepare_scans([(path,) for path in paths], settings, jobs)
    named = zip(paths, distinct_names(paths), results, strict=True)
    for path, name, result in track(named, "Writing", total=len(paths)):
        if isinstance(result, PreparedScan):
            try:
                write_new(dict(zip(_targets(out, name), _render(path, name, result, settings), strict=True)))
            except SpikewiseError as error:
                result = error
        yield path, result


def distinct_names(paths: Sequence[Path], endings: Sequence[str] = ENDINGS) -> list[str]:
    """Each scan's name; where two would share an output, with their folders in front, or else a number."""
    namesakes = defaultdict(list)
    for path in paths:
        namesakes[scan_name(path).casefold()].append(path.absolute().parent.parts)
    shared = {name: _shared_depth(folders) for name, folders in namesakes.items()}
    names, taken = [], set[str]()
    for path in paths:
        folders = path.absolute().parent.parts[shared[scan_name(path).casefold()] :]
        name = base = "_".join([*(folder for folder in folders if folder != ".."), scan_name(path)])
        number = 1
        while taken & (files := {(name + ending).casefold() for ending in endings}):
            number += 1
            name = f"{base}_{number}"
        taken |= files
        names.append(name)
    return names


def native_mask(path: Path, prepared: PreparedScan) -> Volume:
    """The template's brain mask on the grid of the scan's file, in that file's axis order."""
    scan, mask = load_scan(path), load_template("mask")
    to_mask = np.linalg.inv(np.array(prepared.to_scan) @ mask.affine) @ scan.stored_affine
    voxels = ndimage.affine_transform(mask.voxels, to_mask, output_shape=scan.stored_shape, order=0)
    return Volume(voxels.astype(np.uint8), scan.stored_affine)


def _shared_depth(folders: Sequence[tuple[str, ...]]) -> int:
    differing = (depth for depth, names in enumerate(zip(*folders, strict=False)) if len(set(names)) > 1)
    return max(next(differing, min(map(len, folders))), 1)


def _targets(out: Path, name: str) -> list[Path]:
    return [out / (name + ending) for ending in ENDINGS]


def _render(path: Path, name: str, prepared: PreparedScan, settings: ScanSettings) -> list[bytes]:
    voxels = np.load(prepared.file)[0]
    volumes = nifti_bytes(Volume(voxels, settings.affine), "mni"), nifti_bytes(native_mask(path, prepared))
    picture = io.BytesIO()
    draw_prepared(prepared, settings.voxel_size, name).save(picture, "PNG")
    return [*volumes, picture.getvalue()]


def nifti_bytes(volume: Volume, space: str = "scanner", description: str = "") -> bytes:
    """A .nii.gz file that is the same in every run."""
    image = to_image(volume, space)
    image.header["descrip"] = description.encode("ascii", "replace")
    return gzip.compress(image.to_bytes(), 3, mtime=0)


def write_new(contents: dict[Path, bytes]) -> None:
    """Write all the files, or none if one would replace anything but its own double."""
    for target, content in contents.items():
        taken = target.is_symlink() or target.exists()
        if taken and not (target.is_file() and target.read_bytes() == content):
            raise SpikewiseError(f"{target} exists with other content. Move it, or choose another --out.")
    for target, content in contents.items():
        if not target.exists():
            with atomic_path(target) as partial:
                partial.write_bytes(content)
