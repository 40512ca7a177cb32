"""`sweep`: train each combination of some settings with several seeds, and compare them on validation."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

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
from spikewise.study.loading import load_to_train
from spikewise.study.results import write_findings
from spikewise.study.settings import Design, Settings
from spikewise.study.splits import Split
from spikewise.study.summary import BASELINES, Spread, SweepSummary, Variant
from spikewise.study.workers import Workers

MAX_RUNS = 10_000
_SWEEPABLE_DESIGN = {"models", "image_size"}
_ATTENTION_COLUMNS = ["f_q", "f_k", "f_v", "f_attn", "k", "b"]


class _Choice(NamedTuple):
    """One combination of the swept values: as text, as settings, and the network that it trains."""

    values: dict[str, str]
    settings: Settings
    model: str


def run_sweep(source: Source, config: Config, folder: RunFolder, workers: Workers) -> None:
    choices = list(_choices(config))
    settings, design = choices[0].settings, choices[0].settings.design
    datasets: dict[tuple[ScanSettings, int | None], Dataset] = {}

    def load(settings: Settings) -> Dataset:
        key = settings.scans, settings.design.image_size
        if key not in datasets:
            datasets[key] = load_to_train(source, settings, workers)
        return datasets[key]

    first = load(settings)
    outer, split_notes = first.single_split(design)
    if not len(outer.validation):
        raise SpikewiseError("A sweep compares on the validation part. --set a validation_fraction above 0.")
    # The validation part scores the variants, so their epochs and thresholds are chosen on another.
    split = Split(*first.keep_validation(outer.train, design), outer.validation)

    def seeded_jobs(number: int, choice: _Choice) -> list[NetworkJob]:
        dataset = load(choice.settings)
        plan = choice.settings.plan(
            choice.model, dataset.samples.shape, len(outer.train), len(first.cohort.classes)
        )
        return [
            NetworkJob(folder.job(f"{number}-{seed}"), dataset, split, seed, plan, probes_attention=True)
            for seed in range(design.seed, design.seed + design.seeds)
        ]

    runs = [seeded_jobs(number, choice) for number, choice in enumerate(choices, 1)]
    jobs = [job for same_choice in runs for job in same_choice]
    resolved = settings.resolved([job.plan for job in jobs], settings.networks)
    for key, values in config.sweep.items():
        resolved.set(key, *values)

    at_once = workers.at_once(jobs)
    folder.begin("sweep", first.fingerprint, resolved)
    notes = write_findings(folder.path, first, split_notes)
    note(f"Training {len(jobs)} runs of {len(choices)} variants on {len(split.train)} {first.noun}.")
    workers.run(jobs, at_once)

    variants, tables = zip(*map(_measure, (choice.values for choice in choices), runs), strict=True)
    summary = SweepSummary(
        keys=list(choices[0].values),
        seeds=design.seeds,
        noun=first.noun,
        scored=len(split.test),
        notes=notes,
        variants=list(variants),
    )
    write_table(pd.concat(tables), folder.path / "runs.csv")
    _write_tables(folder.path, summary)
    summary.save(folder.path)


def _choices(config: Config) -> Iterator[_Choice]:
    if not config.sweep:
        raise SpikewiseError("Nothing is swept. Give a setting several values, as in --set alpha=0,0.3,1.")
    if fixed := sorted(config.sweep.keys() & Design.model_fields.keys() - _SWEEPABLE_DESIGN):
        raise SpikewiseError(
            f"{fixed[0]} cannot be swept, because all variants are compared on the same samples and seeds. "
            "Give it one value; --seeds N sets the number of seeds."
        )
    combinations = math.prod(map(len, config.sweep.values()))
    # Swept models share their settings as the models of one study do.
    models = {"models": config.sweep["models"]} if "models" in config.sweep else {}
    for combination in product(*config.sweep.values()):
        values = dict(zip(config.sweep, combination, strict=True))
        settings = Settings(Config(config.values | values | models, config.per_model))
        if values.get("models") in BASELINES:
            raise SpikewiseError(
                f"A sweep trains networks only. Compare with {values['models']} in `spikewise study`."
            )
        if combinations * settings.design.seeds > MAX_RUNS:
            raise SpikewiseError(f"This sweep has over {MAX_RUNS:,} runs. Sweep fewer values or seeds.")
        text = {"model" if key == "models" else key: str(value) for key, value in values.items()}
        yield _Choice(text, settings, text.get("model") or settings.only_network)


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
