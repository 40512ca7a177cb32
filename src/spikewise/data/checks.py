"""One pass over a cohort: what it holds, and everything that is wrong with it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spikewise.data.cohort import Cohort, survey_cohort
from spikewise.data.findings import Findings
from spikewise.data.groups import cohort_groups, differing, split_problems, subject_request
from spikewise.data.prepare import PreparedScan, ScanSettings
from spikewise.data.preprocessing import Preprocessing
from spikewise.data.samples import Samples, survey_samples
from spikewise.data.tables import is_missing

DEFAULT_FOLDS = 5
_SHOWN = 12  # classes or voxel sizes in a line of the summary


@dataclass(frozen=True)
class CohortCheck:
    """Problems would stop a study. Notes would not, but deserve a look."""

    summary: dict[str, str]
    notes: list[str]
    problems: list[str]


def check_cohort(
    data: Path, settings: ScanSettings, *, folds: int | None = None, jobs: int | None = None, **reading: Any
) -> CohortCheck:
    """Read the cohort as `survey_cohort` does, and prepare every scan, so that a study finds it in the cache.

    Without `folds`, data that have their own split are checked for `train`, and others for `study`.
    """
    findings = Findings()
    summary: dict[str, str] = {}
    with findings.collecting():
        cohort = survey_cohort(data, findings, need_labels=False, **reading)
        summary |= _describe_cohort(cohort)
        if cohort.split is None or cohort.folds is not None:
            folds = folds or DEFAULT_FOLDS
        findings.notes += filter(None, [subject_request(cohort, folds)])
        if len(cohort):
            samples, groups = open_cohort(cohort, settings, findings, jobs=jobs)
            findings.problems += split_problems(cohort, groups, folds)
            summary |= _describe_samples(samples) if len(samples) else {}
    return CohortCheck(summary, findings.notes, findings.problems)


def open_cohort(
    cohort: Cohort,
    settings: ScanSettings,
    findings: Findings,
    image_size: int | None = None,
    jobs: int | None = None,
    preprocessing: Preprocessing | None = None,
) -> tuple[Samples, np.ndarray]:
    """The usable samples, and each row's group. All that deserves a look goes into `findings`."""
    if cohort.subjects is not None:
        if cohort.split is not None:
            findings.note_each(
                "Subjects in several parts of the split, whom `train` keeps only in the last",
                differing(cohort.subjects, cohort.split),
            )
        findings.note_each(
            "Subjects whose class changes between scans", differing(cohort.subjects, cohort.labels)
        )
    samples, rows = survey_samples(cohort, settings, findings, image_size, jobs, preprocessing)
    digests = dict(zip(rows, samples.digests, strict=True))
    findings.notes += samples.notes
    findings.note_each("Copies of one scan, which count as one subject", _copies(cohort, digests))
    return samples, cohort_groups(cohort, digests)


def describe_fits(scans: Sequence[PreparedScan]) -> str:
    """One line on the registrations; empty if there were none."""
    fits, poor = [scan.fit for scan in scans if scan.fit is not None], sum(scan.poor_fit for scan in scans)
    return f"median {np.median(fits):.2f}, lowest {min(fits):.2f}, {poor} poor" if fits else ""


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
        if fits := describe_fits(scans):
            summary["Registration fit"] = fits
            summary["Skull-stripped"] = f"{sum(scan.skull_stripped for scan in scans)} of {len(scans)}"
    copied = sum(count > 1 for count in Counter(samples.digests).values())
    return summary | {"Duplicates": f"{copied:,} with copies" if copied else "none"}


def _copies(cohort: Cohort, digests: dict[int, str]) -> list[str]:
    counts = Counter(digests.values())
    groups = defaultdict(list)
    for row, digest in digests.items():
        if counts[digest] > 1:
            groups[digest].append(row)
    return [
        " = ".join(cohort.names[row] for row in group)
        + (" (with different labels)" if len(set(cohort.labels[group])) > 1 else "")
        for group in groups.values()
    ]
