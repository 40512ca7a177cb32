"""What a finished job leaves behind: enough to replay any exit rule without running the model again."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from spikewise.data.samples import Samples
from spikewise.inference.calibration import Answers, Calibration
from spikewise.inference.exits import Confidence, ExitRule
from spikewise.inference.loop import Result, replay
from spikewise.inference.model_file import SavedModel
from spikewise.inference.tensor_file import FileFormat
from spikewise.probes.energy import sample_energy
from spikewise.probes.rates import firing_rates
from spikewise.progress import track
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
    calibration: Calibration = Calibration()
    firing_rates: dict[str, float] = {}
    parameters: int | None = None
    kept_epoch: int | None = None
    refitted: bool = False


@dataclass(frozen=True)
class Scores:
    """The logits [T, len(indices), classes] of samples that played no part in fitting the weights.

    `unfamiliar` holds the checks of `Familiarity` that each sample fails. A baseline makes none.
    """

    indices: np.ndarray
    logits: Tensor = field(repr=False)
    details: Details
    unfamiliar: Tensor = field(repr=False)

    def result(self, rule: ExitRule | None = None) -> Result:
        """What `rule` gives, by default the model's own."""
        return replay(self.logits, rule or Confidence(self.details.threshold))

    def answers(self) -> Answers:
        return self.details.calibration.answers(self.result(), self.unfamiliar)

    def select(self, indices: np.ndarray) -> "Scores":
        wanted = np.flatnonzero(np.isin(self.indices, indices))
        return Scores(self.indices[wanted], self.logits[:, wanted], self.details, self.unfamiliar[wanted])

    def save(self, path: Path) -> None:
        tensors = {
            "indices": torch.tensor(self.indices),
            "logits": self.logits,
            "unfamiliar": self.unfamiliar,
        }
        _FORMAT.write(path, self.details, tensors)

    @classmethod
    def load(cls, path: Path) -> "Scores":
        details, tensors = _FORMAT.read(path, Details)
        return cls(tensors["indices"].numpy(), tensors["logits"], details, tensors["unfamiliar"])


def score_network(
    saved: SavedModel, samples: Samples, indices: np.ndarray, device: torch.device, *, shown: bool = False
) -> Scores:
    """`shown` draws a progress bar, which a job must not: its study has one."""
    model, unfamiliar = saved.model, torch.zeros(len(indices), 0, dtype=torch.bool)
    details = Details(
        threshold=saved.threshold,
        energy_mj=[],
        calibration=saved.calibration,
        parameters=sum(parameter.numel() for parameter in model.parameters()),
    )
    if len(indices):
        batches = probe_batches(samples, indices)
        details.energy_mj = (
            np.concatenate([sample_energy(model, images) for images in batches]).mean(0).tolist()
        )
        details.firing_rates = firing_rates(model, batches[::2])
        if saved.familiarity:
            unfamiliar = torch.cat(list(map(saved.familiarity, image_batches(samples, indices))))
    ticks = int(np.clip(len(indices) // (4 * _probe_size(samples)), 1, 100))  # each freezes the model anew
    parts = track(np.array_split(indices, ticks), "Scoring") if shown else [indices]
    logits = torch.cat([all_logits(model, samples, part, device) for part in parts], dim=1)
    return Scores(indices, logits, details, unfamiliar)


def all_logits(model: nn.Module, samples: Samples, indices: np.ndarray, device: torch.device) -> Tensor:
    """[T, len(indices), classes], also for no samples."""
    rows = indices if len(indices) else np.zeros(1, int)
    return step_logits(model, samples, rows, _probe_size(samples), device)[:, : len(indices)]


def image_batches(samples: Samples, indices: np.ndarray) -> Iterator[Tensor]:
    size = _probe_size(samples)
    return (torch.from_numpy(samples.batch(indices[at : at + size])) for at in range(0, len(indices), size))


def spread_over(indices: np.ndarray, most: int) -> np.ndarray:
    return indices[np.linspace(0, len(indices) - 1, min(most, len(indices))).round().astype(int)]


def probe_batches(samples: Samples, indices: np.ndarray) -> list[Tensor]:
    """A bounded sample spread evenly over `indices`, in small batches."""
    chosen = spread_over(indices, _probe_size(samples))
    return [torch.from_numpy(samples.batch(part)) for part in np.array_split(chosen, min(len(chosen), 8))]


def _probe_size(samples: Samples) -> int:
    return int(np.clip(_PROBED_VOXELS // math.prod(samples.shape[1:]), *_PROBED_SAMPLES))
