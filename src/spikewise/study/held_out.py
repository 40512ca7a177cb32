"""One model's held-out answers, pooled over folds, and what can be said of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from spikewise.inference.calibration import Answers
from spikewise.inference.exits import Confidence, ExitRule, FixedSteps
from spikewise.inference.loop import Result
from spikewise.inference.predictions import prediction_table
from spikewise.study.dataset import Dataset
from spikewise.study.metrics import Bootstrap, brier, classification_metrics, estimate, roc_points
from spikewise.study.reliability import judge_abstention, reliability_bins
from spikewise.study.scores import Scores
from spikewise.study.summary import Curve, Estimate, ExitPoint, Metrics, ModelSummary, Reliability

PAPER_THRESHOLDS = (0.6, 0.7, 0.8, 0.9)


@dataclass(frozen=True)
class HeldOut:
    """Arrays here follow `indices`, the scored samples in the cohort's order."""

    dataset: Dataset
    folds: Mapping[str, Scores]

    @cached_property
    def indices(self) -> np.ndarray:
        return np.sort(self._pooled)

    @cached_property
    def labels(self) -> np.ndarray:
        return self.dataset.cohort.labels[self.indices]

    @cached_property
    def groups(self) -> np.ndarray:
        return self.dataset.groups[self.indices]

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.groups)

    @cached_property
    def answers(self) -> Answers:
        """Each fold's answers under its own exit rule and calibration."""
        fields = zip(*(scores.answers() for scores in self.folds.values()), strict=True)
        return Answers(*(torch.cat(parts)[self._order] for parts in fields))

    @property
    def probabilities(self) -> np.ndarray:
        return self.answers.probabilities.numpy()

    @cached_property
    def statistics(self) -> dict[str, np.ndarray]:
        """Each metric, for the cohort and its resamples. Models scored on the same samples share these."""
        bootstrap, (result, energy), positive = self.bootstrap, self._chosen, self.dataset.cohort.positive
        return classification_metrics(bootstrap, self.labels, self.probabilities, positive) | {
            "brier": brier(bootstrap, self.labels, self.probabilities),
            "mean_steps": bootstrap.mean(result.steps.numpy()),
            "energy_mj": bootstrap.mean(energy),
            "accuracy_all_steps": bootstrap.mean(self._correct(self._results(FixedSteps(self._steps))[0])),
        }

    @property
    def metrics(self) -> Metrics:
        return {name: estimate(values) for name, values in self.statistics.items()}

    def predictions(self) -> pd.DataFrame:
        cohort, scans = self.dataset.cohort, self.dataset.samples.scans
        names = [cohort.names[index] for index in self.indices]
        messages = ["; ".join(scans[index].notes) for index in self.indices] if scans else [""] * len(names)
        table = prediction_table(self.answers, cohort.classes, names, messages, self._poor_fit)
        sizes = [len(scores.indices) for scores in self.folds.values()]
        table.insert(0, "fold", np.repeat(list(self.folds), sizes)[self._order])
        table.insert(1, "label", np.array(cohort.classes)[self.labels])
        return table

    def summary(self, default: "HeldOut") -> ModelSummary:
        probabilities, classes = self.probabilities, len(self.dataset.cohort.classes)
        confusion = np.zeros((classes, classes), int)
        np.add.at(confusion, (self.labels, probabilities.argmax(1)), 1)
        details = [scores.details for scores in self.folds.values()]
        is_network = details[0].parameters is not None
        curves = [
            Curve(
                loss={epoch.number: epoch.loss for epoch in history},
                accuracy={
                    e.number: e.validation_accuracy for e in history if e.validation_accuracy is not None
                },
            )
            for history in (fold.history for fold in details if fold.history)
        ]
        return ModelSummary(
            metrics=self.metrics,
            auc_lead=self._behind(default, "auc"),
            balanced_accuracy_lead=self._behind(default, "balanced_accuracy"),
            roc=roc_points(self.labels, probabilities, self.dataset.cohort.positive).round(4).tolist(),
            exit_points=self._exit_points() if self._steps > 1 else [],
            thresholds=[fold.threshold for fold in details],
            curves=curves,
            confusion=confusion.tolist(),
            reliability=self._reliability(),
            abstention=judge_abstention(self.bootstrap, self.labels, self.answers, self._poor_fit)
            if is_network
            else None,
            parameters=details[0].parameters,
            kept_epochs=[fold.kept_epoch for fold in details if fold.kept_epoch is not None],
            refitted_folds=sum(fold.refitted for fold in details),
        )

    def at_exit(self, threshold: float) -> torch.Tensor:
        """The logits that every fold gives under one threshold."""
        return self._results(Confidence(threshold))[0].logits

    def _behind(self, default: "HeldOut", metric: str) -> Estimate | None:
        return None if default is self else estimate(default.statistics[metric] - self.statistics[metric])

    def _reliability(self) -> Reliability:
        cohort, uncalibrated = self.dataset.cohort, self._chosen[0].probabilities.numpy()
        return Reliability(
            bins=reliability_bins(self.labels, self.probabilities, cohort.positive),
            uncalibrated_brier=estimate(brier(self.bootstrap, self.labels, uncalibrated)),
            chance_brier=(1 - 1 / len(cohort.classes)) / 2,
            temperatures=[scores.details.calibration.temperature for scores in self.folds.values()],
        )

    @cached_property
    def _poor_fit(self) -> np.ndarray:
        scans = self.dataset.samples.scans
        return np.array([bool(scans) and scans[index].poor_fit for index in self.indices])

    @cached_property
    def _pooled(self) -> np.ndarray:
        return np.concatenate([scores.indices for scores in self.folds.values()])

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self._pooled)

    @cached_property
    def _chosen(self) -> tuple[Result, np.ndarray]:
        return self._results(None)

    @property
    def _steps(self) -> int:
        return max(len(scores.logits) for scores in self.folds.values())

    def _results(self, rule: ExitRule | None) -> tuple[Result, np.ndarray]:
        """What `rule` gives, or each fold's own, and each sample's energy up to its exit."""
        results = [scores.result(rule) for scores in self.folds.values()]
        energy = [
            np.array(scores.details.energy_mj)[result.steps.numpy() - 1]
            for scores, result in zip(self.folds.values(), results, strict=True)
        ]
        logits = torch.cat([result.logits for result in results])
        steps = torch.cat([result.steps for result in results])
        return Result(logits[self._order], steps[self._order]), np.concatenate(energy)[self._order]

    def _correct(self, result: Result) -> np.ndarray:
        return result.logits.argmax(1).numpy() == self.labels

    def _exit_points(self) -> list[ExitPoint]:
        rules: list[tuple[str, float | None, ExitRule | None]] = [
            *(("fixed", steps, FixedSteps(steps)) for steps in range(1, self._steps + 1)),
            *(("threshold", threshold, Confidence(threshold)) for threshold in PAPER_THRESHOLDS),
            ("chosen", None, None),
        ]
        points = []
        for kind, setting, rule in rules:
            result, energy = self._results(rule)
            steps = result.steps.numpy()
            point = {
                "rule": kind,
                "setting": setting,
                "mean_steps": steps.mean(),
                "accuracy": self._correct(result).mean(),
                "energy_mj": energy.mean(),
                "exits": np.bincount(steps - 1, minlength=self._steps).tolist(),
            }
            points.append(ExitPoint.model_validate(point))
        return points
