"""Saved results, made without a run."""

from spikewise.report.wording import METRICS
from spikewise.study.summary import ClassCount, Curve, Estimate, ExitPoint, ModelSummary, Summary


def estimate(value, low, high):
    return Estimate(value=value, low=low, high=high)


GOOD = estimate(0.9, 0.8, 0.95)


def summary(auc=GOOD, lead=GOOD, positive="AD", **changes):
    metrics = dict.fromkeys([*METRICS, "accuracy_all_steps"], GOOD) | {"auc": auc}
    points = [
        ExitPoint(rule=rule, setting=setting, mean_steps=1.2, accuracy=0.9, energy_mj=1, exits=[40, 10])
        for rule, setting in (("fixed", 1), ("threshold", 0.6), ("chosen", None))
    ]
    network = ModelSummary(
        metrics=metrics,
        auc_lead=None,
        roc=[0.5, 1] if auc else [],
        exit_points=points,
        thresholds=[0.9],
        curves=[Curve(loss={1: 0.7, 2: 0.4}, accuracy={2: 0.8})],
    )
    linear = network.model_copy(update={"auc_lead": lead, "exit_points": [], "curves": []})
    fields = {
        "part": "out-of-fold",
        "folds": 5,
        "synthetic": False,
        "noun": "scans",
        "label": "dx",
        "classes": [ClassCount(name=name, samples=25, subjects=20, scored=25) for name in (positive, "CN")],
        "positive": positive,
        "subjects": 40,
        "notes": [],
        "default": "net",
        "models": {"net": network, "linear": linear},
    }
    return Summary(**fields | changes)
