"""`study`: cross-validate models on the same folds, then fit one for new scans."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from spikewise.data.groups import differing
from spikewise.inference.model_file import save_model
from spikewise.progress import note
from spikewise.study.calibrating import WIDE_PRIOR, fit_calibration
from spikewise.study.dataset import Source
from spikewise.study.facts import describe_methods, describe_model, sizes
from spikewise.study.folder import RunFolder
from spikewise.study.held_out import HeldOut
from spikewise.study.jobs import MODEL_FILE, CovariatesJob, Job, LinearJob, NetworkJob
from spikewise.study.loading import load_to_train
from spikewise.study.maps import write_group_maps
from spikewise.study.results import write_findings, write_results
from spikewise.study.settings import Settings
from spikewise.study.splits import Split
from spikewise.study.summary import COVARIATES, LINEAR, Shipped
from spikewise.study.workers import Workers

_BASELINE_JOBS: dict[str, type[LinearJob | CovariatesJob]] = {LINEAR: LinearJob, COVARIATES: CovariatesJob}


def run_study(
    source: Source, settings: Settings, folder: RunFolder, workers: Workers, *, synthetic: bool = False
) -> None:
    design = settings.design
    dataset = load_to_train(source, settings, workers, design.folds)
    cohort, notes = dataset.cohort, []
    splits, shape = dataset.cross_validation(design), dataset.samples.shape
    if cohort.split is not None:
        notes.append("The data's own split is not used: every sample is in the folds. `train` keeps to it.")
    if cohort.site and cohort.folds is not None:
        notes.append("The folds are those of the fold column, so they need not leave a site out.")
    elif cohort.site and (travellers := differing(dataset.groups, cohort.site.text)):
        notes.append(
            f"{len(travellers)} subjects were scanned at several sites. Each is scored with their first "
            "site, and no fold learns from a scan of the sites that it leaves out."
        )

    plans = [settings.plan(name, shape, len(cohort), len(cohort.classes)) for name in settings.networks]
    folds: dict[str, list[Job]] = {
        plan.name: [
            NetworkJob(
                folder.job(f"{plan.name}-{number}"),
                dataset,
                split,
                design.seed,
                plan,
                draws_maps=plan is plans[0],
            )
            for number, split in enumerate(splits.values(), 1)
        ]
        for plan in plans
    }
    for name in settings.baselines:
        folds[name] = [
            _BASELINE_JOBS[name](folder.job(f"{name}-{number}"), dataset, split, design.seed)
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

    models = {
        name: HeldOut(dataset, {fold: job.scores() for fold, job in zip(splits, model, strict=True)})
        for name, model in folds.items()
    }
    write_group_maps(folder.path, [job.folder for job in jobs], dataset)
    shipped = _publish(final[0], models[plans[0].name], folder.path) if final else None
    folds_by = "column" if cohort.folds is not None else "site" if cohort.site else "subject"
    methods = describe_methods(dataset, design, splits, next(iter(plans), None), folds_by)
    write_results(
        folder.path, models, "out-of-fold", notes, design.label, methods, shipped, synthetic=synthetic
    )


def _publish(final: NetworkJob, held: HeldOut, folder: Path) -> Shipped:
    """Write the final model, calibrated on the folds' answers: far more than its own validation part gave.

    A fold cannot do the same, since the other folds' models have learned from its labels.
    """
    saved, details = final.saved_model(), final.scores().details
    saved = replace(
        saved,
        calibration=fit_calibration(held.at_exit(saved.threshold), held.labels, held.groups, WIDE_PRIOR),
    )
    save_model(folder / MODEL_FILE, saved)
    return describe_model(
        saved,
        calibrated_on="out-of-fold",
        sizes=sizes("final", final.split),
        kept_epoch=details.kept_epoch,
        refitted=details.refitted,
    )
