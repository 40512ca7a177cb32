"""`spikewise evaluate`."""

from typing import Annotated

from typer import Option, echo

from spikewise.cli import options


def evaluate(
    model: options.ModelFile,
    data: options.Data,
    out: options.Out,
    label: options.Label = None,
    subject: options.Subject = None,
    positive: options.Positive = None,
    site: Annotated[
        str | None,
        Option("--site", metavar="COLUMN", help="The column that holds the site, for results by site."),
    ] = None,
    by: options.By = None,
    scans: options.Scans = None,
    channels: options.Channels = None,
    config: options.Config = None,
    device: options.Device = "auto",
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Score a finished model on another cohort.

    Writes report.html. Scans that the model was trained on are left out, with their subjects' other scans.
    Given enough subjects, it also certifies the model's early exit, and writes that copy as
    certified.safetensors. Certifying needs no labels.

    Example: spikewise evaluate study/model.safetensors other.csv --label diagnosis --out external
    """
    from spikewise.cli.results import report_run
    from spikewise.data.cache import cache_folder
    from spikewise.parallel.cluster import use_cluster
    from spikewise.study.config import gather
    from spikewise.study.dataset import Source
    from spikewise.study.evaluate import run_evaluation
    from spikewise.study.folder import open_folder
    from spikewise.study.settings import Settings
    from spikewise.training.devices import resolve_device

    given = gather(
        config, label=label, subject=subject, positive=positive, channels=channels, site=site, by=by
    )
    given.set("init", None)  # a study's config.toml may name a model that is gone
    settings, where = Settings(given), resolve_device(device)
    with use_cluster(scheduler, cache_folder()), open_folder(out) as folder:
        evaluation = run_evaluation(model, Source(data, scans), settings, folder, jobs, where)
        if evaluation.has_results:
            report_run(out)
            return
    echo(evaluation.certificate.statement)
    echo(f"Wrote {evaluation.certified_copy or 'no certified copy'}. A report needs --label.")
