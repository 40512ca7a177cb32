"""Scans for tests. `write_standard_scan` is cheap to prepare; a raw head costs seconds to register."""

import itertools
import struct
from functools import cache

import nibabel as nib
import numpy as np

from spikewise.data.grid import grid_affine
from spikewise.data.synthetic import synthetic_head
from spikewise.data.template import brain_mask, template

AXIS_ORDERS = [
    np.column_stack([axes, flips])
    for axes in itertools.permutations(range(3))
    for flips in itertools.product((1, -1), repeat=3)
]


def save(path, voxels, affine=None, kind=nib.Nifti1Image):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(kind(voxels, np.eye(4) if affine is None else affine), path)
    return path


def standard_brain(seed=0, atrophy=0.0, voxel_size=8):
    """A noisy template brain on the standard grid, darkened by `atrophy` (0 to 1) on the left."""
    brain = template("t1", voxel_size)
    voxels = brain + np.random.default_rng(seed).normal(0, 0.03, brain.shape)
    voxels[: len(voxels) * 3 // 8] *= 1 - atrophy
    return (np.abs(voxels) * brain_mask(voxel_size)).astype(np.float32)


def write_standard_scan(path, seed=0, atrophy=0.0, voxel_size=8):
    """A scan for `--space standard`. Each seed gives other voxels."""
    return save(path, standard_brain(seed, atrophy, voxel_size), grid_affine(voxel_size))


@cache
def raw_head(seed=0):
    """A whole synthetic head at 2 mm: (voxels, affine, true brain mask). Copy before changing."""
    (voxels, affine), mask = synthetic_head(np.random.default_rng(seed))
    return voxels, affine, mask


def write_raw_head(path, seed=0):
    return save(path, *raw_head(seed)[:2])


def write_dicom_series(folder, voxels, spacing=(2.0, 2.0, 2.0), series=1, description="T1", skip=()):
    """One file for each axial slice of RAS `voxels`, whose first voxel lies at the origin."""
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(voxels.shape[2]):
        if index not in skip:
            plane = _position(index, spacing) | _ORIENTATION | _spacing(spacing)
            fields = _image(voxels[:, :, index : index + 1], series, description, index + 1) | plane
            (folder / f"IM{series}_{index:04d}").write_bytes(_dicom_file(fields, "1.2.840.10008.5.1.4.1.1.4"))
    return folder


def write_multiframe_dicom(path, voxels, spacing=(2.0, 2.0, 2.0)):
    """The same scan as one enhanced MR file."""
    frames = [
        {
            0x00209111: ("SQ", [{0x00209057: ("UL", index + 1), 0x00209157: ("UL", index + 1)}]),
            0x00209113: ("SQ", [_position(index, spacing)]),
            0x00209116: ("SQ", [_ORIENTATION]),
            0x00289110: ("SQ", [_spacing(spacing)]),
        }
        for index in range(voxels.shape[2])
    ]
    fields = _image(voxels, 1, "T1", 1) | {0x00280008: ("IS", len(frames)), 0x52009230: ("SQ", frames)}
    path.write_bytes(_dicom_file(fields, "1.2.840.10008.5.1.4.1.1.4.1"))
    return path


# DICOM's axes point left and back, so rows and columns that run right and forward are negative.
_ORIENTATION = {0x00200037: ("DS", "-1\\0\\0\\0\\-1\\0")}


def _position(index, spacing):
    return {0x00200032: ("DS", f"0\\0\\{index * spacing[2]}")}


def _spacing(spacing):
    return {0x00180050: ("DS", spacing[2]), 0x00280030: ("DS", f"{spacing[1]}\\{spacing[0]}")}


def _image(voxels, series, description, instance):
    return {
        0x00080008: ("CS", "ORIGINAL\\PRIMARY\\M"),
        0x00080018: ("UI", f"2.25.1.{series}.{instance}"),
        0x00080020: ("DA", "20200101"),
        0x00080030: ("TM", "120000"),
        0x00080060: ("CS", "MR"),
        0x0008103E: ("LO", description),
        0x0020000D: ("UI", "2.25.1"),
        0x0020000E: ("UI", f"2.25.1.{series}"),
        0x00200011: ("IS", series),
        0x00200013: ("IS", instance),
        0x00280002: ("US", 1),
        0x00280004: ("CS", "MONOCHROME2"),
        0x00280010: ("US", voxels.shape[1]),
        0x00280011: ("US", voxels.shape[0]),
        0x00280100: ("US", 16),
        0x00280101: ("US", 16),
        0x00280102: ("US", 15),
        0x00280103: ("US", 1),
        0x7FE00010: ("OW", voxels.astype("<i2").tobytes(order="F")),
    }


def _dicom_file(fields, storage_class):
    meta = _encode({0x00020002: ("UI", storage_class), 0x00020010: ("UI", "1.2.840.10008.1.2.1")})
    body = _encode(fields | {0x00080016: ("UI", storage_class)})
    return bytes(128) + b"DICM" + _encode({0x00020000: ("UL", len(meta))}) + meta + body


def _encode(fields):
    """Explicit-VR little-endian data elements."""
    encoded = b""
    for tag, (kind, value) in sorted(fields.items()):
        if kind == "SQ":
            value = b"".join(struct.pack("<HHI", 0xFFFE, 0xE000, len(i)) + i for i in map(_encode, value))
        elif kind in ("US", "UL"):
            value = struct.pack("<H" if kind == "US" else "<I", value)
        elif kind != "OW":
            value = str(value).encode()
            value += (b"\0" if kind == "UI" else b" ") * (len(value) % 2)
        layout = "<HH2s2xI" if kind in ("SQ", "OW") else "<HH2sH"
        encoded += struct.pack(layout, tag >> 16, tag & 0xFFFF, kind.encode(), len(value)) + value
    return encoded
