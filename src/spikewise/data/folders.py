"""Finding the scans and images under a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from spikewise.data.dicom import is_dicom
from spikewise.data.images import is_image
from spikewise.data.labels import natural_key
from spikewise.data.scans import is_scan

_JUNK = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def split_name(text: str) -> str | None:
    return _SPLITS.get(text.casefold())


def readable(text: str) -> str:
    """Text that can be saved as UTF-8, even if it holds a file's name that is in another encoding."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def entries(folder: Path) -> list[Path]:
    """A folder's contents in natural order, without what systems and tools leave there."""
    names = (entry.name for entry in os.scandir(folder))
    kept = (name for name in names if not name.startswith(".") and name.casefold() not in _JUNK)
    return [folder / name for name in sorted(kept, key=natural_key)]


def walk(folder: Path, above: frozenset[Path] = frozenset(), *, may_be_series: bool = True) -> Iterator[Path]:
    """Yield every scan and image. Links keep their own names, and are yielded even when they dangle.

    A folder with DICOM files in it is one scan, unless it is `folder` itself and may not be a series.
    """
    real = folder.resolve()
    if real in above:
        return
    paths = entries(folder)
    series = may_be_series and any(not is_image(path) and is_dicom(path) for path in paths)
    if series:
        yield folder
    headers = {path.stem for path in paths if path.suffix.lower() == ".hdr"}
    for path in paths:
        if is_image(path):
            yield path
        elif path.is_dir():
            yield from () if series else walk(path, above | {real})
        elif (series and is_dicom(path)) or (path.suffix.lower() == ".img" and path.stem in headers):
            continue
        elif is_scan(path):
            yield path


def absence(path: Path) -> str | None:
    """Why there is nothing at `path`, with the remedy; None if there is something."""
    if os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        return None
    if os.path.islink(path):  # noqa: PTH114
        return (
            f"{path} is a link to a file that is not there. In a DataLad data set, run `datalad get` on it."
        )
    return f"{path} does not exist. Correct the path."


def missing_files(files: tuple[str, ...]) -> list[str]:
    causes = (
        absence(Path(file)) if file else "a path is empty. Fill it in, or remove the row." for file in files
    )
    return [cause for cause in causes if cause]
