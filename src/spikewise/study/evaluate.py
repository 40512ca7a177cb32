"""`evaluate`: score a finished model on another cohort."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from spikewise.data.cohort import Cohort
from spikewise.errors import SpikewiseError
from spikewise.inference.model_file import SavedModel, load_model
from spikewise.progress import note
from spikewise.study.config import Config
from spikewise.study.dataset import Dataset, Source
from spikewise.study.folder import RunFolder
from spikewise.study.held_out import HeldOut
from spikewise.study.results import write_results
from spikewise.study.scores import score_network
from spikewise.study.settings import Settings

_READING_KEYS = {"label", "subject", "positive", "channels"}


def run_evaluation(
    model_file: Path, source: Source, settings: Settings, folder: RunFolder, jobs: int | None
) -> None:
    saved, design = load_model(model_file), settings.design.model_copy(update={"fold_column": None})
    cohort = _in_model_classes(source.read(design), saved, keep_positive=design.positive is not None)
    dataset = Dataset.load(cohort, settings.scans, jobs, preprocessing=saved.preprocessing)
    seen = dataset.linked_to(np.flatnonzero([digest in saved.digests for digest in dataset.samples.digests]))
    if seen.all():
        raise SpikewiseError(
            f"{model_file} was trained on every subject of {source.data}, so a score would mean nothing. "
            "Evaluate it on another cohort; its own report has the held-out result for this one."
        )
    notes = dataset.notes
    if seen.any():
        notes.append(
            f"Left out {seen.sum()} of {len(seen)} {dataset.noun}, because the model was trained on them or "
            f"on the same subject: {dataset.list_names(np.flatnonzero(seen))}."
        )
    if cohort.subjects is None:
        notes.append("No column names the subject, so each row counts as one person. --subject names one.")

    model_hash = hashlib.sha256(model_file.read_bytes()).hexdigest()
    folder.begin(
        "evaluate", dataset.fingerprint + model_hash, Config(design.model_dump(include=_READING_KEYS)), notes
    )
    note(f"Scoring {saved.name} on {np.sum(~seen)} {dataset.noun}.")
    scores = score_network(saved.model, saved.threshold, dataset.samples, np.flatnonzero(~seen))
    write_results(
        folder.path, {saved.name: HeldOut(dataset, {"external": scores})}, "external", notes, design.label
    )


def _in_model_classes(cohort: Cohort, saved: SavedModel, keep_positive: bool) -> Cohort:
    """Number the cohort's classes as the model's outputs are, by name."""
    outputs = {name.casefold(): index for index, name in enumerate(saved.classes)}
    outputs |= {name: index for index, name in enumerate(saved.classes)}
    numbers = np.array([outputs.get(name, outputs.get(name.casefold(), -1)) for name in cohort.classes])
    if (numbers < 0).any():
        raise SpikewiseError(
            f"The cohort has the class {cohort.classes[numbers.argmin()]}, but the model knows only "
            f"{', '.join(saved.classes[:20])}. Rename the labels, remove those rows or check --label."
        )
    chosen = keep_positive and saved.positive is not None
    positive = int(numbers[cohort.positive]) if chosen else saved.positive
    return replace(cohort, labels=numbers[cohort.labels], classes=saved.classes, positive=positive)
