"""The rows of a data source, whatever its layout, before classes are made of their labels."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from spikewise.data.archives import Archive
from spikewise.data.images import is_image
from spikewise.data.preprocessing import Kind

PATH_COLUMNS = ("path", "file_path", "filename", "file", "image_path", "scan_path", "image", "scan")
SUBJECT_COLUMNS = (
    *("subject", "subject_id", "participant_id", "participant", "patient_id", "patient", "ptid", "rid"),
    *("subj_id", "sub_id", "subj", "sub", "eid", "patno", "src_subject_id", "case_id"),
)
SESSION_COLUMNS = ("session_id", "session", "ses", "visit", "visit_id", "viscode", "timepoint")
LABEL_COLUMNS = ("label", "class", "diagnosis", "dx", "group")


@dataclass
class Listing:
    """A row of `table` for each sample. The lists run beside it; None leaves the matter to the table."""

    table: pd.DataFrame
    names: list[str]
    origins: list[str]  # where a message finds the sample: its table row, or its name
    files: list[tuple[str, ...]]  # one for each contrast; text is a quarter of a Path's size
    labels: list[str] | None = None
    subjects: list[str] | None = None
    splits: list[str] | None = None
    archive: Archive | None = None


def file_kind(files: tuple[str, ...]) -> Kind:
    return "images" if is_image(Path(files[0])) else "scans"


def subject_key(subject: str) -> str:
    """What two spellings of an id share. Leading zeros count: `007` is not `7`."""
    return subject.casefold().removeprefix("sub-")
