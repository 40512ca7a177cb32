"""Answers for new scans and images from a model file."""

import copy
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from spikewise.data.inputs import Input, load_inputs
from spikewise.inference.exits import Confidence
from spikewise.inference.freezing import freeze
from spikewise.inference.loop import Result, infer
from spikewise.inference.model_file import SavedModel, load_model
from spikewise.inference.predictions import column_names, prediction_table

PathLike = str | os.PathLike[str]
Row = dict[Any, Any]

# Inputs wait for their batch until they hold this many values: dozens of small images, or one scan.
_BATCH_VALUES = 2**16
_OVERFLOW = "the model's output is not finite. Check that its values are on the training data's scale."


class Predictor:
    """A trained model with its preprocessing, exit rule and calibration. Threads may share one.

    Attributes:
        model: The `torch.nn.Module`; `frozen` is its inference copy.
        classes: The class names, in the order of the logits.
        preprocessing: How an input becomes the model's tensor.
        exit: The model's own exit rule.
        saved: All that the file holds, with its `calibration`, `familiarity` and `certificate`.
    """

    def __init__(self, saved: SavedModel, device: str | torch.device = "cpu") -> None:
        self.saved = saved
        self.name = saved.name
        self.model = saved.model
        self.classes = saved.classes
        self.positive = saved.positive
        self.preprocessing = saved.preprocessing
        self.digests = saved.digests
        self.exit = Confidence(saved.threshold)
        self.device = torch.device(device)
        self.frozen = freeze(copy.deepcopy(saved.model).to(self.device))

    def predict(self, inputs: PathLike | Iterable[PathLike], jobs: int | None = None) -> pd.DataFrame:
        """A row for each scan or image in `inputs` (files, folders or tables), in their order.

        An input that cannot be used gets the status `failed` and a message, and costs no other its answer.
        """
        paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else [Path(path) for path in inputs]
        return self.answer(load_inputs(paths, self.preprocessing, jobs, "Predicting"))

    def answer(self, inputs: Iterable[Input]) -> pd.DataFrame:
        """The rows of `predict`, for inputs that are already prepared as `preprocessing` says."""
        rows = []
        for batch in _batches(inputs):
            answers = self._answer(batch)
            rows += [_failure(item) if item.array is None else next(answers) for item in batch]
        numbers = dict.fromkeys(column_names(self.classes)[4:-2], "float64")
        numbers |= {"uncertainty": "float32", "steps": "Int64"}
        return pd.DataFrame(rows, columns=column_names(self.classes)).astype(numbers)

    def _answer(self, batch: list[Input]) -> Iterator[Row]:
        """The rows of those inputs that have an array."""
        images = torch.from_numpy(np.stack([item.array for item in batch if item.array is not None]))
        result = infer(self.frozen, images.to(self.device), exit=self.exit)
        result = Result(result.logits.cpu(), result.steps.cpu())
        familiarity = self.saved.familiarity
        answers = self.saved.calibration.answers(result, familiarity(images) if familiarity else None)
        usable = [item for item in batch if item.array is not None]
        names, messages = [item.name for item in usable], [item.message for item in usable]
        table = prediction_table(answers, self.classes, names, messages, [item.doubtful for item in usable])
        for item, row, finite in zip(
            usable, table.to_dict("records"), result.logits.isfinite().all(1), strict=True
        ):
            yield row if finite else _failure(item._replace(message=f"{item.name}: {_OVERFLOW}"))


def _failure(item: Input) -> Row:
    return {"path": item.name, "status": "failed", "message": item.message}


def _batches(inputs: Iterable[Input]) -> Iterator[list[Input]]:
    batch, values = [], 0
    for item in inputs:
        batch.append(item)
        values += 0 if item.array is None else item.array.size
        if values >= _BATCH_VALUES:
            yield batch
            batch, values = [], 0
    yield batch


def load(path: PathLike, device: str | torch.device = "cpu") -> Predictor:
    """Open a model file that `study` or `train` wrote."""
    return Predictor(load_model(Path(path)), device)
