"""Whether a model's probabilities and doubts can be believed."""

import numpy as np
from scipy.stats import rankdata

from spikewise.inference.calibration import Answers
from spikewise.study.metrics import Bootstrap, auc, estimate
from spikewise.study.summary import Abstention, ErrorFinder, ReliabilityBin

_BINS, _PER_BIN = 10, 20
_COVERAGE = np.linspace(0.05, 1, 20)


def reliability_bins(
    labels: np.ndarray, probabilities: np.ndarray, positive: int | None
) -> list[ReliabilityBin]:
    """Bins of about equal size, in which every class weighs the same."""
    claimed = probabilities.argmax(1) if positive is None else np.full(len(labels), positive)
    predicted, weights = probabilities[np.arange(len(labels)), claimed], 1 / np.bincount(labels)[labels]
    count = np.clip(len(labels) // _PER_BIN, 2, _BINS)
    bins = (rankdata(predicted, "min") - 1) * count // len(labels)  # equal values share a bin
    return [
        ReliabilityBin(
            predicted=np.average(predicted[rows], weights=weights[rows]),
            observed=np.average((labels == claimed)[rows], weights=weights[rows]),
            count=rows.sum(),
        )
        for rows in (bins == number for number in np.unique(bins))
    ]


def judge_abstention(
    bootstrap: Bootstrap, labels: np.ndarray, answers: Answers, poor_fit: np.ndarray
) -> Abstention:
    probabilities = answers.probabilities.numpy()
    wrong = probabilities.argmax(1) != labels
    reasons = {
        "low_evidence": answers.lacks_evidence.numpy(),
        "unfamiliar": answers.unfamiliar.any(1).numpy(),
        "poor_fit": poor_fit,
    }
    uncertain = np.any(list(reasons.values()), axis=0)
    doubts = answers.uncertainty.numpy(), -probabilities.max(1)
    areas = [auc(bootstrap, wrong, np.stack([-doubt, doubt], axis=1), 1) for doubt in doubts]
    evidential, softmax = (
        ErrorFinder(auroc=estimate(area), risk=_risk(doubt, wrong))
        for area, doubt in zip(areas, doubts, strict=True)
    )
    return Abstention(
        ok=np.sum(~uncertain),
        ok_errors=np.sum(wrong & ~uncertain),
        uncertain=np.sum(uncertain),
        uncertain_errors=np.sum(wrong & uncertain),
        reasons={name: flags.sum() for name, flags in reasons.items()},
        coverage=_COVERAGE.round(2).tolist(),
        evidential=evidential,
        softmax=softmax,
        evidential_lead=estimate(areas[0] - areas[1]),
    )


def _risk(doubt: np.ndarray, wrong: np.ndarray) -> list[float]:
    """The error rate among the surest samples. Equally sure ones count in proportion, in no order."""
    _, levels, sizes = np.unique(doubt, return_inverse=True, return_counts=True)
    answered = _COVERAGE * len(wrong)
    errors = np.interp(answered, np.r_[0, sizes.cumsum()], np.r_[0, np.bincount(levels, wrong).cumsum()])
    return (errors / answered).tolist()
