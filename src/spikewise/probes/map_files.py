"""The files that `spikewise explain` writes for each input."""

import io
import re
import tempfile
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from spikewise.data.bids import is_bids
from spikewise.data.export import distinct_names, nifti_bytes, write_new
from spikewise.data.folders import walk
from spikewise.data.grid import Volume
from spikewise.data.images import is_image
from spikewise.data.inputs import load_inputs
from spikewise.data.tables import write_table
from spikewise.errors import SpikewiseError
from spikewise.probes.atlas import Atlas
from spikewise.probes.explanations import Explainer, Explanation
from spikewise.probes.map_figures import Overlay, draw_maps
from spikewise.progress import track

_PICTURE, _REGIONS = "_maps.png", "_regions.csv"
_ENDINGS = (_PICTURE, _REGIONS, "_evidence.nii.gz", "_spikes.nii.gz", "_evidence.npy", "_spikes.npy")
_ARCHIVE_ROW = re.compile(r"(?:\.npz)?:(?:(\w+)/)?(\d+)$")  # as in cohort.npz:test/7
_LINE = 80  # characters that fit across a picture
_LONGEST_NAME = 200  # bytes; file systems allow 255, and the ending and the partial file's prefix need some


class Written(NamedTuple):
    """`name` begins each of the explanation's files."""

    name: str
    explanation: Explanation
    regions: pd.DataFrame | None


def write_maps(
    explainer: Explainer,
    inputs: Sequence[Path],
    out: Path,
    atlas: Atlas | None = None,
    jobs: int | None = None,
) -> Iterator[Written | SpikewiseError]:
    """Explain each input and write its files, or say why not. One that fails costs no other."""
    if out.exists() and not out.is_dir():
        raise SpikewiseError(f"{out} is a file, but --out names a folder. Choose another --out.")
    wants_images = explainer.preprocessing.kind != "scans"
    paths = [file for path in inputs for file in _without_outputs(path, out, wants_images)]
    out.mkdir(parents=True, exist_ok=True)
    # A name is known to be distinct only once all are known, so the arrays wait on disk.
    with tempfile.TemporaryFile(dir=out) as waiting:
        items = []
        for item in load_inputs(paths, explainer.preprocessing, jobs):
            if item.array is None:
                yield SpikewiseError(item.message)
            else:
                np.save(waiting, item.array)
                items.append(item._replace(array=None))
        waiting.seek(0)
        names = distinct_names([_as_path(item.name) for item in items], _ENDINGS)
        for item, name in track(zip(items, names, strict=True), "Explaining", total=len(items)):
            result = explainer(item._replace(array=np.load(waiting)))
            yield _write(result, out, name, atlas) if isinstance(result, Explanation) else result


def _without_outputs(path: Path, out: Path, wants_images: bool) -> list[Path]:
    """`path`, or its inputs one by one if an earlier run's maps lie among them."""
    if not (path.is_dir() and out.is_dir() and out.resolve().is_relative_to(path.resolve())) or is_bids(path):
        return [path]
    files = [file for file in walk(path) if is_image(file) == wants_images]
    return [file for file in files if not (file.name.endswith(_ENDINGS) and out.samefile(file.parent))] or [
        path
    ]


def _as_path(name: str) -> Path:
    """An input's name without an image's extension, and with an archive's row as part of the file's name."""
    path = Path(_ARCHIVE_ROW.sub(lambda row: "_".join(["", *filter(None, row.groups())]), name))
    return path.with_suffix("") if is_image(path) else path


def _write(found: Explanation, out: Path, name: str, atlas: Atlas | None) -> Written | SpikewiseError:
    if len(name.encode()) > _LONGEST_NAME:
        return SpikewiseError(f"{found.name} would give too long a file name. Shorten its path.")
    contents = {_PICTURE: _picture(found)}
    for kind, values in {"evidence": found.evidence, "spikes": found.spikes}.items():
        if values is not None and values.ndim == 2:
            np.save(array := io.BytesIO(), values)
            contents[f"_{kind}.npy"] = array.getvalue()
        elif values is not None:
            space, affine = ("aligned", np.eye(4)) if found.affine is None else ("mni", found.affine)
            about = f"evidence for {found.target}" if kind == "evidence" else kind
            contents[f"_{kind}.nii.gz"] = nifti_bytes(Volume(values, affine), space, about)
    regions = atlas.rank(found.evidence, found.spikes) if atlas else None
    if regions is not None:
        write_table(regions.assign(evidence_for=found.target), table := io.StringIO())
        contents[_REGIONS] = table.getvalue().encode()
    try:
        write_new({out / (name + ending): content for ending, content in contents.items()})
    except SpikewiseError as error:
        return error
    return Written(name, found, regions)


def _picture(found: Explanation) -> bytes:
    unit = "pixel" if found.evidence.ndim == 2 else "voxel"
    target = textwrap.shorten(found.target, 24, placeholder="...")
    overlays = [Overlay(found.evidence, f"Evidence for {target} (log-odds per {unit})")]
    if found.spikes is not None:
        overlays.append(Overlay(found.spikes, f"Spikes per {unit}", signed=False))
    answer = f"{found.status}: predicted {found.prediction}; p({target}) = {found.probability:.2f}"
    return draw_maps(found.image, overlays, found.affine, f"{found.name[-_LINE:]}\n{answer[:_LINE]}")
