"""`spikewise study`."""

from typing import Annotated

from typer import Option

from spikewise.cli import options


def study(
    data: options.Data,
    out: options.Out,
    label: options.Label = None,
    models: Annotated[
        str | None,
        Option(
            metavar="A,B",
            help="The models to compare, such as vt-snn-xnor,vt-snn,sfcn; the first is kept for new scans. "
            "Default: vt-snn-xnor. The linear baseline always runs.",
        ),
    ] = None,
    folds: Annotated[int | None, Option(metavar="N", help="The number of folds. Default: 5.")] = None,
    fold_column: options.FoldColumn = None,
    subject: options.Subject = None,
    positive: options.Positive = None,
    covariates: options.Covariates = None,
    site: options.Site = None,
    by: options.By = None,
    scans: options.Scans = None,
    channels: options.Channels = None,
    space: options.Space = None,
    voxel_size: options.VoxelSize = None,
    init: options.Init = None,
    epochs: options.Epochs = None,
    seed: options.Seed = None,
    config: options.Config = None,
    assignments: options.Set = None,
    device: options.Device = "auto",
    devices: options.Devices = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Cross-validate models on a cohort, then fit one for new scans.

    Writes report.html, its figures and tables, and model.safetensors for `predict`. The same command resumes
    an interrupted study.

    Example: spikewise study participants.csv --label diagnosis --out study
    """
    from spikewise.cli.results import report_run
    from spikewise.data.cache import cache_folder
    from spikewise.parallel.cluster import use_cluster
    from spikewise.study.config import gather
    from spikewise.study.cross_validation import run_study
    from spikewise.study.dataset import Source
    from spikewise.study.folder import open_folder
    from spikewise.study.settings import Settings
    from spikewise.study.workers import Workers

    given = gather(
        config,
        assignments,
        label=label,
        models=models,
        folds=folds,
        fold_column=fold_column,
        subject=subject,
        positive=positive,
        covariates=covariates,
        site=site,
        by=by,
        channels=channels,
        space=space,
        voxel_size=voxel_size,
        init=init,
        epochs=epochs,
        seed=seed,
    )
    settings = Settings(given)
    with use_cluster(scheduler, cache_folder()) as cluster, open_folder(out) as folder:
        run_study(Source(data, scans), settings, folder, Workers(device, jobs, devices, cluster))
        report_run(out)
