"""What a finished job leaves behind: enough to replay any exit rule without running the model again."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from spikewise.data.samples import Samples
from spikewise.inference.exits import Confidence, ExitRule
from spikewise.inference.loop import Result, replay
from spikewise.inference.tensor_file import FileFormat
from spikewise.probes.energy import sample_energy
from spikewise.training.checkpoint import Epoch
from spikewise.training.fit import step_logits

_FORMAT = FileFormat("scores", version=1, remedy="Delete it to run this job again.")
# Probes take the slow reference path, so they see about this many voxels: 8 scans at 4 mm.
_PROBED_VOXELS = 2**20
_PROBED_SAMPLES = (4, 128)


class Details(BaseModel):
    """`energy_mj` is a sample's mean cost on exit after each step; `attention` has a row for each layer."""

    threshold: float
    energy_mj: list[float]
    history: list[Epoch] = []
    notes: list[str] = []
    attention: list[dict[str, float]] = []


@dataclass(frozen=True)
class Scores:
    """The logits [T, len(indices), classes] of samples that played no part in fitting the weights."""

    indices: np.ndarray
    logits: Tensor = field(repr=False)
    details: Details

    def answers(self, rule: ExitRule | None = None) -> Result:
        """The answers under `rule`, by default the model's own."""
        return replay(self.logits, rule or Confidence(self.details.threshold))

    def select(self, indices: np.ndarray) -> "Scores":
        wanted = np.isin(self.indices, indices)
        return replace(self, indices=self.indices[wanted], logits=self.logits[:, torch.from_numpy(wanted)])

    def save(self, path: Path) -> None:
        _FORMAT.write(path, self.details, {"indices": torch.tensor(self.indices), "logits": self.logits})

    @classmethod
    def load(cls, path: Path) -> "Scores":
        details, tensors = _FORMAT.read(path, Details)
        return cls(tensors["indices"].numpy(), tensors["logits"], details)


def score_network(model: nn.Module, threshold: float, samples: Samples, indices: np.ndarray) -> Scores:
    batches = probe_batches(samples, indices)
    energy = np.concatenate([sample_energy(model, images) for images in batches]).mean(0)
    logits = step_logits(model, samples, indices, _probe_size(samples))
    return Scores(indices, logits, Details(threshold=threshold, energy_mj=energy.tolist()))


def probe_batches(samples: Samples, indices: np.ndarray) -> list[Tensor]:
    """A bounded sample spread evenly over `indices`, in small batches."""
    count = min(_probe_size(samples), len(indices))
    chosen = indices[np.linspace(0, len(indices) - 1, count).round().astype(int)]
    return [torch.from_numpy(samples.batch(part)) for part in np.array_split(chosen, min(count, 8))]


def _probe_size(samples: Samples) -> int:
    return int(np.clip(_PROBED_VOXELS // math.prod(samples.shape[1:]), *_PROBED_SAMPLES))
