"""From a model's logits at exit to what is reported: probabilities, and whether to trust them."""

from typing import NamedTuple

import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from spikewise.inference.loop import Result


class Answers(NamedTuple):
    """A row for each sample. `unfamiliar` has a column for each check of `Familiarity`, or none."""

    probabilities: Tensor
    uncertainty: Tensor
    steps: Tensor
    lacks_evidence: Tensor
    unfamiliar: Tensor


class Calibration(BaseModel):
    """One temperature for all classes, so the predicted class and the exit step are the network's own."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    temperature: float = Field(default=1.0, ge=1e-3, le=1e3)
    min_lead: float = Field(default=0.0, ge=0)

    def probabilities(self, logits: Tensor) -> Tensor:
        return (logits / self.temperature).softmax(-1)

    def lacks_evidence(self, logits: Tensor) -> Tensor:
        return lead(logits) < self.min_lead

    def answers(self, result: Result, unfamiliar: Tensor | None = None) -> Answers:
        if unfamiliar is None:
            unfamiliar = torch.zeros(len(result.steps), 0, dtype=torch.bool)
        probabilities = self.probabilities(result.logits.double())  # float32 would tie the surest at 1
        lacks_evidence = self.lacks_evidence(result.logits)
        return Answers(probabilities, result.uncertainty, result.steps, lacks_evidence, unfamiliar)


def lead(logits: Tensor) -> Tensor:
    """How far the largest logit lies above the next."""
    top = logits.topk(2).values
    return top[..., 0] - top[..., 1]
