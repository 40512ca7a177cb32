"""report.html: one file that needs no network, made from a run's saved results alone."""

import tomllib
from base64 import b64encode
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from spikewise import __version__
from spikewise.data.tables import write_table
from spikewise.files import write_text
from spikewise.report import short, tables, wording
from spikewise.report.charts import doubts, scores, steps, sweep, training
from spikewise.report.charts.canvas import Chart, colours
from spikewise.report.latex import to_latex
from spikewise.report.maps import maps_section
from spikewise.report.methods import methods
from spikewise.report.registration import Registration
from spikewise.report.table import Table
from spikewise.study.folder import CONFIG_FILE
from spikewise.study.summary import Summary, SweepSummary

REPORT_FILE, METHODS_FILE = "report.html", "methods.txt"
FIGURES_FOLDER, TABLES_FOLDER = "figures", "tables"


def write_report(folder: Path) -> Summary:
    """Write the page, and beside it each figure, each table and the methods."""
    summary, registration = Summary.load(folder), Registration.load(folder)
    paragraphs = methods(summary, tomllib.loads(_config(folder)))
    write_text(folder / METHODS_FILE, "\n\n".join(paragraphs) + "\n")
    _publish(
        folder,
        "study.html",
        [*_charts(summary), *([registration.chart()] if registration else [])],
        [*tables.of_run(summary), *([registration.table()] if registration else [])],
        summary=summary,
        registration=registration,
        maps=maps_section(folder),
        methods=paragraphs,
        colours=colours(summary.models),
    )
    return summary


def write_sweep_report(folder: Path) -> SweepSummary:
    summary = SweepSummary.load(folder)
    charts = [sweep.scores(summary)]
    if any(variant.attention for variant in summary.variants):
        charts.append(sweep.attention(summary))
    _publish(folder, "sweep.html", charts, [tables.of_sweep(summary)], summary=summary, colours={})
    return summary


def _charts(summary: Summary) -> Iterator[Chart]:
    default = summary.models[summary.default]
    if default.roc:
        yield scores.roc(summary)
        yield scores.aucs(summary)
        yield doubts.reliability(summary)
        for number, breakdown in enumerate(summary.breakdowns, 1):
            yield scores.subgroups(summary, breakdown, number)
    yield scores.confusion(summary)
    if default.abstention:
        yield doubts.risk_against_coverage(default.abstention)
    if default.parameters:
        yield steps.accuracy_against_energy(summary)
    if summary.firing_rates:
        yield training.firing_rates(summary.firing_rates)
    for name, colour in colours(summary.models).items():
        model = summary.models[name]
        if model.exit_points:
            yield from (steps.accuracy_against_steps(name, model), steps.exit_steps(name, model))
        if model.curves:
            yield from training.learning_curves(name, model.curves, colour)


def _publish(
    folder: Path, template: str, charts: Sequence[Chart], tables: Sequence[Table], **context: Any
) -> None:
    for chart in charts:
        write_text(folder / FIGURES_FOLDER / f"{chart.name}.svg", chart.svg)
    for table in tables:
        write_text(folder / TABLES_FOLDER / f"{table.name}.tex", to_latex(table))
        if table.csv is None:
            write_table(table.frame(), folder / TABLES_FOLDER / f"{table.name}.csv")
    environment = Environment(
        loader=PackageLoader("spikewise.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    environment.globals |= context | {
        "charts": {chart.name: chart for chart in charts},
        "tables": {table.name: table for table in tables},
        "contents": [],
        "short": short,
        "wording": wording,
    }
    page = environment.get_template(template).render(config=_config(folder), version=__version__)
    write_text(folder / REPORT_FILE, page)


def _config(folder: Path) -> str:
    return (folder / CONFIG_FILE).read_text(encoding="utf-8")
