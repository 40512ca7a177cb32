"""A finished run's results as they are saved: all that a report is made from."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel

from spikewise.data.preprocessing import Preprocessing
from spikewise.files import write_text
from spikewise.inference.certificate import Certificate
from spikewise.study.folder import STATE

Part = Literal["out-of-fold", "test", "validation", "external"]
LINEAR, COVARIATES = BASELINES = ("linear", "covariates")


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


class ReliabilityBin(BaseModel):
    """Of `count` samples whose probability was near `predicted`, the share `observed` came true."""

    predicted: float
    observed: float
    count: int


class Reliability(BaseModel):
    """Probabilities assume equally common classes, so every class weighs the same here and in `brier`.

    `bins` are of the positive class's probability, or without one, of the predicted class's. `chance_brier`
    is the score of always giving every class the same probability. `temperatures` has one for each fold.
    """

    bins: list[ReliabilityBin]
    uncalibrated_brier: Estimate | None
    chance_brier: float
    temperatures: list[float]


class ErrorFinder(BaseModel):
    """How well one measure of doubt ranks the wrong answers above the right ones.

    `auroc` is None if all are right or all wrong. `risk` is the error rate among the surest samples, for each
    share in `Abstention.coverage`.
    """

    auroc: Estimate | None
    risk: list[float]


class Abstention(BaseModel):
    """What the status `uncertain` did, and whether evidential uncertainty finds errors better than softmax.

    `ok` and `uncertain` count samples, and each `*_errors` the wrong answers among them. `reasons` counts
    `low_evidence`, `unfamiliar` and `poor_fit`, which can coincide. `evidential_lead` is the paired
    difference of the two AUROCs: above zero, the evidential uncertainty is the better.
    """

    ok: int
    ok_errors: int
    uncertain: int
    uncertain_errors: int
    reasons: dict[str, int]
    coverage: list[float]
    evidential: ErrorFinder
    softmax: ErrorFinder
    evidential_lead: Estimate | None


class ModelSummary(BaseModel):
    """One model's results. `roc` is sensitivity on an even grid.

    Each `*_lead` is the default model's value minus this one's, with a paired interval. `metrics` includes
    `brier`: 0 is perfect, and for two classes 0.25 is chance. `confusion` counts [label][prediction] in the
    order of the classes. `thresholds` and `kept_epochs` have an entry for each fold. A baseline has no
    epochs, no `abstention` and no `parameters`. In `refitted_folds` of the folds, the cells' read-out
    learned from the validation part too.
    """

    metrics: Metrics
    auc_lead: Estimate | None
    roc: list[float]
    exit_points: list[ExitPoint]
    thresholds: list[float]
    curves: list[Curve]
    balanced_accuracy_lead: Estimate | None = None
    confusion: list[list[int]] = []
    reliability: Reliability | None = None
    abstention: Abstention | None = None
    parameters: int | None = None
    kept_epochs: list[int] = []
    refitted_folds: int = 0

    @property
    def beats_chance(self) -> bool:
        """Whether the whole interval of the AUC lies above one half."""
        auc = self.metrics["auc"]
        return auc is not None and auc.low > 0.5


class Level(BaseModel):
    """The scored samples that share one value of a column. `classes` counts them by label.

    `models` has each model's `auc`, `balanced_accuracy`, `accuracy`, `sensitivity` and `specificity`.
    """

    name: str
    subjects: int
    classes: list[int]
    models: dict[str, Metrics]


class Breakdown(BaseModel):
    """Results by one column of the table. Numbers are cut into thirds, and rare values pooled as `(other)`.

    `association_p` tests, by subject, whether the label is independent of the column. `column_auc` is how
    well the column alone predicts the label, out of fold. `within_auc` is each model's AUC over only those
    pairs of samples that share a level, which the column cannot have helped to order.
    """

    column: str
    is_site: bool
    levels: list[Level]
    association_p: float | None
    column_auc: Estimate | None
    within_auc: dict[str, Estimate | None]

    @property
    def predicts_label(self) -> bool:
        return self.association_p is not None and self.association_p < 0.01


class Covariate(BaseModel):
    """A column of the `covariates` baseline. `missing` samples have no value, and are kept all the same."""

    name: str
    kind: Literal["numeric", "categorical"]
    missing: int


class LayerRate(BaseModel):
    """The share of a layer's neurons that fire at a step, on a few scored samples of each fold."""

    name: str
    rate: float


class Sizes(BaseModel):
    """How many samples fitted the weights, chose and calibrated, and were scored."""

    name: str
    train: int
    validation: int
    test: int


class Shipped(BaseModel):
    """The model file that the run wrote, or that `evaluate` scored, which knows no `sizes` or `kept_epoch`.

    `calibrated_on` is None where there was nothing to calibrate on. `certified_copy` names the file that
    `evaluate` wrote; its threshold is the certificate's, and may be stricter than `threshold`.
    `refitted` says that the cells' read-out learned from the validation part too.
    """

    input_shape: list[int]
    settings: dict[str, Any] = {}
    steps: int
    threshold: float
    temperature: float
    certificate: Certificate
    calibrated_on: Literal["validation", "out-of-fold"] | None = None
    sizes: Sizes | None = None
    kept_epoch: int | None = None
    refitted: bool = False
    certified_copy: str | None = None


class Methods(BaseModel):
    """The facts for a methods paragraph that config.toml lacks.

    `splits` has an entry for each fold; where folds leave sites out, it is named after them. `picks_epoch`
    says that validation chose the epoch; otherwise the last was kept. `already_seen` counts the samples that
    were not scored because the evaluated or the `initial` model had been trained on their subjects.
    Unless the data name them (`has_subjects`), each sample counts as one subject.
    """

    folds_by: Literal["subject", "site", "column"] | None = None
    splits: list[Sizes] = []
    picks_epoch: bool = False
    resamples: int
    initial: str | None = None
    already_seen: int = 0
    has_subjects: bool = True
    preprocessing: Preprocessing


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
    """`validation` holds the default model's validation metrics, when `models` are those of a test part.

    `firing_rates` are the default model's. `shipped` is None in a study of baselines alone.
    """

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
    breakdowns: list[Breakdown] = []
    covariates: list[Covariate] = []
    firing_rates: list[LayerRate] = []
    shipped: Shipped | None = None
    methods: Methods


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
