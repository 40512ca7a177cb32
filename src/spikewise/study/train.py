"""`train`: fit one model on one split, and score its test part once."""

from dataclasses import replace

import numpy as np

from spikewise.errors import SpikewiseError
from spikewise.inference.model_file import save_model
from spikewise.progress import note
from spikewise.study.certifying import certify
from spikewise.study.dataset import Source
from spikewise.study.facts import describe_methods, describe_model, sizes
from spikewise.study.folder import RunFolder
from spikewise.study.held_out import HeldOut
from spikewise.study.jobs import MODEL_FILE, NetworkJob
from spikewise.study.loading import load_to_train
from spikewise.study.results import write_findings, write_results
from spikewise.study.settings import Settings
from spikewise.study.workers import Workers


def run_training(source: Source, settings: Settings, folder: RunFolder, workers: Workers) -> None:
    design, name = settings.design, settings.only_network
    dataset = load_to_train(source, settings, workers)
    split, notes = dataset.single_split(design)
    scored = np.union1d(split.validation, split.test)
    if not len(scored):
        raise SpikewiseError(
            f"{source.data} has no validation or test part, so nothing could be scored. "
            "Add one, or --set a validation_fraction above 0."
        )
    plan = settings.plan(name, dataset.samples.shape, len(split.train), len(dataset.cohort.classes))
    job = NetworkJob(
        folder.job(name), dataset, replace(split, test=scored), design.seed, plan, keeps_model=True
    )

    at_once = workers.at_once([job])
    folder.begin("train", dataset.fingerprint, settings.resolved([plan], [name]))
    notes = write_findings(folder.path, dataset, notes)
    note(
        f"Training {name} on {len(split.train)} {dataset.noun}, "
        f"with {len(split.validation)} for validation and {len(split.test)} for the test."
    )
    workers.run([job], at_once)

    saved, scores = job.saved_model(), job.scores()
    methods = describe_methods(dataset, design, {"train": split}, plan)
    if len(split.test):  # certifying reads no label and changes nothing, so the test part may serve too
        untouched = scores.select(split.test if methods.picks_epoch else scored)
        certificate = certify(untouched.logits, dataset.groups[untouched.indices], saved.threshold)
        saved = replace(saved, certificate=certificate)
    save_model(folder.path / MODEL_FILE, saved)
    shipped = describe_model(
        saved,
        calibrated_on="validation" if len(split.validation) else None,
        sizes=sizes("train", split),
        kept_epoch=scores.details.kept_epoch,
    )
    validation, test = (
        HeldOut(dataset, {fold: scores.select(indices)}) if len(indices) else None
        for fold, indices in (("val", split.validation), ("test", split.test))
    )
    if test:
        write_results(
            folder.path, {name: test}, "test", notes, design.label, methods, shipped, validation=validation
        )
    elif validation:
        write_results(folder.path, {name: validation}, "validation", notes, design.label, methods, shipped)
