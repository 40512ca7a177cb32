"""Printing what a run found and what it wrote."""

import textwrap
from pathlib import Path

from typer import echo

from spikewise.progress import note
from spikewise.report import short, wording
from spikewise.report.page import REPORT_FILE, write_report, write_sweep_report

_WIDTH = 100


def report_run(folder: Path) -> None:
    note("Writing the report.")
    summary = write_report(folder)
    columns = {name: model.metrics for name, model in summary.models.items()}
    if summary.validation:
        columns = {"validation (optimistic)": summary.validation, "test": columns[summary.default]}
    rows = [
        [title, *(short.with_interval(metrics[key], key) for metrics in columns.values())]
        for key, title in short.METRICS.items()
    ]
    _print_table([["", *columns], *rows])
    answer = [wording.headline(summary), *wording.answer(summary).values(), wording.certificate(summary)]
    _conclude([*filter(None, answer), *wording.cautions(summary)], folder)


def report_sweep(folder: Path) -> None:
    summary, keys = write_sweep_report(folder), ("auc", "balanced_accuracy", "accuracy", "mean_steps")
    rows = [[v.name, *(short.spread(v.metrics[key], key) for key in keys)] for v in summary.variants]
    _print_table([[", ".join(summary.keys), *(short.METRICS[key] for key in keys)], *rows])
    _conclude([wording.sweep_headline(summary), *wording.sweep_answer(summary).values()], folder)


def _print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["   ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]
    echo("".join(f"\n{line.rstrip()}" for line in lines) + "\n")


def _conclude(paragraphs: list[str], folder: Path) -> None:
    for paragraph in paragraphs:
        echo(textwrap.fill(paragraph, _WIDTH, break_on_hyphens=False))
    entries = (entry for entry in folder.iterdir() if entry.name[0] != "." and entry.name != REPORT_FILE)
    others = ", ".join(sorted(entry.name + "/" * entry.is_dir() for entry in entries))
    echo(f"\nWrote {folder / REPORT_FILE}")
    echo(textwrap.fill(f"Beside it are {others}.", _WIDTH, break_on_hyphens=False))
