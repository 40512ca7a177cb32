"""Scans that are already in standard space: checked and resampled, with their values kept."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spikewise.data import quality
from spikewise.data.grid import Volume, is_axis_aligned, to_grid
from spikewise.data.scans import Scan
from spikewise.data.template import template
from spikewise.errors import SpikewiseError

_SAME_ANATOMY = 0.4  # registered heads score about 0.65, raw ones under 0.2


class Standardised(NamedTuple):
    channels: list[np.ndarray]
    to_scan: np.ndarray  # from the template's millimetres to the first scan's
    fit: float | None = None
    poor_fit: bool = False
    skull_stripped: bool = False
    notes: tuple[str, ...] = ()


def from_standard(scans: Sequence[Scan], voxel_size: float) -> Standardised:
    for scan in scans:
        if reason := _why_not_standard(scan.volume):
            raise SpikewiseError(
                f"{scan.path} is not in standard (MNI) space: {reason}. For a raw head, use --space raw. "
                "For a map that is in standard space, set everything outside the brain to zero."
            )
    return Standardised([to_grid(scan.volume, voxel_size) for scan in scans], np.eye(4))


def _why_not_standard(volume: Volume) -> str | None:
    """A map stays within the template's brain; a whole head shows the template's anatomy, in any contrast."""
    if not is_axis_aligned(volume.affine):
        return "its axes are oblique"
    magnitude = np.abs(volume.voxels) if volume.voxels.min() < 0 else volume.voxels
    coarse = to_grid(Volume(magnitude, volume.affine), quality.VOXEL_SIZE)
    signal = magnitude.sum() * volume.voxel_size.prod() / quality.VOXEL_SIZE**3
    # A raw skull-stripped brain often lies near the template's, but leaves gaps on one side and sticks out on
    # another. So what fills much of the brain, but not all, gets less room than a lesion or a smoothed map.
    margin, allowed = (4, 0.005) if 0.5 < quality.coverage(coarse) < 0.85 else (12, 0.05)
    outside = 1 - coarse[quality.near_brain(margin)].sum() / signal
    if outside <= allowed or quality.agreement(coarse, template("t1", quality.VOXEL_SIZE)) >= _SAME_ANATOMY:
        return None
    return f"{outside:.0%} of its signal lies outside the template's brain, and its anatomy does not match"
