"""BIDS folders: one sample for each session, with its labels from the participants and sessions files."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from spikewise.data.findings import Findings
from spikewise.data.folders import entries
from spikewise.data.listing import subject_key
from spikewise.data.matching import Visit, session_key
from spikewise.data.tables import is_missing, read_table, require_column

SUBJECT, SESSION = "participant_id", "session_id"


def is_bids(folder: Path) -> bool:
    return any(next(folder.glob(pattern), None) for pattern in ("sub-*/anat", "sub-*/ses-*/anat"))


def find_visits(root: Path, channels: Sequence[str], findings: Findings) -> list[Visit]:
    """One file for each session and contrast. Nothing outside the `sub-*` folders is looked at."""
    visits, skipped, lacking = [], [], []
    for subject in _folders(root, "sub-"):
        for session in _folders(subject, "ses-") or [subject]:
            anatomy = entries(session / "anat") if (session / "anat").is_dir() else []
            options = {suffix: _candidates(anatomy, suffix) for suffix in channels or ["T1w"]}
            if absent := [suffix for suffix, files in options.items() if not files]:
                lacking.append(f"{session.relative_to(root).as_posix()} ({', '.join(absent)})")
                continue
            chosen = tuple(files[0] for files in options.values())
            visits.append(Visit(subject.name, "" if session == subject else session.name, chosen))
            skipped += [file.name for files in options.values() for file in files[1:]]
    findings.note_each("Skipped, as each session's plainest name and then its last run is used", skipped)
    findings.note_each("Sessions that lack a contrast, left out", lacking)
    return visits


def describe_visits(root: Path, visits: Sequence[Visit], findings: Findings) -> pd.DataFrame:
    """A row for each visit. What a sessions file says of the visit overrides `participants.tsv`."""
    people = _records(root / "participants.tsv", SUBJECT, findings)
    sessions = {
        subject: _records(root / subject / f"{subject}_sessions.tsv", SESSION, findings)
        for subject in dict.fromkeys(visit.subject for visit in visits)
    }
    rows = [
        people.get(subject_key(subject), {})
        | sessions[subject].get(session_key(session), {})
        | {SUBJECT: subject, SESSION: session}
        for subject, session, _ in visits
    ]
    scanned = set(map(subject_key, sessions))
    findings.note_each(
        "In participants.tsv but without a scan, left out",
        (row[SUBJECT] for key, row in people.items() if key not in scanned),
    )
    return pd.DataFrame(rows).fillna("")


def _folders(parent: Path, prefix: str) -> list[Path]:
    return [path for path in entries(parent) if path.name.startswith(prefix) and path.is_dir()]


def _candidates(anatomy: list[Path], suffix: str) -> list[Path]:
    """The files of one contrast, best first."""

    def rank(path: Path) -> tuple[bool, int, int]:
        entities = dict(re.findall(r"_([a-z]+)-([^_]+)", path.name))
        run = entities.pop("run", "")
        altered = "ce" in entities or entities.pop("part", "mag") != "mag"
        return altered, len(entities), -int(run) if run.isdecimal() else 0

    name = re.compile(rf"sub-.*_{re.escape(suffix)}w?\.nii(\.gz)?", re.IGNORECASE)
    return sorted((path for path in anatomy if name.fullmatch(path.name)), key=rank)


def _records(path: Path, id_name: str, findings: Findings) -> dict[str, dict[str, str]]:
    """A table's rows by their id; none if the file, which BIDS makes optional, is not there."""
    records: dict[str, dict[str, str]] = {}
    if not (path.exists() or path.is_symlink()):
        return records
    with findings.collecting():
        table = read_table(path, [id_name])
        table = table.rename(columns={require_column(table, id_name, path): id_name})
        for number, row in table.to_dict("index").items():
            name = row[id_name]
            key = subject_key(name) if id_name == SUBJECT else session_key(name)
            if not is_missing(name) and records.setdefault(key, row) != row:
                findings.problems.append(
                    f"{path}, row {number}: {name} has an earlier row with other values. Keep one, and put "
                    "what changes between visits in each subject's sessions file."
                )
    return records
