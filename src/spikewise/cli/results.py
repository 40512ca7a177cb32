"""Printing what a run found and what it wrote."""

import textwrap
from pathlib import Path

from typer import echo

from spikewise.report import wording
from spikewise.report.page import REPORT_FILE, write_report, write_sweep_report

_WIDTH = 100
_OUTPUTS = (
    REPORT_FILE,
    *("metrics.json", "validation.json", "predictions.csv", "models.csv", "exits.csv", "model.safetensors"),
    *("sweep.csv", "runs.csv", "sweep.svg", "attention.csv", "attention.svg", "fits.csv", "config.toml"),
)


def report_run(folder: Path) -> None:
    summary = write_report(folder)
    columns = {name: model.metrics for name, model in summary.models.items()}
    if summary.validation:
        columns = {"validation (optimistic)": summary.validation, "test": columns[summary.default]}
    rows = [
        [
            title,
            *(f"{wording.point(m[key], key)} ({wording.interval(m[key], key)})" for m in columns.values()),
        ]
        for key, title in wording.METRICS.items()
    ]
    _print_table([["", *columns], *rows])
    caveats = [wording.SYNTHETIC] if summary.synthetic else []
    _conclude([wording.headline(summary), *wording.answer(summary), *caveats], folder)


def report_sweep(folder: Path) -> None:
    summary, keys = write_sweep_report(folder), ("auc", "balanced_accuracy", "accuracy", "mean_steps")
    rows = [[v.name, *(wording.spread(v.metrics[key], key) for key in keys)] for v in summary.variants]
    _print_table([[", ".join(summary.keys), *(wording.METRICS[key] for key in keys)], *rows])
    _conclude([wording.sweep_headline(summary), *wording.sweep_answer(summary)], folder)


def _print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["   ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]
    echo("".join(f"\n{line.rstrip()}" for line in lines) + "\n")


def _conclude(paragraphs: list[str], folder: Path) -> None:
    for paragraph in paragraphs:
        echo(textwrap.fill(paragraph, _WIDTH, break_on_hyphens=False))
    others = ", ".join(name for name in _OUTPUTS[1:] if (folder / name).exists())
    echo(f"\nWrote {folder / REPORT_FILE}, and beside it {others}.")
