"""From one subject's scans to channels on the standard grid, for raw and for standard space."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spikewise.data import quality
from spikewise.data.grid import Volume, grid_affine, is_axis_aligned, to_grid
from spikewise.data.scans import Scan
from spikewise.data.template import brain_mask, template
from spikewise.errors import SpikewiseError

MAX_INTENSITY = 4.0  # times white matter: room for the fluid of a T2-weighted scan
MIN_COVERAGE = 0.8
_NEAR_BRAIN_MM = 12
_MIN_SIGNAL_NEAR_BRAIN = 0.95
_ALIGNED_HEAD = 0.5


class Standardised(NamedTuple):
    channels: list[np.ndarray]
    to_scan: np.ndarray  # from the template's millimetres to the first scan's
    fit: float | None = None
    poor_fit: bool = False
    skull_stripped: bool = False
    notes: tuple[str, ...] = ()


def from_raw(scans: Sequence[Scan], voxel_size: float) -> Standardised:
    """Register, mask the brain, correct the bias field and scale white matter to one."""
    from spikewise.data.registration import WORKING_MM, register, register_contrast, sample, unplaced

    first = register(scans[0])
    placements = [first, *(register_contrast(scan, scans[0], first) for scan in scans[1:])]
    fine = min(voxel_size, WORKING_MM)
    channels, problems, stripped = [], [], []
    for index, (scan, placed) in enumerate(zip(scans, placements, strict=True)):
        volume = unplaced(scan)
        head = Volume(sample(volume, volume.affine @ placed.to_voxels, fine), grid_affine(fine))
        coarse = to_grid(head, quality.VOXEL_SIZE)
        channels.append(to_grid(Volume(_normalised_brain(head, scan), head.affine), voxel_size))
        stripped.append(quality.is_skull_stripped(coarse))
        problems += _fit_problems(index, placed.fit, quality.coverage(coarse))
    to_scan = scans[0].volume.affine @ first.to_voxels
    return Standardised(channels, to_scan, first.fit, bool(problems), stripped[0], tuple(problems))


def from_standard(scans: Sequence[Scan], voxel_size: float) -> Standardised:
    """Only resample, so that masks and maps keep their values."""
    for scan in scans:
        if reason := _why_not_standard(scan.volume):
            raise SpikewiseError(
                f"{scan.path} is not in standard (MNI) space: {reason}. For a raw head, use --space raw. "
                "For a map that is in standard space, set everything outside the brain to zero."
            )
    return Standardised([to_grid(scan.volume, voxel_size) for scan in scans], np.eye(4))


def _normalised_brain(head: Volume, scan: Scan) -> np.ndarray:
    from spikewise.data import niimath

    voxel_size = float(head.voxel_size[0])
    brain = brain_mask(voxel_size)
    bright = np.percentile(head.voxels[brain], 90)
    tissue = brain & (head.voxels > 0.1 * bright)
    white = tissue & (template("wm", voxel_size) > 0.9)
    if not bright or not white.any():
        raise SpikewiseError(f"{scan.path} shows no brain. For a mask or a map, use --space standard.")
    try:
        corrected = niimath.correct_bias(Volume(head.voxels / bright, head.affine), tissue)
    except niimath.NiimathError as error:
        raise SpikewiseError(
            f"{scan.path}: bias correction failed ({error}). For a mask or a map, use --space standard."
        ) from error
    # One factor and no shift: the contrast between fluid, grey and white matter stays as it was.
    return np.minimum(corrected / np.median(corrected[white]), MAX_INTENSITY) * brain


def _fit_problems(index: int, fit: float, coverage: float) -> list[str]:
    subject = f"contrast {index + 1}" if index else "the scan"
    target, least = ("the first", quality.POOR_AGREEMENT) if index else ("the template", quality.POOR_FIT)
    problems = []
    if fit < least:
        problems.append(f"{subject} fits {target} poorly (score {fit:.2f}, where {least} is the least)")
    if coverage < MIN_COVERAGE:
        problems.append(f"{subject} shows only {coverage:.0%} of the brain")
    return problems


def _why_not_standard(volume: Volume) -> str | None:
    """A map stays within the template's brain; a whole head shows the template's anatomy, in any contrast."""
    if not is_axis_aligned(volume.affine):
        return "its axes are oblique"
    magnitude = np.abs(volume.voxels) if volume.voxels.min() < 0 else volume.voxels
    coarse = to_grid(Volume(magnitude, volume.affine), quality.VOXEL_SIZE)
    near = coarse[quality.near_brain(_NEAR_BRAIN_MM)].sum() * quality.VOXEL_SIZE**3
    share = near / (magnitude.sum() * volume.voxel_size.prod())
    if share >= _MIN_SIGNAL_NEAR_BRAIN:
        return None
    if quality.agreement(coarse, template("t1", quality.VOXEL_SIZE)) >= _ALIGNED_HEAD:
        return None
    return f"{1 - share:.0%} of its signal lies outside the template's brain, and its anatomy does not match"
