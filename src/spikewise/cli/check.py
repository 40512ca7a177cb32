"""`spikewise check`: everything that is wrong with a cohort, before any training."""

from typing import Annotated

import typer

from spikewise.cli import options


def check(
    data: options.Data,
    label: options.Label = None,
    subject: options.Subject = None,
    scans: options.Scans = None,
    channels: options.Channels = None,
    positive: options.Positive = None,
    fold_column: options.FoldColumn = None,
    covariates: options.Covariates = None,
    site: options.Site = None,
    folds: Annotated[
        int | None,
        typer.Option(metavar="N", min=2, help="The folds to fill. Default: the data's own split, or else 5."),
    ] = None,
    space: options.Space = None,
    voxel_size: options.VoxelSize = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Summarise a cohort and list every problem in it.

    Opens and prepares every scan, so a study with the same --space and --voxel-size starts at once. Writes
    only to the cache, and exits with status 1 if there is a problem.

    Example: spikewise check participants.csv --label diagnosis
    """
    from spikewise.data.cache import cache_folder
    from spikewise.data.checks import check_cohort
    from spikewise.data.prepare import ScanSettings
    from spikewise.parallel.cluster import use_cluster

    with use_cluster(scheduler, cache_folder()):
        result = check_cohort(
            data,
            ScanSettings.from_options(space, voxel_size),
            label=label,
            subject=subject,
            scans=scans,
            fold_column=fold_column,
            positive=positive,
            channels=_names(channels),
            covariates=_names(covariates),
            site=site,
            folds=folds,
            jobs=jobs,
        )
    for name, value in result.summary.items():
        typer.echo(f"{name + ':':<18}{value}")
    for heading, lines in (("Notes", result.notes), ("Problems", result.problems)):
        if lines:
            typer.echo("\n- ".join([f"\n{heading} ({len(lines):,}):", *lines]))
    if result.problems:
        raise typer.Exit(1)
    typer.echo("\nNo problems found.")


def _names(text: str | None) -> list[str] | None:
    return [name.strip() for name in text.split(",")] if text else None
