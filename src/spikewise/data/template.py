"""The MNI ICBM152 2009a template that nilearn bundles."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import nibabel as nib
import numpy as np

from spikewise.data.grid import Volume, to_grid

Part = Literal["t1", "gm", "wm", "mask"]
_BRAIN_THRESHOLD = 0.2  # as in nilearn's load_mni152_brain_mask


def load_template(part: Part) -> Volume:
    """The T1 image, a tissue's probability or the brain mask, from 0 to 1, at the template's own 1 mm."""
    if part == "mask":
        t1 = load_template("t1")
        return Volume(t1.voxels > _BRAIN_THRESHOLD, t1.affine)
    voxels, affine = _read(part)
    return Volume(voxels / np.float32(voxels.max()), affine)


@cache
def template(part: Part, voxel_size: float) -> np.ndarray:
    """A part of the template on the standard grid."""
    voxels = to_grid(load_template(part), voxel_size)
    voxels.flags.writeable = False
    return voxels


def brain_mask(voxel_size: float) -> np.ndarray:
    return template("mask", voxel_size) >= 0.5


@cache
def _read(part: Part) -> Volume:
    # Importing nilearn takes over a second, so go straight to its files.
    spec = find_spec("nilearn")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("The template comes with nilearn, which is not installed.")
    name = f"mni_icbm152_{part}_tal_nlin_sym_09a_converted.nii.gz"
    image = nib.Nifti1Image.from_filename(Path(spec.origin).parent / "datasets" / "data" / name)
    return Volume(np.asarray(image.dataobj), image.affine)
