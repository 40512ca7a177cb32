"""DICOM, converted by dcm2niix and accepted only as one whole series."""

import os
import re
import subprocess
from pathlib import Path

from spikewise.errors import SpikewiseError

EXTENSIONS = (".dcm", ".ima")
MAX_FILES = 20_000
MAX_BYTES = 2_000_000_000
_DEPTH = 9  # the deepest that dcm2niix searches
_TIMEOUT_SECONDS = 600
# dcm2niix only warns of these, and writes a volume with the wrong spacing.
_GAPS = re.compile(r"missing images|interslice distance varies|slices not equidistant", re.IGNORECASE)


def extension(path: Path) -> str:
    return path.suffix if path.suffix.lower() in EXTENSIONS else ""


def is_dicom(path: Path) -> bool:
    """Scanners often give DICOM files no extension, so look for the format's signature too."""
    if extension(path):
        return not path.is_dir()
    if not path.is_file() or path.name.upper() == "DICOMDIR" or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as stream:
        return stream.read(132)[128:] == b"DICM"


def series_files(folder: Path) -> list[Path]:
    files: list[Path] = []
    size = 0
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for file in (Path(parent, name) for name in names if not name.startswith(".")):
            if not is_dicom(file):
                continue
            if not file.exists():
                raise SpikewiseError(f"{file} links to a file that is not there. Fetch the whole series.")
            files.append(file)
            size += file.stat().st_size
            if len(files) > MAX_FILES or size > MAX_BYTES:
                raise SpikewiseError(
                    f"{folder} is past the limit for one series of {MAX_FILES:,} DICOM files or "
                    f"{MAX_BYTES:,} bytes. Give the folder of the anatomical series alone."
                )
    if not files:
        raise SpikewiseError(
            f"{folder} is a folder without DICOM files. Give the file of a scan, or a series."
        )
    return sorted(files)


def convert(source: Path, folder: Path) -> Path:
    """Convert a folder or one multi-frame file into the empty `folder`, and return the NIfTI file."""
    import dcm2niix

    options = ["-g", "i", "-b", "n", "-z", "n", "-d", str(_DEPTH), "-f", "%s_%d", "-o", str(folder)]
    single = [] if source.is_dir() else ["-s", "y"]
    try:
        run = subprocess.run(
            [dcm2niix.bin, *options, *single, str(source.absolute())],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise SpikewiseError(f"{source} took too long to convert. Export the series again.") from error
    series = sorted(folder.glob("*.nii"))
    # For uneven slices dcm2niix adds an interpolated copy, which is no series of its own.
    names = [file.stem for file in series if not file.stem.endswith("_Eq_1")]
    if len(names) > 1:
        raise SpikewiseError(
            f"{source} holds {len(names)} DICOM series: {', '.join(names)}. "
            "Put the anatomical one in a folder of its own, and give that folder."
        )
    if _GAPS.search(run.stdout) or len(series) > 1:
        raise SpikewiseError(
            f"{source} has missing or unevenly spaced slices. Export the whole series again."
        )
    if run.returncode or not series:
        said = [line for line in run.stdout.splitlines() if "rror" in line] or run.stdout.splitlines()[-1:]
        raise SpikewiseError(f"{source} is not readable DICOM ({' '.join(said[:1])}). Export it again.")
    return series[0]
