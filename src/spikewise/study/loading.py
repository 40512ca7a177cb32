"""Loading a cohort for a run: the checks of `check`, with every problem in one error."""

from dataclasses import replace

from spikewise.data.bids import is_bids
from spikewise.data.checks import open_cohort
from spikewise.data.cohort import Cohort
from spikewise.data.findings import Findings
from spikewise.data.groups import cohort_groups, split_problems, subject_request
from spikewise.data.samples import pack_images
from spikewise.data.tables import is_table
from spikewise.errors import SpikewiseError
from spikewise.inference.model_file import SavedModel
from spikewise.progress import note
from spikewise.study.dataset import Dataset, Source
from spikewise.study.settings import Design, Settings
from spikewise.study.workers import Workers
from spikewise.training.memory import check_memory


def load_to_train(source: Source, settings: Settings, workers: Workers, folds: int | None = None) -> Dataset:
    """A cohort that can be cross-validated or, without `folds`, be split once."""
    findings = Findings()
    cohort = source.survey(settings.design, findings)
    if request := subject_request(cohort, folds):
        findings.problems.append(f"{source.data}: {request}")
    if request or not _is_readable(cohort):
        findings.raise_problems()
    if cohort.kind == "scans":  # preparing them can take an hour, so say now what is already known
        if known := findings.problems + split_problems(cohort, cohort_groups(cohort, {}), folds):
            note(f"This run cannot start. {known[0]}\nChecking the scans too, to list every problem.")
        else:
            _require_trainable(cohort, settings, workers)
    samples, groups = open_cohort(cohort, settings.scans, findings, settings.design.image_size, workers.count)
    findings.problems += split_problems(cohort, groups, folds)
    findings.raise_problems()
    return Dataset(cohort, pack_images(samples, workers.count), groups, tuple(findings.notes))


def load_to_score(source: Source, design: Design, saved: SavedModel, jobs: int | None) -> Dataset:
    """A cohort in a finished model's classes, prepared as that model's samples were."""
    findings, preprocessing = Findings(), saved.preprocessing
    if design.channels is None and (is_table(source.data) or is_bids(source.data)):
        design = design.model_copy(update={"channels": preprocessing.channels})
    cohort = source.survey(design, findings, saved.classes)
    if not _is_readable(cohort):
        findings.raise_problems()
    if design.positive is None:
        cohort = replace(cohort, positive=saved.positive)
    samples, groups = open_cohort(cohort, preprocessing.scans, findings, None, jobs, preprocessing)
    findings.raise_problems()
    return Dataset(cohort, pack_images(samples, jobs), groups, tuple(findings.notes))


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
        check_memory(name, plan.settings, plan.recipe, len(cohort), workers.device)
