"""`spikewise demo`."""

from pathlib import Path

from spikewise.cli import options


def demo(out: options.Out = Path("demo"), device: options.Device = "auto", jobs: options.Jobs = None) -> None:
    """Run a whole study on synthetic heads.

    It needs no download and takes a few minutes. Writes the raw heads to cohort/ in --out, and beside them
    all that `study` writes.

    Example: spikewise demo --out demo
    """
    from spikewise.cli.results import report_run
    from spikewise.study.demo import run_demo
    from spikewise.study.folder import open_folder
    from spikewise.study.workers import Workers

    with open_folder(out) as folder:
        run_demo(folder, Workers(device, jobs))
        report_run(out)
