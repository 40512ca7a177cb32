"""A finished run's results as they are saved: all that a report is made from."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from spikewise.files import write_text
from spikewise.study.folder import STATE

Part = Literal["out-of-fold", "test", "validation", "external"]


class Estimate(BaseModel):
    """A value and its 95% interval."""

    value: float
    low: float
    high: float


Metrics = dict[str, Estimate | None]
"""None stands for a metric that the data leave undefined, as AUC is with one class."""


class ExitPoint(BaseModel):
    """The outcome of one exit rule. `exits` counts the samples that stop after each step."""

    rule: Literal["fixed", "threshold", "chosen"]
    setting: float | None
    mean_steps: float
    accuracy: float
    energy_mj: float
    exits: list[int]


class Curve(BaseModel):
    """One training run's loss in each epoch, and its balanced validation accuracy where that was taken."""

    loss: dict[int, float]
    accuracy: dict[int, float]


class ModelSummary(BaseModel):
    """`auc_lead` is the default model's AUC minus this one's. `roc` is sensitivity on an even grid."""

    metrics: Metrics
    auc_lead: Estimate | None
    roc: list[float]
    exit_points: list[ExitPoint]
    thresholds: list[float]
    curves: list[Curve]


class ClassCount(BaseModel):
    name: str
    samples: int
    subjects: int
    scored: int


class Saved(BaseModel):
    def save(self, folder: Path) -> None:
        write_text(folder / STATE / "summary.json", self.model_dump_json())

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / STATE / "summary.json").read_bytes())


class Summary(Saved):
    """`validation` holds the default model's validation metrics, when `models` are those of a test part."""

    part: Part
    folds: int
    synthetic: bool
    noun: str
    label: str | None
    classes: list[ClassCount]
    positive: str | None
    subjects: int
    notes: list[str]
    default: str
    models: dict[str, ModelSummary]
    validation: Metrics | None = None


class Spread(BaseModel):
    """The mean and the standard deviation over seeds; one seed has no deviation."""

    mean: float | None
    sd: float | None


class Variant(BaseModel):
    """One combination of swept values. `attention` has a row for each layer, averaged over the seeds."""

    values: dict[str, str]
    metrics: dict[str, Spread]
    attention: list[dict[str, float]]

    @property
    def score(self) -> Spread:
        """What variants are ranked by. Plain accuracy would reward calling everyone the larger class."""
        return self.metrics["balanced_accuracy"]

    @property
    def name(self) -> str:
        return ", ".join(self.values.values())


class SweepSummary(Saved):
    keys: list[str]
    seeds: int
    noun: str
    scored: int
    notes: list[str]
    variants: list[Variant]
