"""Matching a table's rows to files, by subject and session."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from spikewise.data.findings import Findings
from spikewise.data.folders import walk
from spikewise.data.listing import SESSION_COLUMNS, Listing, subject_key
from spikewise.data.tables import find_column, is_missing

Words = tuple[str, ...]

# In `ses-1` or `run-2` the number is not a subject's.
_OTHER_ENTITIES = re.compile(r"(?i)(?<![^\W_])(ses|session|visit|run|acq|echo|rec|res)-[^\W_]+")


class Visit(NamedTuple):
    """One sample's files, a contrast each. The session is empty if the names give none."""

    subject: str
    session: str
    files: tuple[Path, ...]


def session_key(session: str) -> str:
    """`ses-01` and `1` are one session: spreadsheets drop the zero, and no one counts both."""
    key = "" if is_missing(session) else "".join(_words(session.casefold().removeprefix("ses-")))
    return key.lstrip("0") or key[:1]


def match_folder(
    table: pd.DataFrame, subject: str, folder: Path, channels: Sequence[str], findings: Findings
) -> list[Visit]:
    """Assign each file under `folder` to the subject whose whole id is in its path."""
    subjects: dict[Words, dict[str, str]] = defaultdict(dict)
    for name in table[subject]:
        subjects[_words(subject_key(name))].setdefault(subject_key(name), name)
    lengths = set(map(len, subjects)) - {0}
    sessions: dict[str, list[str]] = defaultdict(list)
    if column := find_column(table, SESSION_COLUMNS):
        for name, session in zip(table[subject], table[column], strict=True):
            sessions[subject_key(name)].append(session)

    found: dict[tuple[str, str], list[Path]] = defaultdict(list)
    unmatched = []
    for path in walk(folder, may_be_series=False):
        text = path.relative_to(folder).as_posix()
        ids = _ids_in(text, subjects, lengths)
        owners = [name for words in ids for name in subjects[words].values()]
        if len(owners) > 1:
            findings.problems.append(
                f"{path} could belong to subject {' or '.join(owners)}. Put sub- before the id in its name, "
                "or give the table a `path` column."
            )
        elif owners:
            found[owners[0], _session_in(text, ids[0], sessions[subject_key(owners[0])])].append(path)
        else:
            unmatched.append(text)
    findings.note_each("Files that match no subject of the table, left out", unmatched)
    visits = (
        _pick_contrasts(Visit(*key, tuple(paths)), folder, channels, findings) for key, paths in found.items()
    )
    return [visit for visit in visits if visit]


def join(
    table: pd.DataFrame,
    origins: list[str],
    subject: str,
    visits: Iterable[Visit],
    root: Path,
    findings: Findings,
) -> Listing:
    """Give each visit its row: the one of its session, or its subject's row without a session."""
    column = find_column(table, SESSION_COLUMNS)
    sessions = [session_key(session) for session in table[column]] if column else [""] * len(table)
    ids = table[subject].tolist()
    rows_of = defaultdict(list)
    for row, name in enumerate(ids):
        rows_of[subject_key(name)].append(row)

    pairs, unmatched, claimed = [], [], set()
    for visit in visits:
        rows, session = rows_of[subject_key(visit.subject)], session_key(visit.session)
        if session:
            rows = [r for r in rows if sessions[r] == session] or [r for r in rows if not sessions[r]]
        claimed.update(rows)
        name = visit.files[0].relative_to(root).as_posix()
        if len(rows) > 1:
            findings.problems.append(
                f"{name} matches several rows ({'; '.join(origins[row] for row in rows)}). Keep one, or tell "
                "the visits apart with a `session` column and ses- in the file names, or a `path` column."
            )
        elif rows:
            pairs.append((rows[0], name, tuple(map(str, visit.files))))
        else:
            unmatched.append(name)
    findings.note_each("Files that match no row, left out", unmatched)
    findings.note_each(
        "Rows that match no file, left out",
        (f"{origins[row]} ({ids[row]})" for row in range(len(ids)) if row not in claimed),
    )
    pairs.sort(key=lambda pair: pair[0])
    rows = [pair[0] for pair in pairs]
    return Listing(table.iloc[rows], [p[1] for p in pairs], [origins[r] for r in rows], [p[2] for p in pairs])


def _words(text: str) -> Words:
    return tuple(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", text).casefold()))


def _holds(words: Words, part: Words) -> bool:
    return bool(part) and any(words[start : start + len(part)] == part for start in range(len(words)))


def _ids_in(text: str, ids: Collection[Words], lengths: set[int]) -> list[Words]:
    """The ids that `text` holds as whole words. After a `sub-`, only the words there count."""
    words = _words(_OTHER_ENTITIES.sub("", text))
    marked = (
        [at + 1 for at, word in enumerate(words) if word.endswith("sub")] if "sub-" in text.lower() else []
    )
    spans = {words[at : at + length] for at in marked or range(len(words)) for length in lengths}
    found = sorted(span for span in spans if span in ids)
    return [span for span in found if not any(other != span and _holds(other, span) for other in found)]


def _session_in(text: str, subject: Words, sessions: list[str]) -> str:
    if entity := re.search(r"(?i)(?<![^\W_])ses-[^\W_]+", text):
        return entity[0]
    rest = tuple(f" {' '.join(_words(text))} ".replace(f" {' '.join(subject)} ", " ", 1).split())
    named = {session for session in sessions if _holds(rest, _words(session))}
    return named.pop() if len(named) == 1 else ""


def _pick_contrasts(visit: Visit, folder: Path, channels: Sequence[str], findings: Findings) -> Visit | None:
    picked = []
    for channel in channels or [""]:
        names = [path.relative_to(folder).as_posix() for path in visit.files]
        fitting = [name for name in names if not channel or _holds(_words(name), _words(channel))]
        if len(fitting) == 1:
            picked.append(folder / fitting[0])
        elif fitting:
            findings.problems.append(
                f"Subject {visit.subject} matches several files ({', '.join(fitting)}). Choose by a word of "
                "the name (--channels T1), mark visits with ses- in the names, or add a `path` column."
            )
        else:
            findings.problems.append(
                f"Subject {visit.subject} has no {channel} among {', '.join(names)}. Add it or drop the row."
            )
    return visit._replace(files=tuple(picked)) if len(picked) == max(1, len(channels)) else None
