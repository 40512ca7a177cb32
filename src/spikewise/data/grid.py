"""The standard grid, and resampling that averages instead of skipping voxels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# The box around the MNI template's brain, in mm. It is centred on x = 0, so a flip mirrors the brain.
EXTENT = (192, 224, 192)
CENTRE = (0.0, -18.0, 6.0)

Shape = tuple[int, ...]


class Volume(NamedTuple):
    """Voxels and the 4×4 matrix that takes their indices to millimetres."""

    voxels: np.ndarray
    affine: np.ndarray

    @property
    def voxel_size(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)


def grid_shape(voxel_size: float) -> Shape:
    return tuple(math.ceil(length / voxel_size) for length in EXTENT)


def grid_affine(voxel_size: float) -> np.ndarray:
    return _stretch(voxel_size, np.array(CENTRE) - voxel_size * (np.array(grid_shape(voxel_size)) - 1) / 2)


def is_axis_aligned(affine: np.ndarray) -> bool:
    linear = affine[:3, :3]
    return bool(np.abs(linear / np.diag(linear) - np.eye(3)).max() < 1e-3)


def to_grid(volume: Volume, voxel_size: float) -> np.ndarray:
    """Average an axis-aligned RAS volume in standard space onto the standard grid."""
    to_source = np.linalg.inv(volume.affine) @ grid_affine(voxel_size)
    centres = [
        to_source[axis, 3] + to_source[axis, axis] * np.arange(length)
        for axis, length in enumerate(grid_shape(voxel_size))
    ]
    return _box_means(volume.voxels, centres, np.diag(to_source)[:3])


def coarsen(volume: Volume, voxel_size: float) -> Volume:
    """Average a volume along its own axes, until no side of a voxel is under `voxel_size`."""
    steps = np.maximum(voxel_size / volume.voxel_size, 1)
    starts = (steps - 1) / 2
    centres = [
        start + step * np.arange(round(length / step))
        for start, step, length in zip(starts, steps, volume.voxels.shape, strict=True)
    ]
    return Volume(_box_means(volume.voxels, centres, steps), volume.affine @ _stretch(steps, starts))


def blur(voxels: np.ndarray, widths: float | np.ndarray) -> np.ndarray:
    """The mean over a box around each voxel, with sides given in voxels."""
    return _box_means(voxels, [np.arange(length) for length in voxels.shape], np.broadcast_to(widths, 3))


def _stretch(steps: float | np.ndarray, origin: np.ndarray) -> np.ndarray:
    affine = np.diag([*np.broadcast_to(steps, 3), 1.0])
    affine[:3, 3] = origin
    return affine


def _box_means(voxels: np.ndarray, centres: Sequence[np.ndarray], widths: np.ndarray) -> np.ndarray:
    """Means over boxes, as one matrix product for each axis. Beyond the volume lie zeros."""
    x, y, z = map(_overlaps, voxels.shape, centres, widths)
    # NIfTI stores x fastest, so the transpose of a scan is contiguous and needs no copy.
    planes = voxels.T.astype(np.float32, copy=False).reshape(voxels.shape[2], -1)
    planes = (z @ planes).reshape(len(z), voxels.shape[1], voxels.shape[0])
    return ((y @ planes) @ x.T).T


def _overlaps(length: int, centres: np.ndarray, width: float) -> np.ndarray:
    """Each voxel's share of each box. A box one voxel wide interpolates linearly, so none is narrower."""
    # Rounding drops the error of a header's float32 matrix, so that equal grids copy exactly.
    width = max(round(width, 4), 1.0)
    distance = np.abs(np.arange(length) - centres[:, None]).round(4)
    return (np.clip((width + 1) / 2 - distance, 0, 1) / width).astype(np.float32)
