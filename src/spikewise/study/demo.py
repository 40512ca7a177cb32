"""`demo`: a real study on a synthetic cohort."""

from spikewise.data.synthetic import SUBJECTS, write_demo_cohort
from spikewise.progress import note
from spikewise.study.config import Config
from spikewise.study.cross_validation import run_study
from spikewise.study.dataset import Source
from spikewise.study.folder import RunFolder
from spikewise.study.settings import Settings
from spikewise.study.workers import Workers

# Three folds and the final model are four jobs, which keep two cores busy.
SETTINGS = {"label": "diagnosis", "folds": 3, "epochs": 10}


def run_demo(folder: RunFolder, workers: Workers) -> None:
    folder.claim("demo")
    table = folder.path / "cohort" / "participants.csv"
    note(f"The demo's cohort is synthetic: {SUBJECTS} generated heads, in {table.parent}.")
    if not table.exists():  # it is written after its scans
        write_demo_cohort(table.parent)
    run_study(Source(table), Settings(Config(dict(SETTINGS))), folder, workers, synthetic=True)
