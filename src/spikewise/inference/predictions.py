"""The table of predictions that `predict` and a study write."""

import csv
import os
from collections.abc import Iterable, Sequence
from itertools import compress
from pathlib import Path

import pandas as pd

from spikewise.data.limits import MAX_CLASSES
from spikewise.errors import SpikewiseError
from spikewise.inference.calibration import Answers
from spikewise.inference.familiarity import CHECKS

_MAX_HEADER_CHARACTERS = 100 * MAX_CLASSES
_LOW_EVIDENCE = "low evidence: the two likeliest classes are nearly tied"


def column_names(classes: Iterable[str]) -> list[str]:
    probabilities = [f"p_{name}" for name in classes]
    return ["path", "status", "message", "prediction", *probabilities, "uncertainty", "steps"]


def prediction_table(
    answers: Answers,
    classes: Sequence[str],
    names: Sequence[str],
    notes: Sequence[str],
    doubtful: Iterable[bool],
) -> pd.DataFrame:
    """The rows for samples that the model has answered. `notes` and `doubtful` come from preparing them."""
    doubts = list(map(_doubts, answers.lacks_evidence.tolist(), answers.unfamiliar.tolist()))
    columns = [
        list(names),
        ["uncertain" if any(pair) else "ok" for pair in zip(doubts, doubtful, strict=True)],
        ["; ".join(filter(None, (note, *more))) for note, more in zip(notes, doubts, strict=True)],
        [classes[index] for index in answers.probabilities.argmax(1).tolist()],
        *answers.probabilities.numpy().T,
        answers.uncertainty.numpy(),
        answers.steps.numpy(),
    ]
    return pd.DataFrame(dict(zip(column_names(classes), columns, strict=True)))


def _doubts(lacks_evidence: bool, unfamiliar: list[bool]) -> list[str]:
    failed = list(compress(CHECKS, unfamiliar))
    doubts = [f"unlike the training data: {', '.join(failed)}", _LOW_EVIDENCE]
    return list(compress(doubts, [failed, lacks_evidence]))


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
