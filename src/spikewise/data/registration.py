"""Finding where a head lies: against the template, or against the same person's first scan."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from spikewise.data.template import template
from spikewise.errors import SpikewiseError
from spikewise.files import write_text

METHOD = 1  # raise it when a change here makes cached registrations wrong
WORKING_MM = 2.0  # niimath's finest level
FIELD_OF_VIEW_MM = (40, 1000)
GOOD_FIT = 0.55  # below it, other starts are tried
_HEAD_HEIGHT_MM = 150
_SCALES = (0.55, 1.5)
_QUICK, _THOROUGH = ("-cost", "fastcr"), ("-cost", "fastx")

Start = tuple[np.ndarray, Sequence[str]]  # where to place the scan's voxels, and niimath's options


class Registration(NamedTuple):
    to_voxels: np.ndarray  # from the template's millimetres to the scan's voxel indices
    fit: float


def register(scan: Scan) -> Registration:
    """Align a T1-weighted head with the template."""

    def search() -> Registration:
        head = _working_copy(scan)
        fixed = Volume(template("t1", WORKING_MM)[8:-8, 7:-7, 7:-7], _shifted(WORKING_MM, (8, 7, 7)))
        found = _attempts(head, fixed, _starts(head))
        return _best(scan, head, found, quality.fit_score, GOOD_FIT)

    return _cached(search, scan.digest, _axes(scan).tolist())


def register_contrast(scan: Scan, first: Scan, placed: Registration) -> Registration:
    """Align another contrast rigidly with the same person's first scan, which lies at `placed`."""

    def search() -> Registration:
        head, reference = _working_copy(scan), _working_copy(first)
        to_reference = from_matvec(_axes(first)[:3, :3]) @ placed.to_voxels
        target = sample(reference, to_reference, quality.VOXEL_SIZE)
        # Starts: where the two headers put the scans, then with the two heads' centres on each other.
        by_header = first_axes @ np.linalg.inv(first.volume.affine) @ scan.volume.affine @ np.linalg.inv(axes)
        by_centre = from_matvec(np.eye(3), _centre(reference) - _centre(head))
        starts = [(by_header.round(2), _THOROUGH), (by_centre, _THOROUGH)]
        pivot = apply_affine(to_reference, CENTRE)
        found = (_rigid(matrix, pivot) @ to_reference for matrix in _attempts(head, reference, starts))
        return _best(scan, head, found, lambda voxels: quality.agreement(voxels, target), GOOD_FIT)

    axes, first_axes = _axes(scan), _axes(first)
    return _cached(search, scan.digest, axes.tolist(), first.digest, placed.to_voxels.tolist())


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
    return from_matvec(np.round(scan.volume.affine[:3, :3] * 1024) / 1024 + 0.0)


def _working_copy(scan: Scan) -> Volume:
    sides = scan.volume.voxel_size * scan.volume.voxels.shape
    if sides.min() < FIELD_OF_VIEW_MM[0] or sides.max() > FIELD_OF_VIEW_MM[1]:
        raise SpikewiseError(
            f"{scan.path} spans {' x '.join(f'{side:.4g}' for side in sides)} mm, which is not a human head. "
            "Check the voxel size and the units in its header."
        )
    voxels, affine = coarsen(unplaced(scan), WORKING_MM)
    signal = voxels[voxels > 0]
    if not signal.size:
        raise SpikewiseError(f"{scan.path} shows no head. Export it again, or leave it out.")
    return Volume(np.minimum(voxels / np.percentile(signal, 99.5), 1).astype(np.float32), affine)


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
        for degrees in (35, -35):
            yield turned(**{axis: np.radians(degrees)}), _QUICK


def _attempts(head: Volume, fixed: Volume, starts: Iterable[Start]) -> Iterator[np.ndarray]:
    """For each start that niimath finishes, the matrix from the millimetres of `fixed` to the head's."""
    for placement, options in starts:
        with suppress(niimath.NiimathError):
            moving = Volume(head.voxels, placement @ head.affine)
            yield np.linalg.inv(placement) @ niimath.allineate(moving, fixed, options)


def _best(
    scan: Scan, head: Volume, found: Iterable[np.ndarray], score: Callable[[np.ndarray], float], enough: float
) -> Registration:
    tried = []
    for to_head in found:
        scales = np.linalg.svd(to_head[:3, :3], compute_uv=False)
        plausible = _SCALES[0] < scales.min() and scales.max() < _SCALES[1]
        fit = score(sample(head, to_head, quality.VOXEL_SIZE)) if plausible else 0.0
        tried.append(Registration(np.linalg.inv(_axes(scan)) @ to_head, fit))
        if fit >= enough:
            break
    if not tried:
        raise SpikewiseError(
            f"{scan.path} could not be registered from any start. Check that it shows a head."
        )
    return max(tried, key=lambda registration: registration.fit)


def _rigid(matrix: np.ndarray, pivot: np.ndarray) -> np.ndarray:
    """The nearest rotation that takes `pivot` to the same place: one head has one size in all its scans."""
    left, _, right = np.linalg.svd(matrix[:3, :3])
    return from_matvec(left @ right, apply_affine(matrix, pivot) - left @ right @ pivot)


def _shifted(voxel_size: float, voxels: Sequence[int]) -> np.ndarray:
    return grid_affine(voxel_size) @ from_matvec(np.eye(3), np.array(voxels))


def _cached(search: Callable[[], Registration], *inputs: object) -> Registration:
    file = cache_file("registrations", METHOD, niimath.VERSION, *inputs)
    if stored := read_cached(file):
        return Registration(np.array(stored["to_voxels"]), stored["fit"])
    found = search()
    write_text(file, json.dumps({"to_voxels": found.to_voxels.tolist(), "fit": found.fit}))
    return found
