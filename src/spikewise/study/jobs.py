"""One model fitted on one split with one seed: the unit of work that is shared out and resumed."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from spikewise.inference.model_file import SavedModel, load_model, save_model
from spikewise.probes.energy import ADDITION_MJ, MULTIPLY_ADD_MJ
from spikewise.probes.rates import attention_rates
from spikewise.study.covariates import covariate_features
from spikewise.study.dataset import Dataset
from spikewise.study.fitting import fit_model
from spikewise.study.linear import cell_means, cell_width, linear_logits
from spikewise.study.maps import sum_fold_maps
from spikewise.study.scores import Details, Scores, probe_batches, score_network
from spikewise.study.settings import Plan
from spikewise.study.splits import Split
from spikewise.training.checkpoint import Epoch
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
    draws_maps: bool = False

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

    def saved_model(self) -> SavedModel:
        return load_model(self.folder / MODEL_FILE)

    def _score(self, device: torch.device) -> Scores:
        cohort, samples, split = self.dataset.cohort, self.dataset.samples, self.split
        saved, fitted = fit_model(
            self.plan,
            samples,
            cohort.labels,
            self.dataset.groups,
            cohort.classes,
            cohort.positive,
            split.train,
            split.validation,
            seed=self.seed,
            checkpoint=self._checkpoint,
            device=device,
            on_epoch=self._count,
            spare_validation=bool(np.isin(split.validation, split.test).any()),
        )
        if self.keeps_model:
            save_model(self.folder / MODEL_FILE, saved)
        if self.draws_maps:
            sum_fold_maps(self.folder, fitted.model, self.dataset, split)
        scores = score_network(saved, samples, split.test, device)
        scores.details.history, scores.details.notes = list(fitted.history), list(fitted.notes)
        scores.details.kept_epoch, scores.details.refitted = fitted.epoch, fitted.refitted
        if self.probes_attention:
            scores.details.attention = attention_rates(fitted.model, probe_batches(samples, split.test))
        return scores

    def _count(self, epoch: Epoch) -> None:
        self._tally.write_bytes(b"." * epoch.number)


@dataclass(frozen=True)
class BaselineJob(Job):
    """Logistic regression. It needs no validation part, so it learns from those samples too."""

    def _score(self, device: torch.device) -> Scores:
        known, test = np.union1d(self.split.train, self.split.validation), self.split.test
        train, scored, additions = self._features(known, test)
        labels, groups = self.dataset.cohort.labels[known], self.dataset.groups[known]
        logits = linear_logits(train, labels, groups, scored, self.seed)
        outputs = 1 if logits.shape[1] == 2 else logits.shape[1]
        energy = ADDITION_MJ * additions + MULTIPLY_ADD_MJ * train.shape[1] * outputs
        details = Details(threshold=NEVER_EARLY, energy_mj=[energy])
        no_checks = torch.zeros(len(test), 0, dtype=torch.bool)
        return Scores(test, torch.from_numpy(logits).float()[None], details, no_checks)

    @abstractmethod
    def _features(self, known: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        """Those of both parts, and the additions that one sample's cost."""


class LinearJob(BaselineJob):
    def _features(self, known: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        samples, preprocessing = self.dataset.samples, self.dataset.samples.preprocessing
        width = cell_width(samples.shape, preprocessing.scans.voxel_size if samples.scans else None)
        return cell_means(samples, known, width), cell_means(samples, test, width), math.prod(samples.shape)


class CovariatesJob(BaselineJob):
    def _features(self, known: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        features = covariate_features(self.dataset.cohort.covariates, known)
        return features[known], features[test], 0
