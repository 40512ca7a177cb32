"""Certified stopping: a binomial test of how often an early answer differs from the one after all steps.

A subject disagrees at a threshold if it would at that one or at any stricter one. That count only grows as
the threshold falls, so the tests form the fixed sequence of Learn then Test, and the bound holds even for a
threshold that the same subjects chose.
"""

import math
from itertools import accumulate

import numpy as np
import torch
from scipy.special import bdtr
from torch import Tensor

from spikewise.inference.certificate import Certificate
from spikewise.training.selection import NEVER_EARLY

RISK, CONFIDENCE = 0.05, 0.9
NEEDED = math.ceil(math.log(1 - CONFIDENCE) / math.log(1 - RISK))


def certify(
    step_logits: Tensor, groups: np.ndarray, threshold: float, *, tighten: bool = False
) -> Certificate:
    """Test `threshold` on the logits [T, N, classes] of subjects that neither fitted nor chose the weights.

    With `tighten`, a threshold that fails is raised to the loosest one that passes.
    """
    names, members = np.unique(groups, return_inverse=True)
    critical = np.zeros(len(names), np.float32)
    np.maximum.at(critical, members, _critical_thresholds(step_logits))
    allowed = int(np.sum(bdtr(np.arange(len(names)), len(names), RISK) <= 1 - CONFIDENCE)) - 1
    if tighten and allowed >= 0:
        threshold = max(threshold, float(np.sort(critical)[-1 - allowed]))
    disagreements = int(np.sum(critical > np.float32(threshold)))
    status = "too_few" if allowed < 0 else "certified" if disagreements <= allowed else "not_met"
    return Certificate.model_validate(
        {
            "status": "never_early" if threshold == NEVER_EARLY or len(step_logits) == 1 else status,
            "threshold": threshold,
            "subjects": len(names),
            "disagreements": disagreements,
            "needed": NEEDED,
            "risk": RISK,
            "confidence": CONFIDENCE,
        }
    )


def _critical_thresholds(step_logits: Tensor) -> np.ndarray:
    """For each sample, the threshold from which on it always gets the full answer; 0 if it always does."""
    means = torch.stack([total / step for step, total in enumerate(accumulate(step_logits), 1)])
    confidence = means.softmax(2).amax(2)
    # Some threshold exits at a step only if that step is surer than all before it.
    is_exit = confidence >= confidence.cummax(0).values
    return (confidence * (is_exit & (means.argmax(2) != means[-1].argmax(1)))).amax(0).numpy()
