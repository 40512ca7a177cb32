"""`evaluate`: score a finished model on another cohort, and certify its early exit there."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from spikewise.inference.certificate import Certificate
from spikewise.inference.model_file import load_model, save_model
from spikewise.progress import note
from spikewise.study.certifying import certify
from spikewise.study.config import Config
from spikewise.study.dataset import READING_KEYS, Source
from spikewise.study.facts import describe_methods, describe_model
from spikewise.study.folder import RunFolder
from spikewise.study.held_out import HeldOut
from spikewise.study.loading import load_to_score
from spikewise.study.results import write_findings, write_results
from spikewise.study.scores import score_network
from spikewise.study.settings import Design, Settings

CERTIFIED_FILE = "certified.safetensors"


class Evaluation(NamedTuple):
    """Without labels there are no results, only the certificate and, if that holds, the certified copy."""

    has_results: bool
    certificate: Certificate
    certified_copy: Path | None


def run_evaluation(
    model_file: Path,
    source: Source,
    settings: Settings,
    folder: RunFolder,
    jobs: int | None,
    device: torch.device,
) -> Evaluation:
    saved, reading = load_model(model_file), settings.design.model_dump(include=READING_KEYS)
    design = Design.model_validate(reading)
    dataset = load_to_score(source, design, saved, model_file, jobs)
    cohort, unseen, notes = dataset.cohort, dataset.unseen, []
    if cohort.subjects is None:
        notes.append(
            "The data name no subjects, so each sample counts as one person in the intervals, and none "
            "counts towards a certificate. Name their column with --subject, or pass --subject path."
        )
    model_hash = hashlib.sha256(model_file.read_bytes()).hexdigest()
    folder.begin("evaluate", dataset.fingerprint + model_hash, Config(reading))
    notes = write_findings(folder.path, dataset, notes)
    note(f"Scoring {saved.name} on {len(unseen)} {dataset.noun}.")
    scores = score_network(saved, dataset.samples, unseen, device, shown=True)

    untouched = scores.select(unseen[:0] if cohort.subjects is None else unseen)
    certificate = certify(untouched.logits, dataset.groups[untouched.indices], saved.threshold, tighten=True)
    copy = folder.path / CERTIFIED_FILE if certificate.status == "certified" else None
    if copy:
        save_model(copy, replace(saved, threshold=certificate.threshold, certificate=certificate))
    elif saved.certificate and saved.certificate.status == "certified" and certificate.status == "too_few":
        certificate = saved.certificate
    if cohort.classes:
        write_results(
            folder.path,
            {saved.name: HeldOut(dataset, {"external": scores})},
            "external",
            notes,
            design.label,
            describe_methods(dataset, design, {}, None),
            describe_model(saved, certificate=certificate, certified_copy=copy and copy.name),
        )
    return Evaluation(bool(cohort.classes), certificate, copy)
