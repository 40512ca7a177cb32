"""Judging a volume on the standard grid: does it fit the template, and does it still have its scalp?"""

from functools import cache
from pathlib import Path

import numpy as np

from spikewise.data.grid import blur, grid_affine, grid_shape
from spikewise.data.template import brain_mask, template
from spikewise.errors import SpikewiseError

VOXEL_SIZE = 4.0  # every function here takes the standard grid at this size
POOR_FIT = 0.4  # failed registrations score under 0.35, and a head with large ventricles 0.55
POOR_AGREEMENT = 0.35
MIN_COVERAGE = 0.8
MIN_BRAIN_ML = 200
_LOCAL_MM = 36
_BINS = 16


def fit_score(voxels: np.ndarray) -> float:
    """Correlation of the brain's local detail with the template's, times the share of the brain in view."""
    seen = in_view(voxels)
    if seen.sum() < 2 * _BINS:
        return 0.0
    correlation = _detail(voxels, seen) @ _detail(template("t1", VOXEL_SIZE), seen)
    return float(correlation * seen.sum() / brain_mask(VOXEL_SIZE).sum())


def agreement(voxels: np.ndarray, reference: np.ndarray) -> float:
    """Like `fit_score`, for any contrast: the correlation ratio of the detail, given the reference's."""
    seen = in_view(voxels) & in_view(reference)
    if seen.sum() < 2 * _BINS:
        return 0.0
    ranked = _detail(voxels, seen)[np.argsort(_detail(reference, seen))]
    ratio = np.sqrt(sum(part.sum() ** 2 / len(part) for part in np.array_split(ranked, _BINS)))
    return float(ratio * seen.sum() / in_view(reference).sum())


def in_view(voxels: np.ndarray) -> np.ndarray:
    """The part of the brain that has signal: neither beyond the field of view nor blanked."""
    brain = brain_mask(VOXEL_SIZE)
    return brain & (voxels > 0.1 * np.percentile(voxels[brain], 90))


def coverage(voxels: np.ndarray) -> float:
    return float(in_view(voxels).sum() / brain_mask(VOXEL_SIZE).sum())


def is_skull_stripped(voxels: np.ndarray) -> bool:
    # Only the upper head counts, as defacing removes much of the rest.
    heights = grid_affine(VOXEL_SIZE)[2, 3] + VOXEL_SIZE * np.arange(grid_shape(VOXEL_SIZE)[2])
    scalp = near_brain(16) & ~near_brain(8) & (heights > 0)
    return bool(voxels[scalp].mean() < 0.05 * voxels[brain_mask(VOXEL_SIZE)].mean())


def no_brain(path: Path) -> SpikewiseError:
    return SpikewiseError(f"{path} shows no brain to register. For a mask or a map, use --space standard.")


@cache
def near_brain(millimetres: int) -> np.ndarray:
    """The template's brain, grown by about this much."""
    return blur(template("mask", VOXEL_SIZE), 2 * millimetres / VOXEL_SIZE + 1) > 0.05


def _detail(voxels: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Each voxel over its local mean, which removes any bias field; centred, and of length one."""
    width = _LOCAL_MM / VOXEL_SIZE
    ratio = voxels[seen] * blur(seen, width)[seen] / blur(voxels * seen, width)[seen]
    detail = ratio.astype(float) - ratio.mean()
    return detail / max(float(np.linalg.norm(detail)), 1e-2)  # a flat image has only rounding for detail
