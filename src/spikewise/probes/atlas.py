"""A user's label image in standard space, and its regions ranked by a map."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage, sparse

from spikewise.data.grid import Volume, grid_affine, grid_shape
from spikewise.data.scans import load_scan, scan_name
from spikewise.data.tables import find_column, read_table
from spikewise.data.template import brain_mask
from spikewise.errors import SpikewiseError

_FINE_MM = 1.0
_MOST_LABELS = 20_000
_LARGEST_LABEL = 2**24  # scans are read as float32, which tells no larger whole numbers apart
_LEAST_IN_BRAIN = 0.5
_NUMBER_COLUMNS = ("index", "id", "value", "number", "label")
_NAME_COLUMNS = ("name", "region", "label name", "structure", "label")


@dataclass(frozen=True)
class Atlas:
    """`shares` has a row for each of the `regions`: the part of each of a map's voxels that it fills."""

    regions: pd.DataFrame
    shares: sparse.csr_array

    def rank(self, evidence: np.ndarray, spikes: np.ndarray | None = None) -> pd.DataFrame:
        """The regions by falling evidence for each millilitre, so that size alone wins nothing."""
        table = self.regions.assign(evidence=self.shares @ evidence.ravel())
        table["evidence_per_ml"] = table["evidence"] / table["volume_ml"]
        if spikes is not None:
            table["spikes_per_ml"] = self.shares @ spikes.ravel() / table["volume_ml"]
        table = table.sort_values("evidence_per_ml", ascending=False, kind="stable", ignore_index=True)
        table.insert(0, "rank", table.index + 1)
        return table


def load_atlas(path: str | Path, voxel_size: float, names: str | Path | None = None) -> Atlas:
    """For maps on the standard grid of `voxel_size`. `names` defaults to a table named like the image."""
    path = Path(path)
    volume = _read_labels(path)
    # On a fine grid first, or a region smaller than the maps' voxels could vanish.
    to_atlas = np.linalg.inv(volume.affine) @ grid_affine(_FINE_MM)
    fine = ndimage.affine_transform(
        volume.voxels, to_atlas, output_shape=grid_shape(_FINE_MM), order=0, mode="grid-constant"
    )
    places, fine_ml = np.nonzero(fine), _FINE_MM**3 / 1000
    to_coarse = np.linalg.inv(grid_affine(voxel_size)) @ grid_affine(_FINE_MM)
    coarse = [(to_coarse[a, a] * places[a] + to_coarse[a, 3] + 0.5).astype(int) for a in range(3)]
    columns = np.ravel_multi_index(coarse, grid_shape(voxel_size), mode="clip")

    brain = brain_mask(voxel_size).ravel()
    labelled_ml = np.count_nonzero(volume.voxels) * abs(np.linalg.det(volume.affine)) / 1000
    if (inside := brain[columns].sum() * fine_ml / labelled_ml) < _LEAST_IN_BRAIN:
        raise SpikewiseError(
            f"{path} is not in standard (MNI) space: only {inside:.0%} of its labels lie in the template's "
            "brain. Give an atlas in MNI152 space, with 0 as its background."
        )
    labels, rows, counts = np.unique(fine[places].astype(int), return_inverse=True, return_counts=True)
    if len(labels) > _MOST_LABELS:
        raise SpikewiseError(f"{path} has over {_MOST_LABELS:,} regions. Give a label image, not a scan.")
    named = _read_names(Path(names) if names else _table_beside(path))
    regions = {
        "label": labels,
        "region": [named.get(label) or f"region {label}" for label in labels.tolist()],
        "volume_ml": counts * fine_ml,
    }
    parts = np.full(len(rows), (_FINE_MM / voxel_size) ** 3)
    return Atlas(pd.DataFrame(regions), sparse.csr_array((parts, (rows, columns)), (len(labels), len(brain))))


def _read_labels(path: Path) -> Volume:
    try:
        voxels, affine = load_scan(path).volume
    except SpikewiseError as error:
        raise SpikewiseError(
            f"The atlas must be one 3D image of labels, and is read as a scan is. {error}"
        ) from None
    labels = voxels.round()
    if np.abs(voxels - labels).max() > 0.01 or labels.min() < 0 or labels.max() > _LARGEST_LABEL:
        raise SpikewiseError(
            f"{path} is no label image: its values are not all whole numbers from 0 to {_LARGEST_LABEL:,}. "
            "Give one number for each region, and resample it only by nearest neighbour."
        )
    return Volume(labels, affine)


def _table_beside(path: Path) -> Path | None:
    tables = (path.with_name(scan_name(path) + extension) for extension in (".tsv", ".csv"))
    return next((table for table in tables if table.is_file()), None)


def _read_names(path: Path | None) -> dict[int, str]:
    if path is None:
        return {}
    table = read_table(path, [*_NUMBER_COLUMNS, *_NAME_COLUMNS])
    number = find_column(table, _NUMBER_COLUMNS)
    name = find_column(table.drop(columns=number or []), _NAME_COLUMNS)
    if number is None or name is None:
        raise SpikewiseError(f"{path} does not name the atlas's regions. Give it the columns index and name.")
    names: dict[int, str] = {}
    for row, text, region in zip(table.index, table[number], table[name], strict=True):
        if not text.isdecimal() or len(text) > len(str(_LARGEST_LABEL)) or int(text) in names:
            raise SpikewiseError(
                f"{path}, row {row}: {number} is {text!r}. Give each region a whole number of its own."
            )
        names[int(text)] = region
    return names
