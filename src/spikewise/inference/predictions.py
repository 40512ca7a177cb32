"""The table of predictions that `predict` and a study write."""

import csv
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from spikewise.data.limits import MAX_CLASSES
from spikewise.errors import SpikewiseError
from spikewise.inference.loop import Result

_MAX_HEADER_CHARACTERS = 100 * MAX_CLASSES


def column_names(classes: Iterable[str]) -> list[str]:
    probabilities = [f"p_{name}" for name in classes]
    return ["path", "status", "message", "prediction", *probabilities, "uncertainty", "steps"]


def prediction_table(
    result: Result,
    classes: Sequence[str],
    names: Sequence[str],
    messages: Sequence[str] | None = None,
    doubtful: Sequence[bool] | None = None,
) -> pd.DataFrame:
    """The rows for samples that the model has answered. A doubtful sample is never `ok`."""
    columns = [
        list(names),
        ["ok"] * len(names) if doubtful is None else ["uncertain" if doubt else "ok" for doubt in doubtful],
        [""] * len(names) if messages is None else list(messages),
        [classes[index] for index in result.logits.argmax(1).tolist()],
        *result.probabilities.cpu().numpy().T,
        result.uncertainty.cpu().numpy(),
        result.steps.cpu().numpy(),
    ]
    return pd.DataFrame(dict(zip(column_names(classes), columns, strict=True)))


def check_destination(target: Path, inputs: Iterable[Path]) -> None:
    """Refuse, before any work, what cannot be written and anything that is not earlier predictions."""
    if target.suffix.lower() in (".xlsx", ".xls", ".tsv", ".json"):
        cause = "is not named as the CSV file that it would be"
    elif not (target.exists() or target.is_symlink()):
        folder = next(parent for parent in target.absolute().parents if parent.exists())
        if folder.is_dir() and os.access(folder, os.W_OK):
            return
        cause = f"cannot be written, because {folder} is no writable folder"
    elif target.is_dir():
        cause = "is a folder"
    elif target.exists() and any(path.exists() and path.samefile(target) for path in inputs):
        cause = "is one of the inputs"
    elif not (target.is_file() and _holds_predictions(target)):
        cause = "exists and is not an earlier output of `spikewise predict`"
    else:
        return
    raise SpikewiseError(
        f"{target} {cause}. Give --out the name of a new .csv file, or - for standard output."
    )


def _holds_predictions(path: Path) -> bool:
    """Whether the columns are exactly ours: a table to which the user has added one is theirs."""
    with path.open(encoding="utf-8", errors="replace") as file:
        line = file.readline(_MAX_HEADER_CHARACTERS)
    try:
        header = next(csv.reader([line]))
    except csv.Error:
        return False
    return header == column_names(name.removeprefix("p_") for name in header[4:-2])
