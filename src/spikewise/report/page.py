"""report.html: one file that needs no network, made from a run's saved results alone."""

from base64 import b64encode
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from spikewise import __version__
from spikewise.files import write_text
from spikewise.report import figures, wording
from spikewise.study.folder import CONFIG_FILE
from spikewise.study.summary import Summary, SweepSummary

REPORT_FILE = "report.html"


def write_report(folder: Path) -> Summary:
    summary = Summary.load(folder)
    _render(folder, "study.html", summary=summary)
    return summary


def write_sweep_report(folder: Path) -> SweepSummary:
    summary = SweepSummary.load(folder)
    drawings = {"sweep": figures.sweep_accuracy(summary)}
    if any(variant.attention for variant in summary.variants):
        drawings["attention"] = figures.sweep_attention(summary)
    for name, svg in drawings.items():
        write_text(folder / f"{name}.svg", svg)
    _render(folder, "sweep.html", summary=summary, drawings=drawings)
    return summary


def _render(folder: Path, template: str, **context: Any) -> None:
    environment = Environment(
        loader=PackageLoader("spikewise.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_url"] = lambda svg: (
        f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
    )
    environment.globals |= {"figures": figures, "wording": wording, "version": __version__}
    config = (folder / CONFIG_FILE).read_text(encoding="utf-8")
    write_text(folder / REPORT_FILE, environment.get_template(template).render(config=config, **context))
