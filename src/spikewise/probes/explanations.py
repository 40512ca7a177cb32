"""A model file's answer for each input, with the maps behind it."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from spikewise.data.inputs import Input, load_inputs
from spikewise.errors import SpikewiseError, did_you_mean
from spikewise.inference.model_file import SavedModel, load_model
from spikewise.inference.predictor import PathLike, Predictor
from spikewise.probes.maps import Mapper
from spikewise.progress import note


@dataclass(frozen=True)
class Explanation:
    """`image` is what the model saw, [C, *space]; the maps are [*space]. An ANN has no `spikes`."""

    name: str
    status: str  # with `message` and `prediction`, as `predict` gives them
    message: str
    prediction: str
    target: str  # the class that `evidence` is for
    probability: float  # of the target
    image: np.ndarray
    evidence: np.ndarray
    spikes: np.ndarray | None
    affine: np.ndarray | None  # from indices to MNI millimetres, for scans

    @property
    def peak(self) -> tuple[float, ...]:
        """Where the evidence is greatest: in MNI millimetres for a scan, and otherwise as indices."""
        index = np.array(np.unravel_index(self.evidence.argmax(), self.evidence.shape))
        return tuple((index if self.affine is None else (self.affine @ [*index, 1])[:3]).tolist())


class Explainer:
    """Explains inputs by the evidence for `target`, which by default is each one's predicted class."""

    def __init__(self, saved: SavedModel, target: str | None = None) -> None:
        if target is not None and target not in saved.classes:
            raise SpikewiseError(
                f"The model has no class {target!r}.{did_you_mean(target, saved.classes)} "
                f"Choose from: {', '.join(saved.classes)}."
            )
        self.preprocessing, reference = saved.preprocessing, saved.reference
        if reference is None:
            note("The model file holds no mean training sample, so evidence is measured from a blank image.")
            reference = torch.zeros(self.preprocessing.shape)
        self.predictor, self.mapper, self.target = Predictor(saved), Mapper(saved.model, reference), target
        self.affine = self.preprocessing.scans.affine if self.preprocessing.kind == "scans" else None

    def __call__(self, item: Input) -> Explanation | SpikewiseError:
        if item.array is None:
            return SpikewiseError(item.message)
        (row,) = self.predictor.answer([item]).to_dict("records")
        if row["status"] == "failed":
            return SpikewiseError(row["message"])
        target = row["prediction"] if self.target is None else self.target
        images = torch.from_numpy(item.array)[None]
        evidence = self.mapper.evidence(images, torch.tensor([self.predictor.classes.index(target)]))
        spikes = self.mapper.spikes(images)
        return Explanation(
            name=item.name,
            status=row["status"],
            message=row["message"],
            prediction=row["prediction"],
            target=target,
            probability=float(row[f"p_{target}"]),
            image=item.array,
            evidence=evidence[0],
            spikes=None if spikes is None else spikes[0],
            affine=self.affine,
        )


def explain(
    model: PathLike, inputs: PathLike | Iterable[PathLike], target: str | None = None, jobs: int | None = None
) -> Iterator[Explanation | SpikewiseError]:
    """For each scan or image of `inputs`, in order: its maps under a model file, or why it has none."""
    explainer = Explainer(load_model(Path(model)), target)
    paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else [Path(path) for path in inputs]
    return map(explainer, load_inputs(paths, explainer.preprocessing, jobs))
