"""The two jobs that niimath does: affine registration and N4 bias correction."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import nibabel as nib
import niimath
import numpy as np

from spikewise.data.grid import Volume
from spikewise.data.scans import to_image

VERSION = niimath.__version__
_TIMEOUT_SECONDS = 1800
_N4_SAMPLE_MM = 8


class NiimathError(RuntimeError):
    """niimath gave up on its input. Being killed raises ChildProcessError, so that no result is cached."""


def allineate(moving: Volume, fixed: Volume, cost: str, weight: np.ndarray | None = None) -> np.ndarray:
    """The 12-parameter matrix from the millimetres of `fixed` to those of `moving`."""
    operation = ["-allineate", "fixed.nii", "-cost", cost, "-nearest", "-savemat", "matrix.json"]
    volumes = {"source": moving, "fixed": fixed}
    if weight is not None:
        operation += ["-weight", "weight.nii"]
        volumes["weight"] = Volume(weight, fixed.affine)
    with tempfile.TemporaryDirectory() as folder:
        _run(Path(folder), operation, volumes)
        return np.array(json.loads(Path(folder, "matrix.json").read_bytes())["fixed_to_moving"])


def correct_bias(volume: Volume, mask: np.ndarray) -> np.ndarray:
    """Divide out the smooth field that N4 finds within the mask. Voxels outside it stay as they are."""
    shrink = max(round(_N4_SAMPLE_MM / volume.voxel_size.mean()), 1)
    # Three levels, not four: a field with knots 24 mm apart starts to follow anatomy.
    operation = ["-n4", "-mask", "mask.nii", "-rescale", "0", "-shrink", str(shrink), "-iter", "50x50x50"]
    with tempfile.TemporaryDirectory() as folder:
        _run(
            Path(folder), operation, {"source": volume, "mask": Volume(mask.astype(np.uint8), volume.affine)}
        )
        return np.asarray(nib.Nifti1Image.from_filename(Path(folder, "result.nii"), mmap=False).dataobj)


def _run(folder: Path, operation: Sequence[str], volumes: dict[str, Volume]) -> None:
    for name, volume in volumes.items():
        to_image(volume).to_filename(folder / f"{name}.nii")
    try:
        run = subprocess.run(
            [niimath.bin, "source.nii", *operation, "-gz", "0", "result.nii"],
            cwd=folder,
            # One thread: scans run side by side, and a result must not depend on the number of cores.
            env={**os.environ, "OMP_NUM_THREADS": "1", "FSLOUTPUTTYPE": "NIFTI"},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise ChildProcessError(f"niimath did not end within {_TIMEOUT_SECONDS} s") from error
    if run.returncode < 0:
        raise ChildProcessError(f"niimath was stopped by signal {-run.returncode}")
    if run.returncode:
        raise NiimathError(" ".join(["niimath:", *(run.stderr or run.stdout).split()]))
