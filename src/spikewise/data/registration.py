"""Finding where a head lies: against the template, or against the same person's first scan."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from nibabel.eulerangles import euler2mat
from scipy import ndimage

from spikewise.data import niimath, quality
from spikewise.data.cache import cache_file, read_cached
from spikewise.data.grid import CENTRE, Volume, blur, coarsen, grid_affine, grid_shape
from spikewise.data.scans import Scan
from spikewise.data.template import brain_mask, template
from spikewise.errors import SpikewiseError
from spikewise.files import write_text

METHOD = 1  # raise it when a change here makes cached registrations wrong
WORKING_MM = 2.0  # niimath's finest level
FIELD_OF_VIEW_MM = (40, 1000)
GOOD_FIT = 0.6  # below it, other starts are tried
_SAME_FIT = 0.01
_HEAD_HEIGHT_MM = 150
_SCALES = (0.55, 1.5)
_EMPTY_RIM = 7  # voxels at each side of the template that would only cost time
# The template has no scalp. Weighing it lightly gives a head the same size with and without its skull.
_WEIGHT_OUTSIDE_BRAIN = 0.05
_QUICK, _THOROUGH = "fastcr", "fastx"

Start = tuple[np.ndarray, str]  # a matrix that moves the head to its starting place, and niimath's cost


class Registration(NamedTuple):
    to_voxels: np.ndarray  # from the template's millimetres to the scan's voxel indices
    fit: float


def register(scan: Scan) -> Registration:
    """Align a T1-weighted head with the template."""

    def search() -> Registration:
        head = _working_copy(scan)
        inner = (slice(_EMPTY_RIM, -_EMPTY_RIM),) * 3
        affine = grid_affine(WORKING_MM) @ from_matvec(np.eye(3), np.full(3, _EMPTY_RIM))
        fixed = Volume(template("t1", WORKING_MM)[inner], affine)
        weight = np.where(brain_mask(WORKING_MM)[inner], 1, _WEIGHT_OUTSIDE_BRAIN).astype(np.float32)
        return _best(scan, head, _attempts(head, fixed, _starts(head), weight), quality.fit_score)

    return _cached(search, scan.digest, _axes(scan).tolist())


def register_contrast(scan: Scan, first: Scan, placed: Registration) -> Registration:
    """Align another contrast rigidly with the same person's first scan, which lies at `placed`."""

    def search() -> Registration:
        head, reference = _working_copy(scan), _working_copy(first)
        to_reference = _axes(first) @ placed.to_voxels
        target = sample(reference, to_reference, quality.VOXEL_SIZE)
        by_centres = from_matvec(np.eye(3), _centre(reference) - _centre(head))
        attempts = _attempts(head, reference, [(by_headers, _THOROUGH), (by_centres, _THOROUGH)])
        pivot = apply_affine(to_reference, CENTRE)
        found = (_rigid(matrix, pivot) @ to_reference for matrix in attempts)
        return _best(scan, head, found, lambda voxels: quality.agreement(voxels, target))

    by_headers = from_matvec(np.eye(3), np.round(scan.volume.affine - first.volume.affine)[:3, 3] + 0.0)
    inputs = (_axes(scan), _axes(first), by_headers, placed.to_voxels)
    return _cached(search, scan.digest, first.digest, *(matrix.tolist() for matrix in inputs))


def sample(volume: Volume, to_world: np.ndarray, voxel_size: float) -> np.ndarray:
    """The volume on the standard grid, given the matrix from the template's millimetres to its own."""
    # Interpolation alone would skip the voxels between grid points.
    averaged = blur(volume.voxels, voxel_size / volume.voxel_size)
    to_voxels = np.linalg.inv(volume.affine) @ to_world @ grid_affine(voxel_size)
    return ndimage.affine_transform(averaged, to_voxels, output_shape=grid_shape(voxel_size), order=1)


def unplaced(scan: Scan) -> Volume:
    """The scan with its air at zero, in a frame that its format, origin and axis order cannot change."""
    voxels = scan.volume.voxels
    floor = np.percentile(voxels[::2, ::2, ::2], 1)
    return Volume(np.maximum(voxels - min(floor, 0), 0), _axes(scan))


def _axes(scan: Scan) -> np.ndarray:
    # The optimiser magnifies the last digits, in which file formats differ. The fit absorbs the rounding.
    return from_matvec(np.round(scan.volume.affine[:3, :3] * 1024) / 1024 + 0.0)  # + 0.0 turns -0.0 into 0.0


def _working_copy(scan: Scan) -> Volume:
    """The head at about 2 mm, without the bias field that would pull the fit towards its bright side."""
    sides = scan.volume.voxel_size * scan.volume.voxels.shape
    if sides.min() < FIELD_OF_VIEW_MM[0] or sides.max() > FIELD_OF_VIEW_MM[1]:
        raise SpikewiseError(
            f"{scan.path} spans {' x '.join(f'{side:.4g}' for side in sides)} mm, which is not a human head. "
            "Check the voxel size and the units in its header."
        )
    voxels, affine = coarsen(unplaced(scan), WORKING_MM)
    head = voxels > voxels.mean() / 2
    if head.sum() * abs(np.linalg.det(affine)) < quality.MIN_BRAIN_ML * 1000:
        raise quality.no_brain(scan.path)
    voxels = niimath.correct_bias(Volume(voxels / np.median(voxels[head]), affine), head)
    return Volume(np.minimum(voxels / np.percentile(voxels[voxels > 0], 99.5), 1), affine)


def _centre(head: Volume) -> np.ndarray:
    """The middle of the top of the head, so that a neck and shoulders in view do not drag it down."""
    points = apply_affine(head.affine, np.argwhere(head.voxels >= head.voxels.mean()))
    top = np.percentile(points[:, 2], 99.5)
    return points[points[:, 2] > top - _HEAD_HEIGHT_MM].mean(axis=0).round()


def _starts(head: Volume) -> Iterator[Start]:
    """The head centred on the template; then the same, searched harder; then turned about each axis."""
    centre = _centre(head)

    def turned(**angle: float) -> np.ndarray:
        rotation = euler2mat(**angle)
        return from_matvec(rotation, np.array(CENTRE) - rotation @ centre)

    yield turned(), _QUICK
    yield turned(), _THOROUGH
    for axis in "xyz":
        for degrees in (45, -45):
            yield turned(**{axis: np.radians(degrees)}), _QUICK


def _attempts(
    head: Volume, fixed: Volume, starts: Iterable[Start], weight: np.ndarray | None = None
) -> Iterator[np.ndarray]:
    """For each start that niimath finishes, the matrix from the millimetres of `fixed` to the head's."""
    for placement, cost in starts:
        with suppress(niimath.NiimathError):
            moving = Volume(head.voxels, placement @ head.affine)
            yield np.linalg.inv(placement) @ niimath.allineate(moving, fixed, cost, weight)


def _best(
    scan: Scan, head: Volume, found: Iterable[np.ndarray], score: Callable[[np.ndarray], float]
) -> Registration:
    tried = []
    for to_head in found:
        scales = np.linalg.svd(to_head[:3, :3], compute_uv=False)
        plausible = _SCALES[0] < scales.min() and scales.max() < _SCALES[1]
        fit = score(sample(head, to_head, quality.VOXEL_SIZE)) if plausible else 0.0
        tried.append(Registration(np.linalg.inv(_axes(scan)) @ to_head, fit))
        if is_settled([registration.fit for registration in tried]):
            break
    if not tried:
        raise niimath.NiimathError("no start led to a registration")
    return max(tried, key=lambda registration: abs(registration.fit))


def is_settled(fits: Iterable[float]) -> bool:
    """Whether the best fit is good, or passable and reached from two starts, as for unusual anatomy."""
    # Far below zero, the head is in place but its contrast is inverted: no other start would help.
    best, *others = sorted(map(abs, fits), reverse=True)
    return best >= GOOD_FIT or (best >= quality.POOR_FIT and any(best - fit < _SAME_FIT for fit in others))


def _rigid(matrix: np.ndarray, pivot: np.ndarray) -> np.ndarray:
    """The nearest rotation that takes `pivot` to the same place: one head has one size in all its scans."""
    left, _, right = np.linalg.svd(matrix[:3, :3])
    return from_matvec(left @ right, apply_affine(matrix, pivot) - left @ right @ pivot)


def _cached(search: Callable[[], Registration], *inputs: object) -> Registration:
    file = cache_file("registrations", METHOD, niimath.VERSION, *inputs)
    if stored := read_cached(file):
        return Registration(np.array(stored["to_voxels"]), stored["fit"])
    found = search()
    write_text(file, json.dumps({"to_voxels": found.to_voxels.tolist(), "fit": found.fit}))
    return found
