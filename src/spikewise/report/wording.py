"""Results in plain words and short numbers, for the report and the terminal."""

import numpy as np

from spikewise.study.summary import Estimate, Spread, Summary, SweepSummary

CHANCE_AUC = 0.5
SYNTHETIC = (
    "This cohort is synthetic: heads generated from a template, with atrophy planted in half. "
    "It shows that the software works, and says nothing about any disease."
)
# Those that a majority class cannot flatter come first.
METRICS = {
    "auc": "AUC",
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "f1": "F1",
    "mean_steps": "Mean steps",
    "energy_mj": "Energy (mJ)",
}


def number(value: float | None, metric: str) -> str:
    if value is None:
        return "n/a"
    if metric == "energy_mj":
        return np.format_float_positional(value, precision=3, fractional=False, trim="-")
    return format(value, {"auc": ".3f", "mean_steps": ".2f"}.get(metric, ".1%"))


def interval(estimate: Estimate | None, metric: str, between: str = " to ") -> str:
    if estimate is None:
        return "n/a"
    return f"{number(estimate.low, metric).removesuffix('%')}{between}{number(estimate.high, metric)}"


def point(estimate: Estimate | None, metric: str) -> str:
    return number(estimate.value if estimate else None, metric)


def spread(value: Spread, metric: str) -> str:
    return number(value.mean, metric) + ("" if value.sd is None else f" (sd {number(value.sd, metric)})")


def beats_chance(summary: Summary) -> bool:
    auc = summary.models[summary.default].metrics["auc"]
    return auc is not None and auc.low > CHANCE_AUC


def headline(summary: Summary) -> str:
    auc, names = summary.models[summary.default].metrics["auc"], [count.name for count in summary.classes]
    if auc is None:
        return f"Only one class was scored, so this run cannot show how good {summary.default} is."
    if summary.positive is None:
        task = f"{len(names)} classes apart"
    else:
        task = f"{summary.positive} from {names[1 - names.index(summary.positive)]}"
    if not beats_chance(summary):
        return f"{summary.default} is not clearly better than chance at telling {task}."
    return f"{summary.default} tells {task} with an AUC of {auc.value:.2f}."


def answer(summary: Summary) -> list[str]:
    """How good, how sure, against which baseline, and at what cost."""
    return [_evidence(summary), _errors(summary), *_comparisons(summary), *_cost(summary)]


def sweep_headline(summary: SweepSummary) -> str:
    best = max(summary.variants, key=lambda variant: variant.score.mean or 0)
    setting = ", ".join(f"{key} = {value}" for key, value in best.values.items())
    return f"{setting} had the highest balanced accuracy, {number(best.score.mean, 'accuracy')}."


def sweep_answer(summary: SweepSummary) -> list[str]:
    accuracies = (variant.score for variant in summary.variants)
    first, second = sorted(accuracies, key=lambda accuracy: -(accuracy.mean or 0))[:2]
    lead = (first.mean or 0) - (second.mean or 0)
    if first.sd is None or second.sd is None:
        doubt = "One seed cannot show whether that is luck."
    elif lead <= first.sd + second.sd:
        doubt = "That is within the spread between seeds, so their order is not settled."
    else:
        doubt = "That is more than the sum of their standard deviations over seeds."
    return [
        f"It leads the next variant by {100 * lead:.1f} points. {doubt}",
        f"Every run was scored on the same {summary.scored:,} validation {summary.noun}, which it neither "
        "trained on nor chose anything from. The best of several scores is still optimistic: "
        "confirm it with train or study. No test part was scored.",
    ]


def _evidence(summary: Summary) -> str:
    auc, scored = (
        summary.models[summary.default].metrics["auc"],
        sum(count.scored for count in summary.classes),
    )
    samples = f"{scored:,} {summary.noun}" + (
        f" of {summary.subjects:,} subjects" if summary.subjects < scored else ""
    )
    source = {
        "out-of-fold": f"{summary.folds}-fold cross-validation on {samples}",
        "test": f"a test part of {samples}, scored once",
        "validation": f"a validation part of {samples}, which also chose the epoch and the exit threshold, "
        "so the result is optimistic",
        "external": f"{samples} that the model was not trained on",
    }[summary.part]
    if auc is None:
        return f"The results come from {source}."
    if beats_chance(summary):
        meaning = "Chance is 0.5."
        if auc.low == 1:
            meaning += (
                " With nothing ranked wrongly, resampling cannot show how much worse new subjects may do."
            )
    else:
        meaning = f"The interval {'covers' if auc.high >= CHANCE_AUC else 'lies below'} chance (0.5)."
    return f"The AUC is {point(auc, 'auc')} (95% interval {interval(auc, 'auc')}), from {source}. {meaning}"


def _errors(summary: Summary) -> str:
    metrics = summary.models[summary.default].metrics
    balanced, found, cleared = (
        point(metrics[key], key) for key in ("balanced_accuracy", "sensitivity", "specificity")
    )
    if metrics["auc"] is None:
        scored = next(count.name for count in summary.classes if count.scored)
        return f"All are {scored}, and the model calls {point(metrics['accuracy'], 'accuracy')} of them so."
    if summary.positive is None:
        return f"Balanced accuracy is {balanced}. Metrics are means over the classes, each against the rest."
    return (
        f"Balanced accuracy is {balanced}. The positive class is {summary.positive}: the model finds "
        f"{found} of those {summary.noun} and clears {cleared} of the others."
    )


def _comparisons(summary: Summary) -> list[str]:
    sentences = []
    for name, model in summary.models.items():
        if (lead := model.auc_lead) is None:
            continue
        if lead.high < 0:
            verdict = f"The baseline {name} wins"
        elif lead.low > 0:
            verdict = f"{summary.default} beats {name}"
        elif lead.value < 0:
            verdict = f"The baseline {name} scores higher, though not beyond doubt"
        else:
            verdict = f"{summary.default} is not clearly better than {name}"
        sentences.append(
            f"{verdict}: on the same folds, the AUC of {name} is {point(model.metrics['auc'], 'auc')}. The "
            f"difference is {lead.value:+.3f} ({lead.low:+.3f} to {lead.high:+.3f})."
        )
    return sentences


def _cost(summary: Summary) -> list[str]:
    model = summary.models[summary.default]
    if not model.exit_points:
        return []
    steps, early, full = (
        point(model.metrics[key], key) for key in ("mean_steps", "accuracy", "accuracy_all_steps")
    )
    return [
        f"An answer takes {steps} of {len(model.exit_points[0].exits)} time steps on average. "
        f"Accuracy is {early} with early exit and {full} without."
    ]
