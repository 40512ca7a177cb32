"""Writing a run's predictions, metrics and tables."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spikewise.data.folders import readable
from spikewise.data.groups import groups_per_class
from spikewise.data.tables import write_table
from spikewise.progress import note
from spikewise.study.breakdowns import break_down
from spikewise.study.dataset import Dataset
from spikewise.study.fits import write_fits
from spikewise.study.folder import write_json
from spikewise.study.held_out import HeldOut
from spikewise.study.summary import (
    BASELINES,
    COVARIATES,
    ClassCount,
    Covariate,
    Estimate,
    LayerRate,
    Methods,
    Metrics,
    Part,
    Shipped,
    Summary,
)

_SHOWN_NOTES, _SHOWN_CHARACTERS = 20, 400


def write_findings(folder: Path, dataset: Dataset, more: Sequence[str]) -> list[str]:
    """Record the fits, and show the notes while there is time to act. Returns them for the report."""
    notes = [*write_fits(folder, dataset), *more, *map(readable, dataset.notes)]
    for text in notes[:_SHOWN_NOTES]:
        note(textwrap.shorten(text, _SHOWN_CHARACTERS, placeholder=" ... (the report will list all)"))
    if len(notes) > _SHOWN_NOTES:
        note(f"The report will list {len(notes) - _SHOWN_NOTES} more notes.")
    return notes


def write_results(
    folder: Path,
    models: Mapping[str, HeldOut],
    part: Part,
    notes: Sequence[str],
    label: str | None,
    methods: Methods,
    shipped: Shipped | None,
    *,
    validation: HeldOut | None = None,
    synthetic: bool = False,
) -> None:
    """Write all that follows from the `models`' answers. The first is the default model."""
    default, first = next(iter(models.items()))
    cohort = first.dataset.cohort
    trouble = [
        f"{name}, fold {fold}: {text}" if len(held.folds) > 1 else text
        for name, held in models.items()
        for fold, scores in held.folds.items()
        for text in scores.details.notes
    ]
    summary = Summary(
        part=part,
        folds=len(first.folds),
        synthetic=synthetic,
        noun=first.dataset.noun,
        label=label,
        classes=_count_classes(first),
        positive=None if cohort.positive is None else cohort.classes[cohort.positive],
        subjects=len(np.unique(first.dataset.groups[first.indices])),
        notes=[*notes, *trouble],
        default=default,
        models={name: held.summary(first) for name, held in models.items()},
        validation=validation.metrics if validation else None,
        breakdowns=[break_down(column, models) for column in cohort.subgroups],
        covariates=_covariates(first.dataset) if COVARIATES in models else [],
        firing_rates=_firing_rates(first),
        shipped=shipped,
        methods=methods,
    )
    write_table(_predictions(models), folder / "predictions.csv")
    metrics = {name: model.metrics for name, model in summary.models.items()}
    _write_metrics(folder / "metrics.json", metrics)
    if summary.validation:
        _write_metrics(folder / "validation.json", {default: summary.validation})
    write_table(_comparison(metrics), folder / "models.csv")
    if exits := _exit_rows(summary):
        write_table(pd.DataFrame(exits), folder / "exits.csv")
    summary.save(folder)


def _count_classes(held: HeldOut) -> list[ClassCount]:
    cohort, size = held.dataset.cohort, len(held.dataset.cohort.classes)
    samples, scored = (np.bincount(labels, minlength=size) for labels in (cohort.labels, held.labels))
    subjects = groups_per_class(cohort.labels, held.dataset.groups, size)
    return [
        ClassCount(name=name, samples=samples[k], subjects=subjects[k], scored=scored[k])
        for k, name in enumerate(cohort.classes)
    ]


def _covariates(dataset: Dataset) -> list[Covariate]:
    return [
        Covariate(
            name=column.name,
            kind="categorical" if column.numbers is None else "numeric",
            missing=column.missing.sum(),
        )
        for column in dataset.cohort.covariates
    ]


def _firing_rates(held: HeldOut) -> list[LayerRate]:
    rates = pd.DataFrame(scores.details.firing_rates for scores in held.folds.values())
    return [LayerRate(name=str(name), rate=rate) for name, rate in rates.mean().items()]


def _predictions(models: Mapping[str, HeldOut]) -> pd.DataFrame:
    table = pd.concat({name: held.predictions() for name, held in models.items()}, names=["model"])
    table = table.reset_index("model")
    table["uncertainty"] = table["uncertainty"].mask(table["model"].isin(BASELINES))  # they have no evidence
    return table


def _fields(value: Estimate | None) -> dict[str, float | None]:
    return value.model_dump() if value else dict.fromkeys(Estimate.model_fields)


def _write_metrics(path: Path, models: Mapping[str, Metrics]) -> None:
    content = {name: {key: _fields(value) for key, value in row.items()} for name, row in models.items()}
    write_json(path, {"default": next(iter(models)), "models": content})


def _comparison(models: Mapping[str, Metrics]) -> pd.DataFrame:
    """VT-SNN's Table 1."""
    rows = [
        {"model": name}
        | {
            metric if field == "value" else f"{metric}_{field}": number
            for metric, value in metrics.items()
            for field, number in _fields(value).items()
        }
        for name, metrics in models.items()
    ]
    return pd.DataFrame(rows)


def _exit_rows(summary: Summary) -> list[dict[str, Any]]:
    """VT-SNN's Figure 3."""
    return [
        {"model": name, **point.model_dump(exclude={"exits"})}
        | {f"exits_at_{step}": count for step, count in enumerate(point.exits, 1)}
        for name, model in summary.models.items()
        for point in model.exit_points
    ]
