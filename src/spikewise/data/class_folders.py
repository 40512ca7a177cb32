"""A folder for each class, with or without a train/val/test level above."""

import re
from collections import defaultdict
from pathlib import Path

import pandas as pd

from spikewise.data.findings import Findings
from spikewise.data.folders import entries, readable, split_name, walk
from spikewise.data.images import is_image
from spikewise.data.limits import MAX_ROWS
from spikewise.data.listing import Listing
from spikewise.data.scans import is_scan
from spikewise.data.tables import is_table
from spikewise.errors import SpikewiseError

# The ids of BIDS, ADNI and OASIS.
_KNOWN_ID = re.compile(r"(?<![A-Za-z0-9])(sub-[A-Za-z0-9]+|\d{3}_S_\d{4,5}|OAS\d_?\d{4})")
# `p07` in `p07_visit2` or `p07_slice_41`.
_BEFORE_REPEAT = re.compile(r"(?i)(?<=/)[^/\d]*\d[^/]*?(?=[_ -](ses|session|visit|study|run|slice)[_-]?\d)")


def list_class_folders(root: Path, findings: Findings) -> Listing:
    levels = {path: split for path in entries(root) if (split := split_name(path.name)) and path.is_dir()}
    names, labels, splits, subfolders = [], [], [], []
    files: list[tuple[str, ...]] = []
    unused = [path.name for path in entries(root) if levels and path.is_dir() and path not in levels]
    for level, split in (levels or {root: ""}).items():
        for folder in entries(level):
            label, first = readable(folder.name), len(files)
            for path in walk(folder, may_be_series=False) if folder.is_dir() else ():
                inside = path.parts[len(folder.parts) :]
                names.append("/".join(path.parts[len(root.parts) :]))
                files.append((str(path),))
                labels.append(label)
                splits.append(split)
                subfolders.append(inside[0] if len(inside) > 1 else "")
                if len(files) > MAX_ROWS:
                    raise SpikewiseError(
                        f"{root} holds more than the limit of {MAX_ROWS:,} files. Use a part."
                    )
            if len(files) == first and (folder.is_dir() or is_image(folder) or is_scan(folder)):
                unused.append(folder.relative_to(root).as_posix())
    if not files:
        tables = [path for path in entries(root) if is_table(path)]
        raise SpikewiseError(
            f"{root} has no folder per class with scans or images in it, and is no BIDS folder or archive. "
            f"Give a table of paths and labels as DATA{f', such as {tables[0]}' if tables else ''}."
        )
    findings.note_each("Outside any class, or without scans or images, left out", unused)
    subjects = _subjects(names, labels, subfolders, findings)
    return Listing(
        pd.DataFrame(index=range(len(files))),
        names,
        names,
        files,
        labels,
        subjects,
        splits if levels else None,
    )


def _subjects(
    names: list[str], labels: list[str], subfolders: list[str], findings: Findings
) -> list[str] | None:
    """A known id; else the folder inside the class's; else the name before a visit; else an image's own name.

    None if a scan has none of the three: people are often scanned twice, so that is not guessed.
    """
    per_class = defaultdict(set)
    for label, subfolder in zip(labels, subfolders, strict=True):
        per_class[label].add(subfolder)
    # A lone folder such as `images` in every class is no subject.
    by_folder = any(len(found) > 1 for found in per_class.values())
    subjects = [
        _search(_KNOWN_ID, name) or (by_folder and subfolder) or _search(_BEFORE_REPEAT, name) or name
        for name, subfolder in zip(names, subfolders, strict=True)
    ]
    alone = [name for name, subject in zip(names, subjects, strict=True) if subject == name]
    if not all(is_image(Path(name)) for name in alone):
        return None
    if alone:
        findings.notes.append(
            f"{len(alone):,} images each count as another subject. If a subject has several, give each "
            "subject a folder."
        )
    return subjects


def _search(pattern: re.Pattern[str], text: str) -> str | None:
    return match[0] if (match := pattern.search(text)) else None
