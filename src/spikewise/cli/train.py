"""`spikewise train`."""

from spikewise.cli import options


def train(
    data: options.Data,
    out: options.Out,
    label: options.Label = None,
    model: options.Model = None,
    subject: options.Subject = None,
    positive: options.Positive = None,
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
    jobs: options.Jobs = None,
) -> None:
    """Fit one model on the data's own split, and score its test part once.

    Data without a split are split by subject. The same command resumes an interrupted run.

    Example: spikewise train breastmnist.npz --out breast
    """
    from spikewise.cli.results import report_run
    from spikewise.study.config import gather
    from spikewise.study.dataset import Source
    from spikewise.study.folder import open_folder
    from spikewise.study.settings import Settings
    from spikewise.study.train import run_training
    from spikewise.study.workers import Workers

    given = gather(
        config,
        assignments,
        label=label,
        model=model,
        subject=subject,
        positive=positive,
        site=site,
        by=by,
        channels=channels,
        space=space,
        voxel_size=voxel_size,
        init=init,
        epochs=epochs,
        seed=seed,
    )
    settings, workers = Settings(given), Workers(device, jobs)
    with open_folder(out) as folder:
        run_training(Source(data, scans), settings, folder, workers)
        report_run(out)
