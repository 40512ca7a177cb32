"""The report's tables. One without rows does not apply to the run."""

import numpy as np

from spikewise.report.short import METRICS
from spikewise.report.table import Column, Table, Value, metric_columns
from spikewise.study.summary import BASELINES, Abstention, Breakdown, Estimate, Metrics, Summary, SweepSummary

MOST_MATRIX_CLASSES = 10
_INTERVALS = "Under each value is its 95% interval, from resampling subjects."
_ENERGY = "Energy is estimated from counted operations, not measured."
_MODEL = Column("model", "Model")


def of_run(summary: Summary) -> list[Table]:
    builders = _cohort, _folds, _models, _differences, _confusion, _calibration, _reliability, _exits, _rates
    tables = [build(summary) for build in builders]
    if abstention := summary.models[summary.default].abstention:
        tables += [_statuses(summary, abstention), _error_finders(abstention), _risks(abstention)]
    tables += [_subgroups(summary, part, number) for number, part in enumerate(summary.breakdowns, 1)]
    return [table for table in tables if table.rows]


def of_sweep(summary: SweepSummary) -> Table:
    return Table(
        "sweep",
        "Variants",
        f"The mean and standard deviation over seeds ({summary.seeds}), on the validation part. {_ENERGY}",
        [Column("variant", ", ".join(summary.keys)), *metric_columns()],
        [[variant.name, *(variant.metrics[key] for key in METRICS)] for variant in summary.variants],
        csv="sweep.csv",
    )


def commonest_errors(summary: Summary) -> list[tuple[str, str, int]]:
    """The label, the prediction and the count of each kind of error."""
    counts, names = np.array(summary.models[summary.default].confusion), [c.name for c in summary.classes]
    np.fill_diagonal(counts, 0)
    errors = [(names[row], names[column], int(counts[row, column])) for row, column in np.argwhere(counts)]
    return sorted(errors, key=lambda error: -error[2])


def _count(key: str) -> Column:
    return Column(key, key.capitalize(), "count")


def _cohort(summary: Summary) -> Table:
    return Table(
        "cohort",
        "Cohort",
        f"The positive class is {summary.positive}."
        if summary.positive
        else f"{len(summary.classes):,} classes.",
        [Column("class", "Class"), _count(summary.noun), _count("subjects"), _count("scored")],
        [[count.name, count.samples, count.subjects, count.scored] for count in summary.classes],
    )


def _folds(summary: Summary) -> Table:
    splits = summary.methods.splits if summary.part == "out-of-fold" else []
    return Table(
        "folds",
        "Folds",
        f"The {summary.noun} in each part.",
        [Column("fold", "Fold"), _count("training"), _count("validation"), _count("scored")],
        [[split.name, split.train, split.validation, split.test] for split in splits],
    )


def _models(summary: Summary) -> Table:
    rows: dict[str, Metrics] = {name: model.metrics for name, model in summary.models.items()}
    if summary.validation:
        rows = {
            f"{summary.default}, test": rows[summary.default],
            "validation (optimistic)": summary.validation,
        }
    return Table(
        "models",
        f"{summary.part.capitalize()} results",
        f"{_INTERVALS} {_ENERGY}",
        [_MODEL, *metric_columns()],
        [[name, *(metrics[key] for key in METRICS)] for name, metrics in rows.items()],
        csv="models.csv",
    )


def _differences(summary: Summary) -> Table:
    return Table(
        "differences",
        "Paired differences",
        f"{summary.default} minus each other model, on the same {summary.noun} and the same resamples.",
        [
            Column("model", "Against"),
            Column("auc", "AUC", "lead"),
            Column("balanced_accuracy", "Balanced accuracy (points)", "points"),
            Column("verdict", "By AUC"),
        ],
        [
            [
                name,
                model.auc_lead,
                model.balanced_accuracy_lead,
                _verdict(summary.default, name, model.auc_lead),
            ]
            for name, model in summary.models.items()
            if model.auc_lead
        ],
    )


def _verdict(default: str, other: str, lead: Estimate) -> str:
    return f"{default} wins" if lead.low > 0 else f"{other} wins" if lead.high < 0 else "no clear difference"


def _confusion(summary: Summary) -> Table:
    label, caption = Column("label", "Label"), f"The answers of {summary.default}."
    if len(summary.classes) > MOST_MATRIX_CLASSES:
        columns = [label, Column("prediction", "Prediction"), _count(summary.noun)]
        return Table("confusion", "Commonest errors", caption, columns, commonest_errors(summary))
    names, counts = [count.name for count in summary.classes], summary.models[summary.default].confusion
    columns = [label, *(Column(f"called_{name}", f"Called {name}", "count") for name in names)]
    rows: list[list[Value]] = [[name, *row] for name, row in zip(names, counts, strict=True)]
    return Table("confusion", "Confusion", caption, columns, rows)


def _calibration(summary: Summary) -> Table:
    return Table(
        "calibration",
        "Brier scores",
        f"Lower is better, and every class weighs the same. {_INTERVALS}",
        [
            _MODEL,
            Column("brier", "Brier score", "brier"),
            Column("uncalibrated_brier", "Before calibration", "brier"),
        ],
        [
            [name, model.metrics["brier"], model.reliability.uncalibrated_brier]
            for name, model in summary.models.items()
            if model.reliability
        ],
    )


def _reliability(summary: Summary) -> Table:
    return Table(
        "reliability",
        "Reliability",
        "The mean probability in each bin, and the share that came true. Every class weighs the same.",
        [
            _MODEL,
            Column("predicted", "Predicted", "share"),
            Column("observed", "Observed", "share"),
            _count(summary.noun),
        ],
        [
            [name, part.predicted, part.observed, part.count]
            for name, model in summary.models.items()
            if model.reliability
            for part in model.reliability.bins
        ],
    )


def _exits(summary: Summary) -> Table:
    rules = {"fixed": "stop at step {:g}", "threshold": "threshold {:g}", "chosen": "own threshold"}
    return Table(
        "exits",
        "Exit rules",
        _ENERGY,
        [_MODEL, Column("rule", "Rule"), *metric_columns("accuracy", "mean_steps", "energy_mj")],
        [
            [name, rules[point.rule].format(point.setting), point.accuracy, point.mean_steps, point.energy_mj]
            for name, model in summary.models.items()
            for point in model.exit_points
        ],
        csv="exits.csv",
    )


def _rates(summary: Summary) -> Table:
    return Table(
        "firing-rates",
        "Firing rates",
        f"The share of each layer's neurons that fire at a step, in {summary.default}.",
        [Column("layer", "Layer"), Column("rate", "Firing rate", "share")],
        [[layer.name, layer.rate] for layer in summary.firing_rates],
    )


def _statuses(summary: Summary, abstention: Abstention) -> Table:
    counts = {
        "ok": (abstention.ok, abstention.ok_errors),
        "uncertain": (abstention.uncertain, abstention.uncertain_errors),
    }
    return Table(
        "statuses",
        "Statuses",
        "Every metric of this report counts both.",
        [
            Column("status", "Status"),
            _count(summary.noun),
            _count("errors"),
            Column("risk", "Error rate", "share"),
        ],
        [
            [name, count, errors, errors / count if count else None]
            for name, (count, errors) in counts.items()
        ],
    )


def _error_finders(abstention: Abstention) -> Table:
    return Table(
        "error-finders",
        "Finding errors",
        f"The AUC with which each doubt ranks wrong answers above right ones. {_INTERVALS}",
        [
            Column("evidential", "Evidential", "auc"),
            Column("softmax", "Softmax", "auc"),
            Column("difference", "Difference", "lead"),
        ],
        [[abstention.evidential.auroc, abstention.softmax.auroc, abstention.evidential_lead]]
        if abstention.evidential_lead
        else [],
    )


def _risks(abstention: Abstention) -> Table:
    return Table(
        "risk-coverage",
        "Risk against coverage",
        "The error rate if only the surest cases are answered, by each measure of doubt.",
        [Column(key, key.capitalize(), "share") for key in ("coverage", "evidential", "softmax")],
        list(zip(abstention.coverage, abstention.evidential.risk, abstention.softmax.risk, strict=True)),
    )


def _subgroups(summary: Summary, breakdown: Breakdown, number: int) -> Table:
    keys = ("auc", "balanced_accuracy", "sensitivity", "specificity")
    baselines = [name for name in summary.models if name in BASELINES and name != summary.default]
    positives = [k for k, count in enumerate(summary.classes) if count.name == summary.positive]
    return Table(
        f"subgroups-{number}",
        f"Results by {breakdown.column}",
        f"Those of {summary.default}, unless another model is named. {_INTERVALS}",
        [
            Column("group", breakdown.column),
            _count("subjects"),
            *(Column("positive_share", f"Share {summary.positive}", "share") for _ in positives),
            *metric_columns(*keys),
            *(Column(f"{name}_auc", f"AUC of {name}", "auc") for name in baselines),
        ],
        [
            [
                level.name,
                level.subjects,
                *(level.classes[k] / sum(level.classes) for k in positives),
                *(level.models[summary.default][key] for key in keys),
                *(level.models[name]["auc"] for name in baselines),
            ]
            for level in breakdown.levels
        ],
    )
