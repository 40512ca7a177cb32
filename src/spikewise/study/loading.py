"""Loading a cohort for a run: the checks of `check`, with every problem in one error."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from spikewise.data.bids import is_bids
from spikewise.data.checks import open_cohort
from spikewise.data.cohort import Cohort
from spikewise.data.findings import Findings
from spikewise.data.groups import cohort_groups, split_problems, subject_request
from spikewise.data.preprocessing import Preprocessing
from spikewise.data.samples import pack_images
from spikewise.data.tables import is_table
from spikewise.errors import SpikewiseError
from spikewise.inference.model_file import SavedModel
from spikewise.progress import note
from spikewise.study.dataset import Dataset, Source
from spikewise.study.initial import weights_hash
from spikewise.study.settings import Design, Settings
from spikewise.study.workers import Workers


def load_to_train(source: Source, settings: Settings, workers: Workers, folds: int | None = None) -> Dataset:
    """A cohort that can be cross-validated or, without `folds`, be split once."""
    findings, initial = Findings(), settings.initial
    # The new model learns the scale of its own scans.
    preprocessing = initial.preprocessing.model_copy(update={"peaks": None}) if initial else None
    cohort = source.survey(_with_contrasts(settings.design, source, preprocessing), findings)
    if request := subject_request(cohort, folds):
        findings.problems.append(f"{source.data}: {request}")
    if request or not _is_readable(cohort):
        findings.raise_problems()
    if cohort.kind == "scans":  # preparing them can take an hour, so say now what is already known
        if known := findings.problems + split_problems(cohort, cohort_groups(cohort, {}), folds):
            note(f"This run cannot start. {known[0]}\nChecking the scans too, to list every problem.")
        else:
            _require_trainable(cohort, settings, workers)
    image_size = settings.design.image_size
    samples, groups = open_cohort(cohort, settings.scans, findings, image_size, workers.count, preprocessing)
    findings.problems += split_problems(cohort, groups, folds)
    findings.raise_problems()
    dataset = Dataset(cohort, pack_images(samples, workers.count), groups, tuple(findings.notes))
    return _mark_seen(dataset, initial, str(settings.design.init), source) if initial else dataset


def load_to_score(source: Source, design: Design, saved: SavedModel, file: Path, jobs: int | None) -> Dataset:
    """A cohort in a finished model's classes, or in none, prepared as that model's samples were."""
    findings, preprocessing = Findings(), saved.preprocessing
    design = _with_contrasts(design, source, preprocessing)
    cohort = source.survey(design, findings, known_classes=saved.classes, need_labels=False)
    if not cohort.classes and cohort.subjects is None:
        findings.problems.append(
            f"{source.data} names no subjects, but a certificate counts people. Name their column with "
            "--subject COLUMN, or pass --subject path if every scan is another person."
        )
    if not _is_readable(cohort):
        findings.raise_problems()
    if design.positive is None:
        cohort = replace(cohort, positive=saved.positive)
    samples, groups = open_cohort(cohort, preprocessing.scans, findings, None, jobs, preprocessing)
    findings.raise_problems()
    dataset = Dataset(cohort, pack_images(samples, jobs), groups, tuple(findings.notes))
    return _mark_seen(dataset, saved, str(file), source)


def _with_contrasts(design: Design, source: Source, preprocessing: Preprocessing | None) -> Design:
    if preprocessing and design.channels is None and (is_table(source.data) or is_bids(source.data)):
        return design.model_copy(update={"channels": preprocessing.channels})
    return design


def _mark_seen(dataset: Dataset, saved: SavedModel, file: str, source: Source) -> Dataset:
    copies = np.flatnonzero([digest in saved.digests for digest in dataset.samples.digests])
    seen, notes = np.flatnonzero(dataset.linked_to(copies)), dataset.notes
    if len(seen) == len(dataset.cohort):
        raise SpikewiseError(
            f"{file} was trained on every subject of {source.data}, so a score would mean nothing. "
            "Use another cohort; the model's own report has the held-out result for this one."
        )
    if len(seen):
        left_out = (
            f"Left out {len(seen)} of {len(dataset.cohort)} {dataset.noun} from all scoring, because {file} "
            f"was trained on them or on the same subject: {dataset.list_names(seen)}."
        )
        notes = (left_out, *notes)
    return replace(dataset, notes=notes, seen=seen, seen_by=weights_hash(saved))


def _is_readable(cohort: Cohort) -> bool:
    """If not, the command itself is most likely at fault, and opening the scans would only cost time."""
    return bool(len(cohort)) and len(cohort.classes) > 1


def _require_trainable(cohort: Cohort, settings: Settings, workers: Workers) -> None:
    if settings.design.image_size:
        raise SpikewiseError(
            "image_size applies to 2D images, but these are scans. Use --voxel-size instead."
        )
    shape = (max(1, len(cohort.channels)), *settings.scans.shape)
    for name in settings.networks:
        plan = settings.plan(name, shape, len(cohort), len(cohort.classes))
        workers.check_memory(plan, len(cohort))
