"""`study`: cross-validate models on the same folds, then fit one for new scans."""

import numpy as np

from spikewise.progress import note
from spikewise.study.dataset import Source
from spikewise.study.folder import RunFolder
from spikewise.study.held_out import HeldOut
from spikewise.study.jobs import Job, LinearJob, NetworkJob
from spikewise.study.linear import cell_width
from spikewise.study.loading import load_to_train
from spikewise.study.results import write_findings, write_results
from spikewise.study.settings import LINEAR, Settings
from spikewise.study.splits import Split
from spikewise.study.workers import Workers


def run_study(
    source: Source, settings: Settings, folder: RunFolder, workers: Workers, *, synthetic: bool = False
) -> None:
    design = settings.design
    dataset = load_to_train(source, settings, workers, design.folds)
    cohort, notes = dataset.cohort, []
    splits, shape, is_scans = dataset.cross_validation(design), dataset.samples.shape, cohort.kind == "scans"
    if cohort.split is not None:
        notes.append("The data's own split is not used: every sample is in the folds. `train` keeps to it.")

    plans = [settings.plan(name, shape, len(cohort), len(cohort.classes)) for name in settings.networks]
    folds: dict[str, list[Job]] = {
        plan.name: [
            NetworkJob(folder.job(f"{plan.name}-{number}"), dataset, split, design.seed, plan)
            for number, split in enumerate(splits.values(), 1)
        ]
        for plan in plans
    }
    if LINEAR in settings.models or (design.models is None and is_scans):
        width = cell_width(shape, settings.scans.voxel_size if is_scans else None)
        folds[LINEAR] = [
            LinearJob(folder.job(f"{LINEAR}-{number}"), dataset, split, design.seed, width)
            for number, split in enumerate(splits.values(), 1)
        ]
    everything = np.arange(len(cohort))
    whole = Split(*dataset.keep_validation(everything, design), everything[:0])
    final = [
        NetworkJob(folder.job("final"), dataset, whole, design.seed, plan, keeps_model=True)
        for plan in plans[:1]
    ]
    jobs = [*final, *(job for model in folds.values() for job in model)]

    at_once = workers.at_once(jobs)
    folder.begin("demo" if synthetic else "study", dataset.fingerprint, settings.resolved(plans, list(folds)))
    notes = write_findings(folder.path, dataset, notes)
    note(f"Cross-validating {', '.join(folds)} on {len(cohort)} {dataset.noun} in {len(splits)} folds.")
    workers.run(jobs, at_once)

    for job in final:
        job.publish_model(folder.path)
    models = {
        name: HeldOut(dataset, {fold: job.scores() for fold, job in zip(splits, model, strict=True)})
        for name, model in folds.items()
    }
    write_results(folder.path, models, "out-of-fold", notes, design.label, synthetic=synthetic)
