"""Synthetic heads made from the template, with atrophy planted in half. They show no real person."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine, from_matvec
from nibabel.eulerangles import euler2mat
from scipy import ndimage

from spikewise.data.grid import CENTRE, Shape, Volume, grid_affine, grid_shape
from spikewise.data.scans import to_image
from spikewise.data.tables import write_table
from spikewise.data.template import brain_mask, template
from spikewise.files import atomic_path
from spikewise.progress import track

Point = tuple[float, float, float]

SUBJECTS = 40
EFFECT_CENTRE: Point = (-36.0, -16.0, -12.0)  # the left temporal lobe, in MNI millimetres
EFFECT_RADIUS_MM = 22.0
_VOXEL_MM = 2.0
_SHAPE = (100, 116, 100)
_MARGIN = 6  # voxels around the standard grid, as room for the scalp
_FLUID = 0.22
# Brightness by distance from the brain in mm: fluid, bone, fat, skin and air.
_LAYERS = ((2, 4, 8, 10, 13, 15), (_FLUID, 0.08, 0.08, 0.9, 0.6, 0.0))


def write_demo_cohort(
    folder: Path, subjects: int = SUBJECTS, seed: int = 0, effect_centre: Point = EFFECT_CENTRE
) -> Path:
    """Write raw heads and their table, and return the table's path. Every other subject has atrophy."""
    rows = []
    for index in track(range(subjects), "Generating synthetic heads", total=subjects):
        random = np.random.default_rng([seed, index])
        affected = index % 2 == 1
        head, _ = synthetic_head(random, random.uniform(0.6, 0.9) * affected, effect_centre)
        subject = f"sub-{index + 1:03d}"
        path = f"scans/{subject}_T1w.nii.gz"
        image = to_image(head)
        image.header["descrip"] = b"Synthetic head made by spikewise"
        with atomic_path(folder / path) as partial:
            image.to_filename(partial)
        rows.append((subject, path, "atrophy" if affected else "control"))
    table = folder / "participants.csv"
    write_table(pd.DataFrame(rows, columns=["subject", "path", "diagnosis"]), table)
    return table


def synthetic_head(
    random: np.random.Generator, atrophy: float = 0.0, centre: Point = EFFECT_CENTRE
) -> tuple[Volume, np.ndarray]:
    """A raw T1-like head of random shape, pose, contrast, bias and noise, and its true brain mask.

    `atrophy` is the share of the tissue around `centre` that has turned to fluid.
    """
    affine = from_matvec(np.eye(3) * _VOXEL_MM, -_VOXEL_MM * (np.array(_SHAPE) - 1) / 2)
    rotation = euler2mat(*np.radians(random.uniform(-10, 10, 3)))
    to_template = from_matvec(rotation * random.uniform(1.02, 1.16, 3), CENTRE + random.uniform(-6, 6, 3))
    to_anatomy = np.linalg.inv(grid_affine(_VOXEL_MM)) @ to_template @ affine
    places = np.moveaxis(apply_affine(to_anatomy, _indices(_SHAPE)), -1, 0) + _MARGIN
    places += [_smooth_field(random, knots=8) * 1.5 / _VOXEL_MM for _ in range(3)]

    anatomy = _anatomy(atrophy, centre) ** random.uniform(1.2, 1.5)
    signal = ndimage.map_coordinates(anatomy, places, order=1) * np.exp(0.12 * _smooth_field(random, knots=3))
    noise = random.uniform(0.01, 0.03) * random.standard_normal((2, *_SHAPE), dtype=np.float32)
    voxels = np.hypot(signal + noise[0], noise[1]) * random.uniform(200, 900)  # Rician, as in real MRI
    mask = ndimage.map_coordinates(np.pad(brain_mask(_VOXEL_MM), _MARGIN), places, order=0)
    return Volume(voxels.astype(np.int16), affine), mask


def _anatomy(atrophy: float, centre: Point) -> np.ndarray:
    points = apply_affine(grid_affine(_VOXEL_MM), _indices(grid_shape(_VOXEL_MM)))
    closeness = np.exp(-((np.linalg.norm(points - centre, axis=-1) / EFFECT_RADIUS_MM) ** 4))
    lost = atrophy * closeness * np.maximum(template("t1", _VOXEL_MM) - _FLUID, 0) * brain_mask(_VOXEL_MM)
    return _healthy_head() - np.pad(lost, _MARGIN)


@cache
def _healthy_head() -> np.ndarray:
    brain = np.pad(brain_mask(_VOXEL_MM), _MARGIN)
    outside = np.interp(ndimage.distance_transform_edt(~brain, sampling=_VOXEL_MM), *_LAYERS)
    return np.where(brain, np.maximum(np.pad(template("t1", _VOXEL_MM), _MARGIN), _FLUID), outside)


def _indices(shape: Shape) -> np.ndarray:
    return np.moveaxis(np.indices(shape), 0, -1)


def _smooth_field(random: np.random.Generator, knots: int) -> np.ndarray:
    """A random sum of the slowest cosines, with a standard deviation of one."""
    waves = [np.cos(np.pi * np.outer(np.linspace(0, 1, length), np.arange(knots))) for length in _SHAPE]
    field = np.einsum("abc,ia,jb,kc->ijk", random.standard_normal((knots,) * 3), *waves, optimize=True)
    return (field - field.mean()) / field.std()
