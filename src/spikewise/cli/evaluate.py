"""`spikewise evaluate`."""

from spikewise.cli import options


def evaluate(
    model: options.ModelFile,
    data: options.Data,
    out: options.Out,
    label: options.Label = None,
    subject: options.Subject = None,
    positive: options.Positive = None,
    scans: options.Scans = None,
    channels: options.Channels = None,
    config: options.Config = None,
    jobs: options.Jobs = None,
) -> None:
    """Score a finished model on another cohort.

    Scans that the model was trained on are left out, with their subjects' other scans.

    Example: spikewise evaluate study/model.safetensors other.csv --label diagnosis --out external
    """
    from spikewise.cli.results import report_run
    from spikewise.study.config import gather
    from spikewise.study.dataset import Source
    from spikewise.study.evaluate import run_evaluation
    from spikewise.study.folder import open_folder
    from spikewise.study.settings import Settings

    settings = Settings(gather(config, label=label, subject=subject, positive=positive, channels=channels))
    with open_folder(out) as folder:
        run_evaluation(model, Source(data, scans), settings, folder, jobs)
        report_run(out)
