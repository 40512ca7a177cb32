"""Reading one scan: every format and axis order becomes the same checked volume in RAS order."""

import hashlib
import math
import tempfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.freesurfer.mghformat import MGHError
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from spikewise.data import dicom
from spikewise.data.grid import Shape, Volume
from spikewise.errors import SpikewiseError

EXTENSIONS = (".nii.gz", ".nii", ".mgz", ".mgh", ".hdr", ".img")
MAX_VOXELS = 200_000_000
MAX_BYTES = 800_000_000
MAX_REPAIRED = 0.01
MIN_SLICES = 8
MAX_MAGNITUDE = 1e18  # its square, and sums over all voxels, still fit in float32
_MAX_GZIP_RATIO = 1032
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns
_DAMAGED = (
    *(ImageFileError, HeaderDataError, MGHError, WrapStructError, zlib.error),
    *(OSError, EOFError, ValueError, KeyError, TypeError, OverflowError),
)


@dataclass(frozen=True)
class Scan:
    """A scan's finite float32 voxels in RAS order, and the grid on which its file stores them."""

    path: Path
    volume: Volume
    stored_shape: Shape
    stored_affine: np.ndarray
    notes: tuple[str, ...]

    @cached_property
    def digest(self) -> str:
        """A hash of the voxels, which no change of format or axis order alters."""
        digest = hashlib.sha256(repr(self.volume.voxels.shape).encode())
        digest.update(self.volume.voxels.T.data)
        return digest.hexdigest()


def read_scan(path: str | Path) -> nib.Nifti1Image:
    """Read NIfTI, MGZ or DICOM as a checked 3D image in RAS order and millimetres."""
    return to_image(load_scan(Path(path)).volume)


def to_image(volume: Volume, space: str = "scanner") -> nib.Nifti1Image:
    image = nib.Nifti1Image(volume.voxels, volume.affine)
    image.set_sform(volume.affine, code=space)
    image.header.set_xyzt_units("mm")
    return image


def is_scan(path: Path) -> bool:
    """Whether the path is named like a scan, is a DICOM file, or is a folder with DICOM files right in it."""
    if path.is_dir():
        return any(dicom.is_dicom(file) for file in path.iterdir() if not file.name.startswith("."))
    return bool(_extension(path)) or dicom.is_dicom(path)


def scan_name(path: Path) -> str:
    extension = _extension(path) or dicom.extension(path)
    return path.name[: len(path.name) - len(extension)] or path.absolute().name


def scan_files(path: Path) -> list[Path]:
    """The files that hold the scan, all of which exist."""
    if path.is_dir():
        return dicom.series_files(path)
    extension = _extension(path)
    suffix = path.name[-len(extension) :][:4]
    if extension and not (suffix.islower() or suffix.isupper()):  # nibabel would open another file
        raise SpikewiseError(f"{path} mixes upper and lower case in its extension. Change it to {extension}.")
    files = [path]
    if extension in (".hdr", ".img"):
        files = [path.with_suffix(part.upper() if suffix.isupper() else part) for part in (".hdr", ".img")]
    for file in files:
        if file.is_symlink() and not file.exists():
            raise SpikewiseError(
                f"{file} links to a file that is not there. In a DataLad data set, run `datalad get` on it."
            )
        if not file.is_file():
            raise SpikewiseError(f"{file} does not exist or is not a file. Check the path.")
        if file.stat().st_size > MAX_BYTES:
            raise SpikewiseError(
                f"{file} is past the limit of {MAX_BYTES:,} bytes for a scan. Give one anatomical volume."
            )
    return files


def load_scan(path: Path) -> Scan:
    scan_files(path)
    if _extension(path) and not path.is_dir():
        return _load(path, path)
    if not path.is_dir() and not dicom.is_dicom(path):
        raise SpikewiseError(f"{path} is not a scan. Give DICOM or one of {', '.join(EXTENSIONS)}.")
    with tempfile.TemporaryDirectory() as folder:
        return _load(dicom.convert(path, Path(folder)), path)


def _extension(path: Path) -> str:
    return next((extension for extension in EXTENSIONS if path.name.lower().endswith(extension)), "")


def _load(file: Path, path: Path) -> Scan:
    """Read `file`, which messages call `path`."""
    try:
        image = nib.load(file)
        shape = _checked_shape(image, path)
        affine = _checked_affine(image, path)
        voxels = _read_voxels(image).reshape(shape, order="F")
    except SpikewiseError:
        raise
    except _DAMAGED as error:
        cause = str(error).partition("\n")[0]
        raise SpikewiseError(
            f"{path} is empty, cut short, or not what its name says ({cause}). Copy or export it again."
        ) from error
    order = nib.io_orientation(affine)
    with np.errstate(over="ignore"):  # what float32 cannot hold becomes infinite, and is judged as such
        voxels = np.asfortranarray(nib.apply_orientation(voxels, order), np.float32)
    voxels, notes = _checked_values(voxels, path)
    volume = Volume(voxels, affine @ nib.orientations.inv_ornt_aff(order, shape))
    return Scan(path, volume, shape, affine, notes)


def _checked_shape(image: Any, path: Path) -> Shape:
    """Judge the header, before any voxel is read."""
    if not issubclass(type(image), nib.AnalyzeImage | nib.MGHImage):
        raise SpikewiseError(
            f"{path} holds a {type(image).__name__}, not a volume. Give the anatomical scan."
        )
    shape = tuple(int(length) for length in image.shape)
    sides = " x ".join(map(str, shape))
    if len(shape) < 3 or min(shape[:3]) < MIN_SLICES:
        raise SpikewiseError(
            f"{path} has {sides} voxels, but a scan has at least {MIN_SLICES} along each of three axes. "
            "Give the whole volume; for DICOM, the folder of the series."
        )
    if (volumes := math.prod(shape[3:])) != 1:
        raise SpikewiseError(
            f"{path} holds {volumes} volumes ({sides}), but an anatomical scan holds one. "
            "It may be a functional or diffusion series. Give the anatomical scan instead."
        )
    dtype = image.get_data_dtype()
    if dtype.kind not in "iuf":
        raise SpikewiseError(f"{path} holds colours or complex numbers. Give the magnitude image.")
    size = image.dataobj.offset + math.prod(shape) * dtype.itemsize
    if math.prod(shape) > MAX_VOXELS or size > MAX_BYTES:
        raise SpikewiseError(
            f"{path} claims {sides} voxels in {size:,} bytes, past the limit of {MAX_VOXELS:,} voxels or "
            f"{MAX_BYTES:,} bytes. If the header is not damaged, downsample the scan."
        )
    file = Path(image.file_map["image"].filename)
    if size > file.stat().st_size * (_MAX_GZIP_RATIO if file.suffix.lower().endswith("gz") else 1):
        raise EOFError(f"too few bytes for {sides} voxels")
    return shape[:3]


def _checked_affine(image: Any, path: Path) -> np.ndarray:
    if not _states_orientation(image):
        raise SpikewiseError(
            f"{path} does not say which side is left: its header has no orientation (qform or sform). "
            "Convert it again from DICOM, or state one with nibabel's `image.set_sform(affine, code=1)`."
        )
    affine = np.array(image.affine, dtype=float)
    if not np.isfinite(affine).all() or np.linalg.cond(affine[:3, :3]) > 1000:
        raise SpikewiseError(f"{path} has an impossible orientation matrix. Convert it again from DICOM.")
    if isinstance(image, nib.Nifti1Pair):
        header = image.header
        if header["qform_code"] and header["sform_code"] and _mirrored(header.get_qform(), affine):
            raise SpikewiseError(
                f"{path} has a qform and an sform that disagree on left and right. Keep the sform with "
                "`niimath SCAN -qform 0 FIXED`, or the qform with `niimath SCAN -sform 0 FIXED`."
            )
        affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1.0)
    return affine


def _states_orientation(image: Any) -> bool:
    """nibabel makes up an orientation where a file has none."""
    if isinstance(image, nib.MGHImage):
        with ImageOpener(str(image.get_filename())) as stream:
            return any(stream.read(30)[28:])  # goodRASFlag, which nibabel overwrites as it loads
    return isinstance(image, nib.Nifti1Pair) and bool(
        image.header["qform_code"] or image.header["sform_code"]
    )


def _mirrored(first: np.ndarray, second: np.ndarray) -> bool:
    between = first[:3, :3] @ np.linalg.inv(second[:3, :3])
    return bool(np.linalg.det(between) < 0 or between[0, 0] < 0)


def _read_voxels(image: Any) -> np.ndarray:
    holder = image.file_map["image"]
    with ImageOpener(holder.filename) as stream:
        holder.fileobj = stream.fobj
        voxels = np.asarray(type(image).from_file_map(image.file_map, mmap=False).dataobj)
        stream.read(1 << 20)  # gzip compares its checksum only at the end, where nibabel stops short
    return voxels


def _checked_values(voxels: np.ndarray, path: Path) -> tuple[np.ndarray, tuple[str, ...]]:
    notes: tuple[str, ...] = ()
    low, high = voxels.min(), voxels.max()
    if not (np.isfinite(low) and np.isfinite(high)):
        broken = ~np.isfinite(voxels)
        count = np.count_nonzero(broken)
        if count > MAX_REPAIRED * voxels.size:
            raise SpikewiseError(
                f"{path} has {count:,} NaN or infinite voxels ({count / voxels.size:.0%}), too many to "
                "repair. If they only mark the background, set them to zero with `niimath SCAN -nan FIXED`."
            )
        _fill_from_neighbours(voxels, broken)
        notes = (f"{count:,} NaN or infinite voxels were replaced by the mean of their neighbours",)
        low, high = voxels.min(), voxels.max()
    if max(high, -low) > MAX_MAGNITUDE:
        raise SpikewiseError(
            f"{path} holds values from {low:g} to {high:g}, which are no intensities. "
            "If the extremes mark missing voxels, set them to zero; otherwise export it again."
        )
    if low == high:
        raise SpikewiseError(
            f"{path} is blank: every voxel is {low:g}. Export it again, or leave it out. "
            "Even an empty lesion mask is refused, because a failed export looks the same."
        )
    return voxels, notes


def _fill_from_neighbours(voxels: np.ndarray, broken: np.ndarray) -> None:
    voxels[broken] = 0
    places = np.argwhere(broken)
    total, count = np.zeros((2, len(places)))
    for step in (*np.eye(3, dtype=int), *-np.eye(3, dtype=int)):
        beside = tuple(np.clip(places + step, 0, np.array(voxels.shape) - 1).T)
        total += voxels[beside]
        count += ~broken[beside]
    voxels[broken] = total / np.maximum(count, 1)
