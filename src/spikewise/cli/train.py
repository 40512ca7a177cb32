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
    devices: options.Devices = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Fit one model, and score it once on the test part.

    Keeps to the data's own split, or else splits them by subject. Writes report.html and model.safetensors.
    The same command resumes an interrupted run. With --scheduler the cluster prepares the scans, and the
    model is trained here.

    Example: spikewise train breastmnist.npz --out breast
    """
    from spikewise.cli.results import report_run
    from spikewise.data.cache import cache_folder
    from spikewise.parallel.cluster import use_cluster
    from spikewise.study.config import gather
    from spikewise.study.dataset import Source
    from spikewise.study.folder import open_folder
    from spikewise.study.settings import Settings
    from spikewise.study.train import run_training
    from spikewise.study.workers import Workers
    from spikewise.training.launch import lead_team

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
    settings = Settings(given)
    with (
        lead_team(device, devices) as team,
        use_cluster(scheduler, cache_folder()),
        open_folder(out) as folder,
    ):
        run_training(Source(data, scans), settings, folder, Workers(str(team.device), jobs))
        report_run(out)
