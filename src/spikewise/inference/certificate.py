"""What is known about how often a model's early answer differs from its answer after all steps."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Certificate(BaseModel):
    """If `certified`: with `confidence`, at most `risk` of such subjects get another answer by exiting early.

    Otherwise `status` says why not: `too_few` untouched subjects (under `needed`); `not_met`, as too many of
    them disagreed; `chose_epoch`, as the only candidates had chosen the weights; or `never_early`, as the
    model always runs every step. A subject disagrees if any of their scans would, at `threshold` or above.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    status: Literal["certified", "too_few", "not_met", "chose_epoch", "never_early"]
    threshold: float = Field(gt=0, le=1)
    subjects: int
    disagreements: int
    needed: int
    risk: float
    confidence: float
