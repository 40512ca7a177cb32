"""From raw heads to the standard grid: register, mask the brain, correct the bias and normalise."""

from collections.abc import Sequence

import numpy as np

from spikewise.data import niimath, quality
from spikewise.data.grid import Volume, grid_affine, to_grid
from spikewise.data.registration import (
    WORKING_MM,
    Registration,
    register,
    register_contrast,
    sample,
    unplaced,
)
from spikewise.data.scans import Scan
from spikewise.data.standard_space import Standardised
from spikewise.data.template import brain_mask, template
from spikewise.errors import SpikewiseError

MAX_INTENSITY = 4.0  # times white matter: room for the fluid of a T2-weighted scan


def from_raw(scans: Sequence[Scan], voxel_size: float) -> Standardised:
    """One subject's contrasts, of which the first is T1-weighted."""
    channels, problems = [], []
    try:
        first = register(scans[0])
        for index, scan in enumerate(scans):
            placed = register_contrast(scan, scans[0], first) if index else first
            head = _registered(scan, placed, min(voxel_size, WORKING_MM))
            channels.append(to_grid(_normalised_brain(head, scan), voxel_size))
            coarse = to_grid(head, quality.VOXEL_SIZE)
            problems += _problems(index, placed.fit, quality.coverage(coarse))
            if not index:
                stripped = quality.is_skull_stripped(coarse)
    except (niimath.NiimathError, ChildProcessError) as error:
        raise SpikewiseError(
            f"{scans[len(channels)].path} could not be prepared ({error}). Check that it shows a head."
        ) from error
    to_scan = scans[0].volume.affine @ first.to_voxels
    return Standardised(channels, to_scan, first.fit, bool(problems), stripped, tuple(problems))


def _registered(scan: Scan, placed: Registration, voxel_size: float) -> Volume:
    volume = unplaced(scan)
    return Volume(sample(volume, volume.affine @ placed.to_voxels, voxel_size), grid_affine(voxel_size))


def _normalised_brain(head: Volume, scan: Scan) -> Volume:
    voxel_size = float(head.voxel_size[0])
    brain = brain_mask(voxel_size)
    bright = np.percentile(head.voxels[brain], 90)
    seen = brain & (head.voxels > 0.02 * bright)
    white = seen & (template("wm", voxel_size) > 0.9)
    if not bright or not white.any():
        raise quality.no_brain(scan.path)
    corrected = niimath.correct_bias(Volume(head.voxels / bright, head.affine), seen)
    # One factor and no shift: the contrast between fluid, grey and white matter stays as it was.
    return Volume(np.minimum(corrected / np.median(corrected[white]), MAX_INTENSITY) * brain, head.affine)


def _problems(index: int, fit: float, coverage: float) -> list[str]:
    subject = f"contrast {index + 1}" if index else "the scan"
    target, least = ("the first", quality.POOR_AGREEMENT) if index else ("the T1 template", quality.POOR_FIT)
    problems = []
    if fit < least:
        problems.append(f"{subject} fits {target} poorly (score {fit:.2f}, under {least})")
    if coverage < quality.MIN_COVERAGE:
        problems.append(f"{subject} shows only {coverage:.0%} of the brain")
    return problems
