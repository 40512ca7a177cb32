"""Saved results, made without a run."""

import numpy as np
import pandas as pd
from PIL import Image

from spikewise.data.preprocessing import Preprocessing
from spikewise.data.tables import write_table
from spikewise.inference.certificate import Certificate
from spikewise.report.short import METRICS
from spikewise.study import summary as saved
from spikewise.study.config import Config, write_config
from spikewise.study.fits import _save_sheet
from spikewise.training.recipe import Recipe

HOSTILE = r"<script>alert({{ 7 * 7 }})</script> $\oops{x}$ 50%_&# 病気 مرض" + "\x01"


def estimate(value, low, high):
    return saved.Estimate(value=value, low=low, high=high)


GOOD, AHEAD = estimate(0.9, 0.8, 0.95), estimate(0.1, 0.01, 0.2)


def abstention(lead=AHEAD):
    finder = saved.ErrorFinder(auroc=GOOD, risk=[0, 0.1])
    return saved.Abstention(
        ok=40,
        ok_errors=2,
        uncertain=10,
        uncertain_errors=3,
        reasons={"low_evidence": 9, "unfamiliar": 0, "poor_fit": 2},
        coverage=[0.5, 1],
        evidential=finder,
        softmax=finder,
        evidential_lead=lead,
    )


def breakdown(column="site", levels=("A", "B"), p=0.4, within=GOOD, classes=2):
    models = {name: dict.fromkeys(METRICS, GOOD) for name in ("net", "linear")}
    return saved.Breakdown(
        column=column,
        is_site=True,
        levels=[saved.Level(name=name, subjects=9, classes=[5] * classes, models=models) for name in levels],
        association_p=p,
        column_auc=estimate(0.77, 0.7, 0.8),
        within_auc={"net": within},
    )


def methods(**changes):
    fields = {
        "folds_by": "subject",
        "splits": [saved.Sizes(name=str(k), train=34 - k, validation=6 + k, test=10) for k in range(2)],
        "resamples": 1000,
        "preprocessing": Preprocessing(kind="scans", shape=(1, 48, 56, 48)),
    }
    return saved.Methods(**fields | changes)


def summary(auc=GOOD, lead=AHEAD, names=("AD", "CN"), **changes):
    metrics = dict.fromkeys([*METRICS, "accuracy_all_steps"], GOOD)
    points = [
        saved.ExitPoint(rule=rule, setting=setting, mean_steps=1.2, accuracy=0.9, energy_mj=1, exits=[40, 10])
        for rule, setting in (("fixed", 1), ("threshold", 0.6), ("chosen", None))
    ]
    confusion = 22 * np.eye(len(names), dtype=int) + 3 * np.eye(len(names), k=1, dtype=int)
    confusion[-1, 0] = 7
    network = saved.ModelSummary(
        metrics=metrics | {"auc": auc, "brier": estimate(0.1, 0.05, 0.15)},
        auc_lead=None,
        roc=[0.5, 1] if auc else [],
        exit_points=points,
        thresholds=[0.9, 0.75],
        curves=[saved.Curve(loss={1: 0.7, 2: 0.4}, accuracy={2: 0.8})],
        confusion=confusion.tolist(),
        reliability=saved.Reliability(
            bins=[saved.ReliabilityBin(predicted=p, observed=p, count=25) for p in (0.2, 0.8)],
            uncalibrated_brier=GOOD,
            chance_brier=0.25,
            temperatures=[1.0],
        ),
        abstention=abstention(),
        parameters=12_345,
        kept_epochs=[7, 9],
    )
    untrained = {"exit_points": [], "curves": [], "abstention": None, "parameters": None}
    linear = network.model_copy(update={"auc_lead": lead, "balanced_accuracy_lead": lead, **untrained})
    certificate = Certificate(
        status="too_few", threshold=0.9, subjects=6, disagreements=0, needed=45, risk=0.05, confidence=0.9
    )
    fields = {
        "part": "out-of-fold",
        "folds": 5,
        "synthetic": False,
        "noun": "scans",
        "label": "dx",
        "classes": [saved.ClassCount(name=name, samples=25, subjects=20, scored=25) for name in names],
        "positive": names[0] if len(names) == 2 else None,
        "subjects": 40,
        "notes": [],
        "default": "net",
        "models": {"net": network, "linear": linear},
        "breakdowns": [breakdown(classes=len(names))],
        "firing_rates": [saved.LayerRate(name="stem.0", rate=0.2), saved.LayerRate(name="stem.1", rate=0.1)],
        "shipped": saved.Shipped(
            input_shape=[1, 48, 56, 48],
            settings={"steps": 2, "depth": 3, "width": 64, "heads": 8, "attention": "xnor", "alpha": 0.3},
            steps=2,
            threshold=0.9,
            temperature=1,
            certificate=certificate,
        ),
        "methods": methods(),
    }
    return saved.Summary(**fields | changes)


def sweep(sd=0.01, key="alpha", values=("0", "0.3", "1")):
    layer = dict.fromkeys(("f_q", "f_k", "f_v", "f_attn", "k", "b"), 0.2)
    variants = [
        saved.Variant(
            values={key: value},
            metrics=dict.fromkeys(METRICS, saved.Spread(mean=mean, sd=sd)),
            attention=[layer, layer],
        )
        for value, mean in zip(values, (0.75, 0.8, 0.5), strict=True)
    ]
    return saved.SweepSummary(keys=[key], seeds=2, noun="images", scored=9, notes=[], variants=variants)


def hostile():
    """Wherever a run takes the user's text: markup, TeX, a formula, other scripts, and too long a name."""
    names = (HOSTILE, "=1+1")
    return summary(
        names=names,
        label=HOSTILE,
        notes=[HOSTILE, "x" * 300],
        breakdowns=[breakdown(HOSTILE, (*names, "[$x$]", "y" * 200), p=0.001)],
        covariates=[saved.Covariate(name=HOSTILE, kind="numeric", missing=1)],
    )


def write_run(folder, results, **settings):
    results.save(folder)
    config = Config({"seed": 0}, {"net": Recipe().model_dump() | settings})
    write_config(config, folder / "config.toml")
    return folder


def write_fits(folder, count, poor=0, name="scan"):
    """Scan k's picture is plain grey, of value 10 k within the first two sheets."""
    sheets = [f"fits/{index // 12 + 1:03}.jpg" for index in range(count)]
    for start in range(0, min(count, 36), 12):
        greys = [(10 * index % 256,) * 3 for index in range(start, min(start + 12, count))]
        _save_sheet([Image.new("RGB", (496, 138), grey) for grey in greys], folder / sheets[start])
    is_poor = np.arange(count) < poor
    table = {
        "path": [f"{name}-{index}" for index in range(count)],
        "fit": np.linspace(0.1 if poor else 0.5, 0.75, count).round(3),
        "poor_fit": is_poor,
        "message": np.where(is_poor, "it fits poorly", ""),
        "picture": sheets,
    }
    write_table(pd.DataFrame(table), folder / "fits.csv")
