"""`sweep`: train each combination of some settings with several seeds, and compare them on validation."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from spikewise.data.prepare import ScanSettings
from spikewise.data.tables import write_table
from spikewise.errors import SpikewiseError
from spikewise.progress import note
from spikewise.study.config import Config
from spikewise.study.dataset import Dataset, Source
from spikewise.study.folder import RunFolder
from spikewise.study.held_out import HeldOut
from spikewise.study.jobs import NetworkJob
from spikewise.study.settings import Design, Settings
from spikewise.study.splits import Split
from spikewise.study.summary import Spread, SweepSummary, Variant
from spikewise.study.workers import Workers

MAX_RUNS = 10_000
_SWEEPABLE_DESIGN = {"models", "image_size"}
_ATTENTION_COLUMNS = ["f_q", "f_k", "f_v", "f_attn", "k", "b"]


def run_sweep(source: Source, config: Config, folder: RunFolder, workers: Workers) -> None:
    variants = list(_variants(config))
    design = variants[0][1].design
    cohort = source.read_to_split(design)

    @cache
    def load(scans: ScanSettings, image_size: int | None) -> Dataset:
        return Dataset.load(cohort, scans, workers.count, image_size)

    datasets = [load(settings.scans, settings.design.image_size) for _, settings in variants]
    outer, split_notes = datasets[0].single_split(design)
    if not len(outer.validation):
        raise SpikewiseError("A sweep compares on the validation part. --set a validation_fraction above 0.")
    # The validation part scores the variants, so their epochs and thresholds are chosen on another.
    split = Split(*datasets[0].keep_validation(outer.train, design), outer.validation)
    runs = []
    for number, ((_, settings), dataset) in enumerate(zip(variants, datasets, strict=True), 1):
        plan = settings.plan(
            settings.only_network, dataset.samples.shape, len(outer.train), len(cohort.classes)
        )
        seeds = range(design.seed, design.seed + design.seeds)
        runs.append(
            [
                NetworkJob(folder.job(f"{number}-{seed}"), dataset, split, seed, plan, probes_attention=True)
                for seed in seeds
            ]
        )
    # Seed by seed, so that an early stop has treated the variants alike.
    jobs = [job for same_seed in zip(*runs, strict=True) for job in same_seed]

    at_once = workers.at_once(jobs)
    resolved = variants[0][1].resolved([job.plan for job in jobs], variants[0][1].models)
    for key, values in config.sweep.items():
        resolved.set(key, *values)
    notes, noun = [*datasets[0].notes, *split_notes], datasets[0].noun
    folder.begin("sweep", datasets[0].fingerprint, resolved, notes)
    note(f"Training {len(variants)} variants with {design.seeds} seeds each on {len(split.train)} {noun}.")
    workers.run(jobs, at_once)

    outcomes = [_measure(values, jobs) for (values, _), jobs in zip(variants, runs, strict=True)]
    summary = SweepSummary(
        keys=list(variants[0][0]),
        seeds=design.seeds,
        noun=noun,
        scored=len(split.test),
        notes=notes,
        variants=[variant for variant, _ in outcomes],
    )
    write_table(pd.concat(table for _, table in outcomes), folder.path / "runs.csv")
    _write_tables(folder.path, summary)
    summary.save(folder.path)


def _variants(config: Config) -> Iterator[tuple[dict[str, str], Settings]]:
    """Each combination's values as text, and its settings."""
    if not config.sweep:
        raise SpikewiseError("Nothing is swept. Give a setting several values, as in --set alpha=0,0.3,1.")
    if fixed := sorted(config.sweep.keys() & Design.model_fields.keys() - _SWEEPABLE_DESIGN):
        raise SpikewiseError(
            f"{fixed[0]} cannot be swept, because all variants are compared on the same samples and seeds. "
            "Give it one value; --seeds N sets the number of seeds."
        )
    combinations = math.prod(map(len, config.sweep.values()))
    for combination in product(*config.sweep.values()):
        values = dict(zip(config.sweep, combination, strict=True))
        settings = Settings(replace(config, values=config.values | values, sweep={}))
        if combinations * settings.design.seeds > MAX_RUNS:
            raise SpikewiseError(f"This sweep has over {MAX_RUNS:,} runs. Sweep fewer values or seeds.")
        yield {"model" if key == "models" else key: str(value) for key, value in values.items()}, settings


def _measure(values: dict[str, str], jobs: Sequence[NetworkJob]) -> tuple[Variant, pd.DataFrame]:
    """One variant's summary, and its table with a row for each seed."""
    scores = [job.scores() for job in jobs]
    held = [HeldOut(job.dataset, {"val": part}) for job, part in zip(jobs, scores, strict=True)]
    table = pd.DataFrame({name: row[0] for name, row in run.statistics.items()} for run in held)
    layers = [
        pd.DataFrame(part.details.attention, columns=_ATTENTION_COLUMNS, dtype=float) for part in scores
    ]
    variant = Variant.model_validate(
        {
            "values": values,
            "metrics": {name: Spread(mean=column.mean(), sd=column.std()) for name, column in table.items()},
            "attention": pd.concat(layers).groupby(level=0).mean().to_dict("records"),
        }
    )
    return variant, pd.concat([pd.DataFrame(values | {"seed": job.seed} for job in jobs), table], axis=1)


def _write_tables(folder: Path, summary: SweepSummary) -> None:
    rows = [
        variant.values | {"seeds": summary.seeds} | _columns(variant.metrics) for variant in summary.variants
    ]
    write_table(pd.DataFrame(rows), folder / "sweep.csv")
    # Table 4 of the α-XNOR supplement.
    layers = [
        variant.values | {"layer": number} | layer | _columns({"accuracy": variant.metrics["accuracy"]})
        for variant in summary.variants
        for number, layer in enumerate(variant.attention, 1)
    ]
    if layers:
        write_table(pd.DataFrame(layers), folder / "attention.csv")


def _columns(metrics: Mapping[str, Spread]) -> dict[str, Any]:
    return {
        column: value
        for name, spread in metrics.items()
        for column, value in ((name, spread.mean), (f"{name}_sd", spread.sd))
    }
