"""A study's group maps. Each scan is mapped by the one model that never saw it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel
from torch import nn

from spikewise.data.grid import Volume
from spikewise.data.scans import to_image
from spikewise.files import atomic_path, write_text
from spikewise.inference.tensor_file import FileFormat
from spikewise.probes.maps import Mapper, mean_sample
from spikewise.study.dataset import Dataset
from spikewise.study.splits import Split

MAPS_FOLDER = "maps"
GROUPS_FILE = "groups.json"
_SUMS_FILE = "maps.safetensors"
_FORMAT = FileFormat("maps", version=1, remedy="Delete the folder that holds it to run this job again.")


class Groups(BaseModel):
    """The scans behind some maps."""

    classes: tuple[str, ...]
    positive: int | None
    scans: tuple[int, ...]


def sum_fold_maps(job_folder: Path, model: nn.Module, dataset: Dataset, split: Split) -> None:
    """Save each class's sum of maps over the fold's test scans. Only scans share a space to sum in."""
    cohort, samples = dataset.cohort, dataset.samples
    if cohort.kind != "scans":
        return
    mapper, sums = Mapper(model, mean_sample(samples, split.train)), dict[str, np.ndarray]()
    for index in split.test:
        scan, label = torch.from_numpy(samples.batch([index])), int(cohort.labels[index])
        # One point of the path is nearly as good as four, and a group's mean has little noise left.
        maps = {"evidence": mapper.evidence(scan, torch.tensor([label]), 1), "spikes": mapper.spikes(scan)}
        for kind, values in maps.items():
            if values is not None:
                if kind not in sums:
                    sums[kind] = np.zeros((len(cohort.classes), *samples.shape[1:]), np.float32)
                sums[kind][label] += values[0]
    counts = np.bincount(cohort.labels[split.test], minlength=len(cohort.classes))
    groups = Groups(classes=cohort.classes, positive=cohort.positive, scans=counts.tolist())
    _FORMAT.write(job_folder / _SUMS_FILE, groups, {kind: torch.from_numpy(sums[kind]) for kind in sums})


def write_group_maps(folder: Path, job_folders: Sequence[Path], dataset: Dataset) -> None:
    """Write the classes' mean maps and their difference, from those of the jobs that summed any."""
    sums, counts = dict[str, np.ndarray](), np.zeros(len(dataset.cohort.classes), int)
    for file in (job / _SUMS_FILE for job in job_folders):
        if file.exists():
            groups, fold = _FORMAT.read(file, Groups)
            counts += groups.scans
            sums = {kind: sums.get(kind, 0) + values.numpy() for kind, values in fold.items()}
    if not counts.all():
        return
    affine = dataset.samples.preprocessing.scans.affine
    for kind, values in sums.items():
        means = np.moveaxis(values, 0, -1) / counts.astype(np.float32)
        for name, voxels in {kind: _difference(kind, means, groups), f"{kind}_by_class": means}.items():
            with atomic_path(folder / MAPS_FOLDER / f"{name}.nii.gz") as partial:
                to_image(Volume(voxels, affine), "mni").to_filename(partial)
    everyone = groups.model_copy(update={"scans": tuple(counts.tolist())})
    write_text(folder / MAPS_FOLDER / GROUPS_FILE, everyone.model_dump_json())


def _difference(kind: str, means: np.ndarray, groups: Groups) -> np.ndarray:
    """The positive class minus the other; with more classes, a measure of how far they all lie apart."""
    if kind == "evidence":
        # Each class's evidence is for itself. Of two, one's is the other's negative, so this sum subtracts.
        return 2 * means.mean(-1)
    if groups.positive is None:
        return np.ptp(means, axis=-1)
    return means[..., groups.positive] - means[..., 1 - groups.positive]
