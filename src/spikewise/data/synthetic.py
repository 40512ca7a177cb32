"""Synthetic heads made from the template, with atrophy planted in half. They show no real person."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from nibabel.affines import from_matvec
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
_REGISTERED_MM = 4.0
_MARGIN = 6  # voxels around the standard grid, as room for the scalp
_FLUID = 0.22
# Brightness by distance from the brain in mm: fluid, bone, fat, skin and air.
_LAYERS = ((2, 4, 8, 10, 13, 15), (_FLUID, 0.08, 0.08, 0.9, 0.6, 0.0))


def write_demo_cohort(
    folder: Path,
    subjects: int = SUBJECTS,
    seed: int = 0,
    effect_centre: Point = EFFECT_CENTRE,
    *,
    registered: bool = False,
    jobs: int | None = None,
) -> Path:
    """Write raw heads and their table, and return the table's path. Every other subject has atrophy.

    `registered` gives masked brains for `--space standard` instead, which need no registration.
    """

    def write(index: int) -> tuple[str, str, str]:
        random, affected = np.random.default_rng([seed, index]), index % 2 == 1
        subject = (random, random.uniform(0.6, 0.9) * affected, effect_centre)
        image = to_image(synthetic_brain(*subject), "mni") if registered else to_image(_head(*subject)[0])
        image.header["descrip"] = b"Synthetic head made by spikewise"
        name = f"sub-{index + 1:03d}"
        path = f"scans/{name}_T1w.nii.gz"
        with atomic_path(folder / path) as partial:
            image.to_filename(partial)
        return name, path, "atrophy" if affected else "control"

    _anatomy(0, effect_centre)  # fills the caches, or else each thread would
    written = Parallel(jobs or -1, backend="threading", return_as="generator")(
        map(delayed(write), range(subjects))
    )
    rows = list(track(written, "Generating synthetic heads", total=subjects))
    table = folder / "participants.csv"
    write_table(pd.DataFrame(rows, columns=["subject", "path", "diagnosis"]), table)
    return table


def synthetic_head(
    random: np.random.Generator, atrophy: float = 0.0, centre: Point = EFFECT_CENTRE
) -> tuple[Volume, np.ndarray]:
    """A raw T1-like head of random shape, pose, contrast, bias and noise, and its true brain mask.

    `atrophy` is the share of the tissue around `centre` that has turned to fluid.
    """
    head, places = _head(random, atrophy, centre)
    return head, ndimage.map_coordinates(np.pad(brain_mask(_VOXEL_MM), _MARGIN), places, order=0)


def synthetic_brain(
    random: np.random.Generator, atrophy: float = 0.0, centre: Point = EFFECT_CENTRE
) -> Volume:
    """Such a head as if prepared: masked, in standard space, with its own shape and contrast."""
    affine = grid_affine(_REGISTERED_MM)
    places = _places(random, affine, grid_shape(_REGISTERED_MM))
    voxels = _with_noise(random, _tissue(random, atrophy, centre, places))
    return Volume(voxels * brain_mask(_REGISTERED_MM), affine)


def _head(random: np.random.Generator, atrophy: float, centre: Point) -> tuple[Volume, np.ndarray]:
    affine = from_matvec(np.eye(3) * _VOXEL_MM, -_VOXEL_MM * (np.array(_SHAPE) - 1) / 2)
    rotation = euler2mat(*np.radians(random.uniform(-10, 10, 3)))
    to_template = from_matvec(rotation * random.uniform(1.02, 1.16, 3), CENTRE + random.uniform(-6, 6, 3))
    places = _places(random, to_template @ affine, _SHAPE)
    signal = _tissue(random, atrophy, centre, places) * np.exp(0.12 * _smooth_field(random, _SHAPE, knots=3))
    voxels = _with_noise(random, signal) * random.uniform(200, 900)
    return Volume(voxels.astype(np.int16), affine), places


def _places(random: np.random.Generator, to_template: np.ndarray, shape: Shape) -> np.ndarray:
    """Where in `_anatomy` each voxel lies, [3, *shape], after a smooth random warp."""
    places = _coordinates(np.linalg.inv(grid_affine(_VOXEL_MM)) @ to_template, shape)
    for along_axis in places:
        along_axis += _MARGIN + _smooth_field(random, shape, knots=8) * (1.5 / _VOXEL_MM)
    return places


def _tissue(random: np.random.Generator, atrophy: float, centre: Point, places: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(_anatomy(atrophy, centre) ** random.uniform(1.2, 1.5), places, order=1)


def _with_noise(random: np.random.Generator, signal: np.ndarray) -> np.ndarray:
    """Rician, as in real MRI."""
    noise = random.uniform(0.01, 0.03) * random.standard_normal((2, *signal.shape), dtype=np.float32)
    return np.sqrt((signal + noise[0]) ** 2 + noise[1] ** 2)


def _anatomy(atrophy: float, centre: Point) -> np.ndarray:
    return _healthy_head() - atrophy * _tissue_at_risk(tuple(centre))


@cache
def _tissue_at_risk(centre: Point) -> np.ndarray:
    points = np.moveaxis(_coordinates(grid_affine(_VOXEL_MM), grid_shape(_VOXEL_MM)), 0, -1)
    closeness = np.exp(-((np.linalg.norm(points - centre, axis=-1) / EFFECT_RADIUS_MM) ** 4))
    tissue = np.maximum(template("t1", _VOXEL_MM) - _FLUID, 0) * brain_mask(_VOXEL_MM)
    # Rounded, because the far tail would hold denormal numbers, which are slow.
    return np.pad(closeness.round(6) * tissue, _MARGIN).astype(np.float32)


@cache
def _healthy_head() -> np.ndarray:
    brain = np.pad(brain_mask(_VOXEL_MM), _MARGIN)
    outside = np.interp(ndimage.distance_transform_edt(~brain, sampling=_VOXEL_MM), *_LAYERS)
    inside = np.maximum(np.pad(template("t1", _VOXEL_MM), _MARGIN), _FLUID)
    return np.where(brain, inside, outside).astype(np.float32)


def _coordinates(affine: np.ndarray, shape: Shape) -> np.ndarray:
    """`affine` applied to every voxel's indices, [3, *shape], without building the indices."""
    i, j, k = np.indices(shape, np.float32, sparse=True)
    return np.stack([a * i + b * j + offset + c * k for a, b, c, offset in affine[:3].astype(np.float32)])


def _smooth_field(random: np.random.Generator, shape: Shape, knots: int) -> np.ndarray:
    """A random sum of the slowest cosines, with a standard deviation of one."""
    waves = [np.cos(np.pi * np.outer(np.linspace(0, 1, length), np.arange(knots))) for length in shape]
    x, y, z, weights = (part.astype(np.float32) for part in (*waves, random.standard_normal((knots,) * 3)))
    field = y @ np.tensordot(x, weights, 1) @ z.T
    return (field - field.mean()) / field.std()
