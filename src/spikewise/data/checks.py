"""One pass over a cohort: what it holds, and everything that is wrong with it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spikewise.data.cohort import Cohort, survey_cohort
from spikewise.data.findings import Findings
from spikewise.data.prepare import ScanSettings
from spikewise.data.samples import Samples, survey_samples
from spikewise.data.tables import is_missing

_SHOWN = 12  # classes or voxel sizes in a line of the summary


@dataclass(frozen=True)
class CohortCheck:
    """Problems would stop a study. Notes would not, but deserve a look."""

    summary: dict[str, str]
    notes: list[str]
    problems: list[str]


def check_cohort(
    data: Path,
    settings: ScanSettings,
    *,
    label: str | None = None,
    subject: str | None = None,
    scans: Path | None = None,
    fold_column: str | None = None,
    positive: str | None = None,
    channels: Sequence[str] | None = None,
    folds: int = 5,
    jobs: int | None = None,
) -> CohortCheck:
    """Read the cohort and prepare every scan, so that a study finds them in the cache."""
    findings = Findings()
    summary: dict[str, str] = {}
    with findings.collecting():
        cohort = survey_cohort(
            data,
            findings,
            label=label,
            subject=subject,
            scans=scans,
            fold_column=fold_column,
            positive=positive,
            channels=channels,
            need_labels=False,
        )
        summary |= _describe_cohort(cohort)
        _check_design(cohort, folds, findings)
        samples, rows = survey_samples(cohort, settings, findings, jobs=jobs)
        findings.notes += samples.notes
        copies = _copies(cohort, samples, rows)
        findings.note_each("Copies of one scan, which count as one subject", copies)
        summary |= _describe_samples(samples) if rows else {}
        summary["Duplicates"] = f"{len(copies):,} with copies" if copies else "none"
    return CohortCheck(summary, findings.notes, findings.problems)


def _counted(counts: Iterable[tuple[str, int]]) -> str:
    parts = [f"{name} ({count:,})" for name, count in counts]
    return ", ".join(parts[:_SHOWN]) + (f" and {len(parts) - _SHOWN:,} more" if len(parts) > _SHOWN else "")


def _describe_cohort(cohort: Cohort) -> dict[str, str]:
    summary = {"Samples": f"{len(cohort):,} {cohort.kind}"}
    if cohort.subjects is not None:
        counts = Counter(cohort.subjects)
        repeated = sum(count > 1 for count in counts.values())
        summary["Subjects"] = f"{len(counts):,}" + (
            f", {repeated:,} with several samples" if repeated else ""
        )
    if cohort.classes:
        sizes = np.bincount(cohort.labels, minlength=len(cohort.classes)).tolist()
        summary["Classes"] = _counted(zip(cohort.classes, sizes, strict=True))
    if cohort.positive is not None:
        summary["Positive class"] = cohort.classes[cohort.positive]
    for name, parts in (("Split", cohort.split), ("Folds", cohort.folds)):
        if parts is not None:
            summary[name] = _counted(Counter(parts).items())
    gaps = [(column, sum(map(is_missing, values))) for column, values in cohort.table.items()]
    if gaps := [(column, count) for column, count in gaps if count]:
        summary["Missing values"] = _counted(gaps)
    return summary


def _describe_samples(samples: Samples) -> dict[str, str]:
    summary = {"Model input": " x ".join(map(str, samples.shape)) + " (channels first)"}
    if scans := samples.scans:
        sizes = Counter(" x ".join(f"{side:.3g}" for side in scan.voxel_size) + " mm" for scan in scans)
        summary["Voxel sizes"] = _counted(sizes.most_common())
        if fits := [scan.fit for scan in scans if scan.fit is not None]:
            poor = sum(scan.poor_fit for scan in scans)
            summary["Registration fit"] = f"median {np.median(fits):.2f}, lowest {min(fits):.2f}, {poor} poor"
            summary["Skull-stripped"] = f"{sum(scan.skull_stripped for scan in scans)} of {len(scans)}"
    return summary


def _check_design(cohort: Cohort, folds: int, findings: Findings) -> None:
    if cohort.subjects is None:
        findings.notes.append(
            "No column names the subject. `study` needs --subject COLUMN, or --subject path if every scan "
            "is another person."
        )
    subjects = cohort.names if cohort.subjects is None else cohort.subjects.tolist()
    if cohort.folds is not None:
        findings.problems += [
            f"Subject {subject} is in several folds. Give all of a subject's scans one fold."
            for subject in _spread(subjects, cohort.folds)
        ]
    if cohort.split is not None:
        findings.note_each(
            "Subjects in several parts of the split, whom `train` keeps only in the last",
            _spread(subjects, cohort.split),
        )
    findings.note_each("Subjects whose class changes between scans", _spread(subjects, cohort.labels))
    if cohort.folds is None and cohort.split is None:
        sizes = Counter(label for label, _ in set(zip(cohort.labels.tolist(), subjects, strict=True)))
        findings.problems += [
            f"Class {name} has {sizes[label]} subjects, too few for {folds} folds. Add subjects, remove the "
            "class or use fewer --folds."
            for label, name in enumerate(cohort.classes)
            if sizes[label] < folds
        ]


def _spread(subjects: Sequence[str], values: np.ndarray) -> list[str]:
    """The subjects whose samples differ in `values`."""
    pairs = dict.fromkeys(zip(subjects, values.tolist(), strict=True))
    return [subject for subject, count in Counter(subject for subject, _ in pairs).items() if count > 1]


def _copies(cohort: Cohort, samples: Samples, rows: list[int]) -> list[str]:
    counts = Counter(samples.digests)
    groups = defaultdict(list)
    for row, digest in zip(rows, samples.digests, strict=True):
        if counts[digest] > 1:
            groups[digest].append(row)
    return [
        " = ".join(cohort.names[row] for row in group)
        + (" (with different labels)" if len(set(cohort.labels[group])) > 1 else "")
        for group in groups.values()
    ]
