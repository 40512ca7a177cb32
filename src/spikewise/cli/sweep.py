"""`spikewise sweep`."""

from typing import Annotated

from typer import Option

from spikewise.cli import options


def sweep(
    data: options.Data,
    out: options.Out,
    label: options.Label = None,
    model: options.Model = None,
    seeds: Annotated[int | None, Option(metavar="N", help="Runs of each variant. Default: 3.")] = None,
    subject: options.Subject = None,
    positive: options.Positive = None,
    scans: options.Scans = None,
    channels: options.Channels = None,
    space: options.Space = None,
    voxel_size: options.VoxelSize = None,
    epochs: options.Epochs = None,
    seed: options.Seed = None,
    config: options.Config = None,
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=A,B",
            help="A setting's values to compare, or its one value. May be repeated.",
        ),
    ] = None,
    device: options.Device = "auto",
    devices: options.Devices = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Compare values of any settings over several seeds.

    Every combination of the values that --set lists is trained, and scored on the validation part. Writes
    report.html and sweep.csv. The same command resumes.

    Example: spikewise sweep images.npz --set alpha=dot,0,0.3,1 --out sweep
    """
    from spikewise.cli.results import report_sweep
    from spikewise.data.cache import cache_folder
    from spikewise.parallel.cluster import use_cluster
    from spikewise.study.config import gather
    from spikewise.study.dataset import Source
    from spikewise.study.folder import open_folder
    from spikewise.study.sweep import run_sweep
    from spikewise.study.workers import Workers

    given = gather(
        config,
        assignments,
        sweeping=True,
        seeds=seeds,
        label=label,
        model=model,
        subject=subject,
        positive=positive,
        channels=channels,
        space=space,
        voxel_size=voxel_size,
        epochs=epochs,
        seed=seed,
    )
    with use_cluster(scheduler, cache_folder()) as cluster, open_folder(out) as folder:
        run_sweep(Source(data, scans), given, folder, Workers(device, jobs, devices, cluster))
        report_sweep(out)
