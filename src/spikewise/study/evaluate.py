"""`evaluate`: score a finished model on another cohort."""

import hashlib
from pathlib import Path

import numpy as np

from spikewise.errors import SpikewiseError
from spikewise.inference.model_file import load_model
from spikewise.progress import note
from spikewise.study.config import Config
from spikewise.study.dataset import Source
from spikewise.study.folder import RunFolder
from spikewise.study.held_out import HeldOut
from spikewise.study.loading import load_to_score
from spikewise.study.results import write_findings, write_results
from spikewise.study.scores import score_network
from spikewise.study.settings import Settings

_READING_KEYS = {"label", "subject", "positive", "channels"}


def run_evaluation(
    model_file: Path, source: Source, settings: Settings, folder: RunFolder, jobs: int | None
) -> None:
    saved, design = load_model(model_file), settings.design.model_copy(update={"fold_column": None})
    dataset = load_to_score(source, design, saved, jobs)
    seen = dataset.linked_to(np.flatnonzero([digest in saved.digests for digest in dataset.samples.digests]))
    if seen.all():
        raise SpikewiseError(
            f"{model_file} was trained on every subject of {source.data}, so a score would mean nothing. "
            "Evaluate it on another cohort; its own report has the held-out result for this one."
        )
    notes = []
    if seen.any():
        notes.append(
            f"Left out {seen.sum()} of {len(seen)} {dataset.noun}, because the model was trained on them or "
            f"on the same subject: {dataset.list_names(np.flatnonzero(seen))}."
        )
    if dataset.cohort.subjects is None:
        notes.append("The data name no subjects, so each sample counts as one person.")

    model_hash = hashlib.sha256(model_file.read_bytes()).hexdigest()
    folder.begin(
        "evaluate", dataset.fingerprint + model_hash, Config(design.model_dump(include=_READING_KEYS))
    )
    notes = write_findings(folder.path, dataset, notes)
    note(f"Scoring {saved.name} on {np.sum(~seen)} {dataset.noun}.")
    scores = score_network(saved.model, saved.threshold, dataset.samples, np.flatnonzero(~seen))
    write_results(
        folder.path, {saved.name: HeldOut(dataset, {"external": scores})}, "external", notes, design.label
    )
