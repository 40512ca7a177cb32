"""`spikewise predict`: answers for new scans or images."""

import atexit
import gc
import sys
from pathlib import Path
from typing import Annotated

import typer

from spikewise.cli import options

_STDOUT = "-"


def predict(
    model: options.ModelFile,
    inputs: options.Inputs,
    out: Annotated[
        str, typer.Option("--out", metavar="FILE.csv", help="The table to write, or - for standard output.")
    ],
    device: options.Device = "cpu",
    jobs: options.Jobs = None,
) -> None:
    """Classify new scans or images with a trained model.

    Writes a row for each input, in order. One that cannot be read gets the status `failed`, and the command
    then exits with status 1 after answering the others.

    Example: spikewise predict study/model.safetensors new_scans/ --out new.csv
    """
    from spikewise.data.tables import write_table
    from spikewise.inference.predictions import check_destination
    from spikewise.inference.predictor import load
    from spikewise.progress import note
    from spikewise.training.devices import current_device, resolve_device

    if out != _STDOUT:
        check_destination(Path(out), inputs)
    where = resolve_device(device)
    atexit.register(_skip_last_collection)
    with current_device(where):
        table = load(model, where).predict(inputs, jobs)
    write_table(table, sys.stdout if out == _STDOUT else Path(out))

    failed = table[table["status"] == "failed"]
    for message in failed["message"]:
        note(f"Failed: {message}")
    counts = ", ".join(f"{count} {status}" for status, count in table["status"].value_counts().items())
    note(f"Wrote {'standard output' if out == _STDOUT else out}: {counts}.")
    if len(failed):
        raise typer.Exit(1)


def _skip_last_collection() -> None:
    """Collecting PyTorch's objects at exit takes half a second. Triton would report its own as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()
