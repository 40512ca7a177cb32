"""One model fitted on one split with one seed: the unit of work that is shared out and resumed."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from spikewise.files import atomic_path
from spikewise.inference.model_file import SavedModel, save_model
from spikewise.probes.energy import ADDITION_MJ, MULTIPLY_ADD_MJ
from spikewise.probes.rates import attention_rates
from spikewise.study.dataset import Dataset
from spikewise.study.linear import cell_means, linear_logits
from spikewise.study.scores import Details, Scores, probe_batches, score_network
from spikewise.study.settings import Plan
from spikewise.study.splits import Split
from spikewise.training.checkpoint import Epoch
from spikewise.training.fit import Fitted, fit
from spikewise.training.selection import NEVER_EARLY

MODEL_FILE = "model.safetensors"


@dataclass(frozen=True)
class Job(ABC):
    """Work that touches only its own folder, and ends by writing its scores there."""

    folder: Path
    dataset: Dataset
    split: Split
    seed: int

    @property
    def _scores_file(self) -> Path:
        return self.folder / "scores.safetensors"

    @property
    def is_done(self) -> bool:
        return self._scores_file.exists()

    def scores(self) -> Scores:
        return Scores.load(self._scores_file)

    def run(self, device: torch.device) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._score(device).save(self._scores_file)

    @abstractmethod
    def _score(self, device: torch.device) -> Scores: ...


@dataclass(frozen=True)
class NetworkJob(Job):
    plan: Plan
    keeps_model: bool = False
    probes_attention: bool = False

    @property
    def _checkpoint(self) -> Path:
        return self.folder / "checkpoint.safetensors"

    @property
    def _tally(self) -> Path:
        return self.folder / "epochs"

    @property
    def epochs_done(self) -> int:
        """Read from a file that has a byte for each epoch, so that another process can show progress."""
        if self.is_done:
            return self.plan.recipe.epochs
        return self._tally.stat().st_size if self._tally.exists() else 0

    def run(self, device: torch.device) -> None:
        super().run(device)
        self._checkpoint.unlink(missing_ok=True)

    def publish_model(self, folder: Path) -> None:
        with atomic_path(folder / MODEL_FILE) as partial:
            partial.write_bytes((self.folder / MODEL_FILE).read_bytes())

    def _score(self, device: torch.device) -> Scores:
        cohort, samples, split = self.dataset.cohort, self.dataset.samples, self.split
        fitted = fit(
            self.plan.name,
            self.plan.settings,
            self.plan.recipe,
            samples,
            cohort.labels,
            len(cohort.classes),
            split.train,
            split.validation,
            seed=self.seed,
            checkpoint=self._checkpoint,
            device=device,
            on_epoch=self._count,
        )
        if self.keeps_model:
            self._save_model(fitted)
        if len(split.test):
            scores = score_network(fitted.model, fitted.threshold, samples, split.test)
        else:
            scores = Scores(split.test, torch.empty(0), Details(threshold=fitted.threshold, energy_mj=[]))
        scores.details.history, scores.details.notes = list(fitted.history), list(fitted.notes)
        if self.probes_attention:
            scores.details.attention = attention_rates(fitted.model, probe_batches(samples, split.test))
        return scores

    def _count(self, epoch: Epoch) -> None:
        self._tally.write_bytes(b"." * epoch.number)

    def _save_model(self, fitted: Fitted) -> None:
        cohort, samples = self.dataset.cohort, self.dataset.samples
        seen = frozenset(samples.digests[index] for index in (*self.split.train, *self.split.validation))
        scans = [samples.scans[index] for index in self.split.train] if samples.scans else []
        saved = SavedModel(
            self.plan.name,
            fitted.model,
            cohort.classes,
            cohort.positive,
            samples.preprocessing.trained_on(scans),
            fitted.threshold,
            seen,
        )
        save_model(self.folder / MODEL_FILE, saved)


@dataclass(frozen=True)
class LinearJob(Job):
    cell_width: int

    def _score(self, device: torch.device) -> Scores:
        samples, labels = self.dataset.samples, self.dataset.cohort.labels
        known = np.union1d(self.split.train, self.split.validation)
        train, test = (cell_means(samples, part, self.cell_width) for part in (known, self.split.test))
        logits = linear_logits(train, labels[known], self.dataset.groups[known], test, self.seed)
        outputs = 1 if logits.shape[1] == 2 else logits.shape[1]
        energy = ADDITION_MJ * math.prod(samples.shape) + MULTIPLY_ADD_MJ * train.shape[1] * outputs
        details = Details(threshold=NEVER_EARLY, energy_mj=[energy])
        return Scores(self.split.test, torch.from_numpy(logits).float()[None], details)
