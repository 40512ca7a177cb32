"""Fitting one model that is ready to ship: trained, calibrated, certified and wary of unfamiliar input."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from spikewise.data.samples import Samples
from spikewise.inference.exits import Confidence
from spikewise.inference.familiarity import Familiarity
from spikewise.inference.loop import replay
from spikewise.inference.model_file import SavedModel
from spikewise.probes.maps import mean_sample
from spikewise.study.calibrating import fit_calibration
from spikewise.study.certifying import NEEDED, certify
from spikewise.study.initial import initial_weights
from spikewise.study.scores import all_logits, image_batches, spread_over
from spikewise.study.settings import Plan
from spikewise.training.cells import fit_cells, has_cells
from spikewise.training.checkpoint import Epoch
from spikewise.training.devices import resolve_device
from spikewise.training.fit import Fitted, fit
from spikewise.training.selection import picks_best_epoch

_TYPICAL_SAMPLES = 1000  # enough to know what the training samples are like


def fit_model(
    plan: Plan,
    samples: Samples,
    labels: np.ndarray,
    groups: np.ndarray,
    classes: tuple[str, ...],
    positive: int | None,
    train: np.ndarray,
    validation: np.ndarray,
    *,
    seed: int,
    checkpoint: Path,
    device: str | torch.device = "auto",
    on_epoch: Callable[[Epoch], None] | None = None,
    spare_validation: bool = False,
) -> tuple[SavedModel, Fitted]:
    """Fit on the samples `train`, then calibrate and certify on `validation`, which may be empty.

    No other sample or label is read. `groups` numbers each sample's subject. `spare_validation` keeps
    the weights from learning of those samples at the end, for a caller that will score them.
    """
    initial = initial_weights(plan.initial, classes) if plan.initial else None
    fitted = fit(
        plan.name,
        plan.settings,
        plan.recipe,
        samples,
        labels,
        len(classes),
        train,
        validation,
        seed=seed,
        checkpoint=checkpoint,
        device=device,
        groups=groups,
        initial=initial,
        on_epoch=on_epoch,
    )
    logits = all_logits(fitted.model, samples, validation, resolve_device(device))
    at_exit = replay(logits, Confidence(fitted.threshold)).logits
    chose_epoch = picks_best_epoch(plan.recipe, len(validation))
    # A validation part too small to certify has no further use, and a small cohort needs every sample.
    if has_cells(fitted.model) and not spare_validation and 0 < len(set(groups[validation])) < NEEDED:
        fit_cells(fitted.model, samples, labels, groups, np.union1d(train, validation), initial)
        fitted = replace(fitted, refitted=True)
    untouched = 0 if chose_epoch or fitted.refitted else len(validation)
    certificate = certify(logits[:, :untouched], groups[validation[:untouched]], fitted.threshold)
    if chose_epoch and certificate.status == "too_few":
        certificate = certificate.model_copy(update={"status": "chose_epoch"})
    digests = frozenset(samples.digests[index] for index in (*train, *validation))
    saved = SavedModel(
        plan.name,
        fitted.model,
        classes,
        positive,
        samples.preprocessing.trained_on([samples.scans[index] for index in train] if samples.scans else []),
        fitted.threshold,
        digests | plan.initial.digests if plan.initial else digests,
        fit_calibration(at_exit, labels[validation], groups[validation]),
        _learn_familiarity(samples, train),
        certificate,
        mean_sample(samples, spread_over(train, _TYPICAL_SAMPLES)),
        plan.recipe.token_share if has_cells(fitted.model) else 1,
    )
    return saved, fitted


def _learn_familiarity(samples: Samples, train: np.ndarray) -> Familiarity:
    """Failed registrations are trained on, but must not make their like familiar."""
    sound = [index for index in train if not (samples.scans and samples.scans[index].poor_fit)]
    chosen = spread_over(np.array(sound) if len(sound) > len(train) / 2 else train, _TYPICAL_SAMPLES)
    return Familiarity(samples.shape).learn(lambda: image_batches(samples, chosen))
